"""One attempt at a run, as it stands in Redis beside RQ's queues.

An attempt goes from "running" to "closing" to "done", and never back. Any process may move it on,
and any write may be sent twice, so a transaction first checks that its change still applies.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from ...scheduler.digest import digest
from ...scheduler.engine.batches import Batch
from ...scheduler.engine.tasks import NO_REQUIREMENTS, Requirements
from ...scheduler.results.events import Problem
from .keys import MARK, OPEN_ATTEMPTS, AttemptKeys, as_text, index_field, index_key, set_expiry
from .link import KEEP_SECONDS, RedisLink
from .on_rq.jobs import BatchQueue, server_time
from .records import (
    AttemptSpec,
    AttemptStatus,
    Estimates,
    StreamEntry,
    SubmittedOptions,
    decode,
    encode,
)
from .run_index import attempt_ids
from .status_reading import ProgressFields, read_status

_ENTRIES_PER_PAGE = 500


class RunState:
    """Reads an attempt, and makes the changes that need no `Membership`."""

    def __init__(self, link: RedisLink, attempt: str) -> None:
        self.link = link
        self.attempt = attempt
        self.keys = AttemptKeys(attempt)
        self._queues: dict[str, Requirements] = {}
        """The queues that `status` has found so far."""

    # Reading.

    @cached_property
    def spec(self) -> AttemptSpec:
        return decode(self._field("spec"), AttemptSpec, "a run")

    def estimates(self) -> Estimates:
        return decode(self._field("estimates"), Estimates, "estimates")

    def order(self) -> SubmittedOptions:
        """The order with its secrets unmasked. Redis keeps those only until the attempt is done."""
        arguments = decode(self._field("arguments"), list[str], "pytest's arguments")
        return replace(self.spec.order, arguments=arguments)

    def status(self) -> AttemptStatus:
        """The attempt's status now."""
        while True:
            known_queues = self._queues
            read = partial(read_status, self.link.redis, self.keys, known_queues)
            status, queues = self.link.call(read)
            if queues.keys() <= known_queues.keys():
                return status
            # A member has added a queue since the last look, whose jobs this status lacks.
            self._queues = known_queues | queues

    def queues(self) -> list[BatchQueue]:
        """The attempt's queues, as of the last `status`."""
        return [BatchQueue(name, self.link.redis) for name in self._queues]

    def entries(self, after: str = "0") -> Iterator[tuple[str, StreamEntry]]:
        """The log's entries after a position, each with its own position."""
        while True:
            start = f"({after}"  # The bracket leaves that position itself out.
            read = partial(self.link.redis.xrange, self.keys.log, start, "+", _ENTRIES_PER_PAGE)
            page = self.link.call(read)
            for position, fields in page:
                after = position.decode()
                yield after, decode(fields.get(b"entry", b""), StreamEntry, "a log")
            if len(page) < _ENTRIES_PER_PAGE:
                return

    def _field(self, name: str) -> bytes:
        data: bytes | None = self.link.call(lambda: self.link.redis.hget(self.keys.spec, name))
        if data is None:
            raise self.link.lost_run()
        return data

    # Parts of a caller's transaction.

    def append(self, pipeline: Any, entries: Sequence[StreamEntry]) -> None:
        """Add to the log. The count beside it shows if the server later evicts the log."""
        for entry in entries:
            pipeline.xadd(self.keys.log, {"entry": encode(entry)})
        pipeline.hincrby(self.keys.progress, "entries", len(entries))
        set_expiry(pipeline, self.keys.log, self.keys.progress)

    def enqueue(self, pipeline: Any, batches: Sequence[Batch], *, at_front: bool = False) -> None:
        """Queue the batches in their order, and note each as an open job."""
        if not batches:
            return
        queues = {}
        for requirements in {batch.requirements for batch in batches}:
            queues[requirements] = self._declare_queue(requirements, self.spec, pipeline)
        if at_front:  # Each pushes the one before it back.
            batches = batches[::-1]
        for number, batch in enumerate(batches, 1):
            position = 0 if at_front else number
            job = queues[batch.requirements].add(
                batch, pipeline, position=position, at_front=at_front
            )
            pipeline.hset(self.keys.jobs, job, "")
        set_expiry(pipeline, self.keys.jobs)

    def write_closing(self, pipeline: Any) -> None:
        pipeline.set(self.keys.phase, "closing", ex=KEEP_SECONDS)

    def _declare_queue(
        self, requirements: Requirements, spec: AttemptSpec, pipeline: Any
    ) -> BatchQueue:
        """RQ hands a queue's jobs to whoever asks, so each set of requirements has its own."""
        run = re.sub(r"[^\w.-]", "-", spec.lead.run, flags=re.ASCII)[:40]
        name = f"{run}:{self.attempt[:8]}"
        if requirements != NO_REQUIREMENTS:
            name += f":special-{digest(encode(requirements))[:8]}"
        pipeline.hset(self.keys.progress, f"queue:{name}", encode(requirements))
        set_expiry(pipeline, self.keys.progress)
        return BatchQueue(name, self.link.redis)

    # Whole changes.

    def create(self, spec: AttemptSpec, estimates: Estimates, before: Sequence[RunState]) -> bool:
        """Start the attempt that follows `before`. Returns False if another has been quicker."""
        keys = self.keys
        index = index_key(spec.lead.run)
        field = index_field(spec.lead.suite, spec.lead.lane)
        earlier = [state.attempt for state in before]
        spec_fields = {
            "spec": encode(replace(spec, order=spec.order.masked())),
            "estimates": encode(estimates),
            "arguments": encode(spec.order.arguments),
        }
        progress = {MARK: "", "maxfail": spec.maxfail, "code": spec.code}
        progress |= _expectations(spec.expected_kinds)

        def write(pipeline: Any) -> bool:
            listed = as_text(pipeline.hget(index, field)).split()
            # CI jobs that start together each try to create the attempt, and only one may.
            if listed != earlier:
                # The winner may be this very write, sent again because its answer was lost.
                return self.attempt in listed
            pipeline.multi()
            pipeline.hset(index, field, " ".join([*earlier, self.attempt]))
            pipeline.hset(keys.spec, mapping=spec_fields)
            pipeline.set(keys.phase, "running")
            pipeline.hset(keys.progress, mapping=progress)
            pipeline.hset(keys.jobs, MARK, "")
            pipeline.sadd(keys.members, MARK)
            pipeline.sadd(OPEN_ATTEMPTS, self.attempt)
            self._declare_queue(NO_REQUIREMENTS, spec, pipeline).register(pipeline)
            set_expiry(pipeline, index, OPEN_ATTEMPTS)
            set_expiry(pipeline, keys.spec, keys.phase, keys.jobs, keys.members)
            return True

        return self.link.transact([index], write)

    def expect(self, kinds: Iterable[str]) -> None:
        """Keep the attempt from passing until a worker of each of these kinds has collected."""
        fields = _expectations(kinds)

        def write(pipeline: Any) -> None:
            # Another process may have closed the attempt meanwhile. Nobody will collect then.
            if pipeline.get(self.keys.phase) == b"running":
                pipeline.multi()
                pipeline.hset(self.keys.progress, mapping=fields)
                set_expiry(pipeline, self.keys.progress)

        self.link.transact([self.keys.phase], write)

    def if_still_drained(self, seen: AttemptStatus, write: Callable[[Any], None]) -> None:
        """Carry out `write` in a transaction, unless work has come since `seen`, which had none."""
        keys = self.keys

        def check_and_write(pipeline: Any) -> None:
            is_running = pipeline.get(keys.phase) == b"running"
            current = ProgressFields(pipeline.hgetall(keys.progress)).status("running")
            if not is_running:  # Another process has taken this step first.
                return
            # A whole job may have been queued and finished since, and have left skips to review.
            if (current.news, current.reviewed) != (seen.news, seen.reviewed):
                return
            # A further kind of worker may have accepted the run since, and has yet to collect.
            if current.expected_kinds != seen.expected_kinds:
                return
            # A job may be open now, such as a review that another process has queued.
            has_only_mark = pipeline.hlen(keys.jobs) == 1
            if has_only_mark:
                pipeline.multi()
                write(pipeline)

        self.link.transact([keys.phase, keys.progress, keys.jobs], check_and_write)

    def close(self) -> None:
        """Let no further batch start."""

        def write(pipeline: Any) -> None:
            # Another process may have ended the attempt meanwhile, which must not be undone.
            if pipeline.get(self.keys.phase) == b"running":
                pipeline.multi()
                self.write_closing(pipeline)

        self.link.transact([self.keys.phase], write)

    def end(self, reason: str = "") -> None:
        """Make the attempt done. `reason` says why it ends early, if it does."""
        keys = self.keys

        def write(pipeline: Any) -> None:
            # If two processes end it at once, as a cancel and the last worker, the first one's
            # reason stands.
            if pipeline.get(keys.phase) not in (b"running", b"closing"):
                return
            ended = server_time(pipeline)
            pipeline.multi()
            pipeline.set(keys.phase, "done", ex=KEEP_SECONDS)
            pipeline.hset(keys.progress, mapping={"ended": ended, "ending": reason})
            set_expiry(pipeline, keys.progress)

        self.link.transact([keys.phase], write)
        self.clear_away()

    def clear_away(self) -> None:
        """Delete what only an open attempt needs."""
        keys = self.keys
        self.status()  # It finds the queues that were added since the last look.
        for queue in self.queues():
            self.link.call(queue.delete_everything)

        # The attempt leaves the open ones last. If this process dies first, another clears it away.
        def delete() -> None:
            pipeline = self.link.redis.pipeline()
            pipeline.hdel(keys.spec, "estimates", "arguments")
            pipeline.delete(keys.jobs, keys.members, keys.views, keys.worker_ids, keys.suspects)
            pipeline.srem(OPEN_ATTEMPTS, self.attempt)
            pipeline.execute()

        self.link.call(delete)

    def keep_listed(self) -> None:
        """List the attempt as open again, in case the server has evicted that list."""

        def write() -> None:
            pipeline = self.link.redis.pipeline()
            pipeline.sadd(OPEN_ATTEMPTS, self.attempt)
            set_expiry(pipeline, OPEN_ATTEMPTS)
            pipeline.execute()

        self.link.call(write)

    def remark(self, problem: Problem) -> None:
        """Add a problem to the lead log. If it arrives twice, the verdict counts it once."""

        def write() -> None:
            pipeline = self.link.redis.pipeline()
            self.append(pipeline, [StreamEntry(self.attempt, [problem])])
            pipeline.execute()

        self.link.call(write)


def _expectations(kinds: Iterable[str]) -> dict[str, str]:
    """The fields of the ``progress`` hash that stand for `AttemptStatus.expected_kinds`."""
    return {f"expects:{kind}": "" for kind in kinds}


def attempts_of(link: RedisLink, run_id: str) -> dict[str, list[RunState]]:
    """For each suite and lane of a run, its attempts, oldest first."""
    states = {}
    for field, attempts in attempt_ids(link, run_id).items():
        states[field] = [RunState(link, attempt) for attempt in attempts]
    return states
