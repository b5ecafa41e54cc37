"""One attempt at a run, as it stands in Redis beside RQ's queues.

A server may evict any one of its keys. So each key that holds a part of the truth has a mark from
its creation, and an attempt that lacks one is gone.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from ...scheduler.digest import digest
from ...scheduler.engine.batches import Batch
from ...scheduler.engine.tasks import NO_TERMS, Requirements
from ...scheduler.engine.workers import WorkerInfo
from ...scheduler.results.events import Problem
from .link import KEEP_SECONDS, PREFIX, Link
from .on_rq.jobs import AGAIN, SUSPENDED, BatchQueue, server_time
from .records import AttemptStatus, Estimates, Order, Spec, StreamEntry, Waiting, decode, encode

_RUNS = f"{PREFIX}runs"
_PAGE = 500
_MARK = ""
"""The field or member that each key has from its creation."""


class Keys:
    def __init__(self, attempt: str) -> None:
        self.spec = base = f"{PREFIX}attempt:{attempt}"
        self.phase = f"{base}:phase"
        self.progress = f"{base}:progress"
        """Counters, the run's queues and its kinds of worker."""
        self.log = f"{base}:log"
        self.jobs = f"{base}:jobs"
        """The jobs whose results are not all in the log, each with who took it last."""
        self.members = f"{base}:members"
        self.views = f"{base}:views"
        self.refusals = f"{base}:refusals"
        self.worker_ids = f"{base}:worker-ids"
        self.reaping = f"{base}:reaping"
        self.suspects = f"{base}:suspects"

    def changes_of(self, member: str) -> str:
        """Counts a member's changes. Once it is deleted, no further change is stored."""
        return f"{self.spec}:member:{member}"


class RunState:
    def __init__(self, link: Link, attempt: str) -> None:
        self.link, self.attempt = link, attempt
        self.keys = Keys(attempt)
        self._queues: dict[str, Requirements] = {}
        """Those that the last look has found."""

    @cached_property
    def spec(self) -> Spec:
        return decode(self._field("spec"), Spec, "a run")

    def estimates(self) -> Estimates:
        return decode(self._field("estimates"), Estimates, "estimates")

    def order(self) -> Order:
        """With the secrets in its arguments, which Redis keeps only until the attempt is done."""
        arguments = decode(self._field("arguments"), list[str], "pytest's arguments")
        return replace(self.spec.order, arguments=arguments)

    def standing(self) -> AttemptStatus:
        while True:
            queues = self._queues
            standing, found = self.link.call(partial(self._read_standing, queues))
            if found.keys() <= queues.keys():
                return standing
            self._queues = queues | found

    def queues(self) -> list[BatchQueue]:
        """As of the last `standing`."""
        return [BatchQueue(name, self.link.redis) for name in self._queues]

    def entries(self, after: str = "0") -> Iterator[tuple[str, StreamEntry]]:
        """The logs' entries with their positions."""

        def read() -> Any:
            return self.link.redis.xrange(self.keys.log, f"({after}", "+", _PAGE)

        while page := self.link.call(read):
            for position, fields in page:
                after = position.decode()
                yield after, decode(fields.get(b"entry", b""), StreamEntry, "a log")
            if len(page) < _PAGE:
                return

    def create(self, spec: Spec, estimates: Estimates, before: Sequence[RunState]) -> bool:
        """Start the attempt that follows `before`, unless another has been quicker."""
        keys, index = self.keys, _index(spec.lead.run)
        part = part_of(spec.lead.suite, spec.lead.lane)
        earlier = [state.attempt for state in before]
        fields = {
            "spec": encode(replace(spec, order=spec.order.masked())),
            "estimates": encode(estimates),
            "arguments": encode(spec.order.arguments),
        }
        progress = {_MARK: "", "maxfail": spec.maxfail, "code": spec.code}
        progress |= {f"expects:{kind}": "" for kind in spec.expected_kinds}

        def write(pipeline: Any) -> bool:
            known = text(pipeline.hget(index, part)).split()
            if known != earlier:
                return self.attempt in known  # The answer to this very write may have been lost.
            pipeline.multi()
            pipeline.hset(index, part, " ".join([*earlier, self.attempt]))
            pipeline.hset(keys.spec, mapping=fields)
            pipeline.set(keys.phase, "running")
            pipeline.hset(keys.progress, mapping=progress)
            pipeline.hset(keys.jobs, _MARK, "")
            pipeline.sadd(keys.members, _MARK)
            pipeline.sadd(_RUNS, self.attempt)
            self._queue_for(NO_TERMS, spec, pipeline).register(pipeline)
            keep(pipeline, index, _RUNS, keys.spec, keys.phase, keys.jobs, keys.members)
            return True

        return self.link.transact([index], write)

    # Parts of a transaction.

    def append(self, pipeline: Any, entries: Sequence[StreamEntry]) -> None:
        for entry in entries:
            pipeline.xadd(self.keys.log, {"entry": encode(entry)})
        pipeline.hincrby(self.keys.progress, "entries", len(entries))
        keep(pipeline, self.keys.log, self.keys.progress)

    def enqueue(self, pipeline: Any, batches: Sequence[Batch], *, at_front: bool = False) -> None:
        queues = {
            terms: self._queue_for(terms, self.spec, pipeline) for terms in _terms_of(batches)
        }
        for position, batch in enumerate(batches[::-1] if at_front else batches, 1):
            queue = queues[batch.terms]
            job = queue.add(
                batch, pipeline, position=0 if at_front else position, at_front=at_front
            )
            pipeline.hset(self.keys.jobs, job, "")
        if batches:
            keep(pipeline, self.keys.jobs)

    def _queue_for(self, terms: Requirements, spec: Spec, pipeline: Any) -> BatchQueue:
        """RQ hands a queue's jobs to whoever asks, so batches with other terms need another."""
        run = re.sub(r"[^\w.-]", "-", spec.lead.run, flags=re.ASCII)[:40]
        name = f"{run}:{self.attempt[:8]}"
        if terms != NO_TERMS:
            name += f":special-{digest(encode(terms))[:8]}"
        pipeline.hset(self.keys.progress, f"queue:{name}", encode(terms))
        keep(pipeline, self.keys.progress)
        return BatchQueue(name, self.link.redis)

    # Changes that need no membership.

    def if_unchanged(self, seen: AttemptStatus, write: Callable[[Any], None]) -> None:
        """Write, provided that no work has come since `seen`, in which none was left."""
        keys = self.keys

        def attempt(pipeline: Any) -> None:
            is_running = pipeline.get(keys.phase) == b"running"
            progress = {text(k): value for k, value in pipeline.hgetall(keys.progress).items()}
            now = _standing_from("running", progress)
            same_news = (now.news, now.reviewed) == (seen.news, seen.reviewed)
            same_news = same_news and now.expected_kinds == seen.expected_kinds
            if is_running and same_news and pipeline.hlen(keys.jobs) == 1:
                pipeline.multi()
                write(pipeline)

        self.link.transact([keys.phase, keys.progress, keys.jobs], attempt)

    def close(self) -> None:
        """No further batch starts."""

        def write(pipeline: Any) -> None:
            if pipeline.get(self.keys.phase) == b"running":
                pipeline.multi()
                self.write_closing(pipeline)

        self.link.transact([self.keys.phase], write)

    def write_closing(self, pipeline: Any) -> None:
        pipeline.set(self.keys.phase, "closing", ex=KEEP_SECONDS)

    def end(self, reason: str = "") -> None:
        """`reason` says why the attempt ends early, if it does."""
        keys = self.keys

        def write(pipeline: Any) -> None:
            if pipeline.get(keys.phase) not in (b"running", b"closing"):
                return
            ended = server_time(pipeline)
            pipeline.multi()
            pipeline.set(keys.phase, "done", ex=KEEP_SECONDS)
            pipeline.hset(keys.progress, mapping={"ended": ended, "ending": reason})
            keep(pipeline, keys.progress)

        self.link.transact([keys.phase], write)
        self.clear_away()

    def clear_away(self) -> None:
        """Delete what only an open attempt needs."""
        keys = self.keys
        self.standing()
        for queue in self.queues():
            self.link.call(queue.delete_everything)

        def delete() -> None:
            pipeline = self.link.redis.pipeline()
            pipeline.hdel(keys.spec, "estimates", "arguments")
            pipeline.delete(keys.jobs, keys.members, keys.views, keys.worker_ids, keys.suspects)
            pipeline.srem(_RUNS, self.attempt).execute()

        self.link.call(delete)

    def expect(self, kinds: Iterable[str]) -> None:
        fields = {f"expects:{kind}": "" for kind in kinds}

        def write(pipeline: Any) -> None:
            if pipeline.get(self.keys.phase) == b"running":
                pipeline.multi()
                pipeline.hset(self.keys.progress, mapping=fields)
                keep(pipeline, self.keys.progress)

        self.link.transact([self.keys.phase], write)

    def keep_listed(self) -> None:
        """A server that evicts keys may have dropped the list in which workers look for runs."""

        def write() -> None:
            pipeline = self.link.redis.pipeline()
            pipeline.sadd(_RUNS, self.attempt).expire(_RUNS, KEEP_SECONDS).execute()

        self.link.call(write)

    def remark(self, problem: Problem) -> None:
        """Add to the lead log. A problem that arrives twice counts once."""

        def write() -> None:
            pipeline = self.link.redis.pipeline()
            self.append(pipeline, [StreamEntry(self.attempt, [problem])])
            pipeline.execute()

        self.link.call(write)

    def _field(self, name: str) -> bytes:
        data: bytes | None = self.link.call(lambda: self.link.redis.hget(self.keys.spec, name))
        if data is None:
            raise self.link.lost_run()
        return data

    def _read_standing(
        self, queues: dict[str, Requirements]
    ) -> tuple[AttemptStatus, dict[str, Requirements]]:
        """With the lengths of these queues. Also returns the queues that the run has now."""
        keys, pipeline = self.keys, self.link.redis.pipeline()
        pipeline.get(keys.phase).hgetall(keys.progress).hgetall(keys.refusals)
        pipeline.exists(keys.spec).xlen(keys.log).exists(SUSPENDED)
        pipeline.hexists(keys.jobs, _MARK).hlen(keys.jobs)
        pipeline.sismember(keys.members, _MARK).scard(keys.members)
        for name in queues:
            key = BatchQueue.redis_queue_namespace_prefix + name
            pipeline.llen(key).lindex(key, 0)
        phase, fields, refused, has_spec, entries, is_suspended, *rest = pipeline.execute()
        has_jobs, jobs, has_members, members, *heads = rest
        progress = {text(name): value for name, value in fields.items()}
        is_whole = has_spec and _MARK in progress and entries == int(progress.get("entries", 0))
        is_whole = is_whole and (phase == b"done" or (has_jobs and has_members))
        waiting = [
            Waiting(name, terms, length, text(head), name.endswith(AGAIN))
            for (name, terms), length, head in zip(
                queues.items(), heads[::2], heads[1::2], strict=True
            )
        ]
        standing = _standing_from(text(phase) if phase and is_whole else "gone", progress)
        standing.refusals = {text(worker): text(reason) for worker, reason in refused.items()}
        standing.is_suspended = bool(is_suspended)
        standing.entries, standing.queues = entries, waiting
        standing.open_jobs, standing.members = max(jobs - 1, 0), max(members - 1, 0)
        found = {}
        for name, value in _fields_of("queue:", progress).items():
            found[name] = found[name + AGAIN] = decode(value, Requirements, "a queue")
        return standing, found


def _standing_from(phase: Any, progress: dict[str, bytes]) -> AttemptStatus:
    def count(name: str) -> int:
        return int(progress.get(name, 0))

    kinds = _fields_of("kind:", progress)
    return AttemptStatus(
        phase,
        ended=float(progress.get("ended", 0)),
        ending=text(progress.get("ending")),
        seconds=float(progress.get("seconds", 0)),
        code=text(progress.get("code")),
        views=count("views"),
        kinds={kind: decode(worker, WorkerInfo, "a worker") for kind, worker in kinds.items()},
        expected_kinds=set(_fields_of("expects:", progress)),
        news=count("news"),
        reviewed=count("reviewed"),
        must_stop="halted" in progress or 0 < count("maxfail") <= count("failures"),
    )


def _fields_of(prefix: str, progress: dict[str, bytes]) -> dict[str, bytes]:
    return {k.removeprefix(prefix): value for k, value in progress.items() if k.startswith(prefix)}


def _terms_of(batches: Sequence[Batch]) -> set[Requirements]:
    return {batch.terms for batch in batches}


def keep(pipeline: Any, *keys: str) -> None:
    """Any write may create a key, and every key is to expire."""
    for key in keys:
        pipeline.expire(key, KEEP_SECONDS)


def part_of(suite: str, lane: str | None) -> str:
    """What tells apart the runs that share an id."""
    return f"{lane or ''}:{suite}"


def attempts_of(link: Link, run_id: str) -> dict[str, list[RunState]]:
    """For each suite and lane of a run, its attempts, oldest first."""
    parts = link.call(lambda: link.redis.hgetall(_index(run_id)))
    return {
        text(part): [RunState(link, attempt) for attempt in text(attempts).split()]
        for part, attempts in sorted(parts.items())
    }


def open_attempts(link: Link) -> list[str]:
    return sorted(map(text, link.call(lambda: link.redis.smembers(_RUNS))))


def latest_attempts(link: Link) -> list[RunState]:
    """The latest attempt of every run that Redis still has."""
    keys = link.call(lambda: set(link.redis.scan_iter(f"{PREFIX}run:*", 1000)))

    def read() -> Any:
        pipeline = link.redis.pipeline()
        for key in keys:
            pipeline.hvals(key)
        return pipeline.execute()

    chains = (text(attempts).split() for parts in link.call(read) for attempts in parts)
    return [RunState(link, chain[-1]) for chain in chains if chain]


def _index(run_id: str) -> str:
    return f"{PREFIX}run:{digest(run_id)}"


def text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")
