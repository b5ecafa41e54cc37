"""Reading the keys of an attempt into an `AttemptStatus`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...scheduler.engine.tasks import Requirements
from ...scheduler.engine.workers import WorkerInfo
from .keys import MARK, AttemptKeys, as_text
from .on_rq.jobs import AGAIN, SUSPENDED, BatchQueue
from .records import AttemptStatus, QueueStatus, decode


class ProgressFields:
    """The contents of an attempt's ``progress`` hash."""

    def __init__(self, reply: Mapping[bytes, bytes]) -> None:
        self._fields = {as_text(name): value for name, value in reply.items()}

    def has(self, name: str) -> bool:
        return name in self._fields

    def count(self, name: str) -> int:
        return int(self._fields.get(name, 0))

    def status(self, phase: Any) -> AttemptStatus:
        """The status, as far as this hash tells it."""
        kinds = {
            kind: decode(worker, WorkerInfo, "a worker")
            for kind, worker in self._with_prefix("kind:").items()
        }
        has_reached_maxfail = 0 < self.count("maxfail") <= self.count("failures")
        return AttemptStatus(
            phase,
            ended=float(self._fields.get("ended", 0)),
            ending=as_text(self._fields.get("ending")),
            seconds=float(self._fields.get("seconds", 0)),
            code=as_text(self._fields.get("code")),
            views=self.count("views"),
            kinds=kinds,
            expected_kinds=set(self._with_prefix("expects:")),
            news=self.count("news"),
            reviewed=self.count("reviewed"),
            must_stop=self.has("halted") or has_reached_maxfail,
        )

    def queues(self) -> dict[str, Requirements]:
        """The attempt's queues by name, with those for jobs that have lost their worker."""
        queues = {}
        for name, encoded in self._with_prefix("queue:").items():
            requirements = decode(encoded, Requirements, "a queue")
            queues[name] = requirements
            queues[name + AGAIN] = requirements
        return queues

    def _with_prefix(self, prefix: str) -> dict[str, bytes]:
        return {
            name.removeprefix(prefix): value
            for name, value in self._fields.items()
            if name.startswith(prefix)
        }


def read_status(
    redis: Any, keys: AttemptKeys, queues: Mapping[str, Requirements]
) -> tuple[AttemptStatus, dict[str, Requirements]]:
    """The status with the lengths of these queues, and the queues that the attempt has now."""
    # One transaction reads all. Otherwise a member's change could fall between two reads, and the
    # log's length would differ from its counter as if entries were lost.
    pipeline = redis.pipeline()
    pipeline.get(keys.phase).hgetall(keys.progress).hgetall(keys.refusals)
    pipeline.exists(keys.spec).xlen(keys.log).exists(SUSPENDED)
    pipeline.hexists(keys.jobs, MARK).hlen(keys.jobs)
    pipeline.sismember(keys.members, MARK).scard(keys.members)
    for name in queues:
        key = BatchQueue.redis_queue_namespace_prefix + name
        pipeline.llen(key).lindex(key, 0)
    replies = pipeline.execute()
    phase, fields, refusals = replies[0:3]
    has_spec, entries, is_suspended = replies[3:6]
    has_jobs_mark, jobs = replies[6:8]
    has_members_mark, members = replies[8:10]
    lengths = replies[10::2]
    heads = replies[11::2]

    # An attempt that has lost any key is gone: with its open jobs evicted, it would seem finished.
    progress = ProgressFields(fields)
    has_whole_record = has_spec and progress.has(MARK) and entries == progress.count("entries")
    # The keys of the jobs and the members are deleted on purpose when the attempt ends.
    has_working_keys = phase == b"done" or (has_jobs_mark and has_members_mark)
    is_intact = phase and has_whole_record and has_working_keys

    status = progress.status(as_text(phase) if is_intact else "gone")
    status.refusals = {as_text(worker): as_text(reason) for worker, reason in refusals.items()}
    status.is_suspended = bool(is_suspended)
    status.entries = entries
    status.open_jobs = max(jobs - 1, 0)  # Less the mark.
    status.members = max(members - 1, 0)
    status.queues = [
        QueueStatus(name, queues[name], length, as_text(head), is_orphaned=name.endswith(AGAIN))
        for name, length, head in zip(queues, lengths, heads, strict=True)
    ]
    return status, progress.queues()
