"""One machine's part in an attempt: storing each of its changes once, for as long as it counts."""

from __future__ import annotations

import platform
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct

from ...scheduler.digest import digest
from ...scheduler.engine.batches import Batch
from ...scheduler.engine.workers import WorkerInfo
from .link import KEEP_SECONDS
from .records import StreamEntry, decode, encode
from .run_state import RunState, keep


class Holder(Struct):
    """Who took a job last."""

    member: str
    since: str
    """A position in the log from before anyone had taken the job."""


@dataclass
class MemberUpdate:
    """What a member stores in one step."""

    entries: list[StreamEntry] = field(default_factory=list)
    views: dict[str, StreamEntry] = field(default_factory=dict)
    """By digest. One that is new is stored, and queued to be formed into batches."""
    first: list[Batch] = field(default_factory=list)
    last: list[Batch] = field(default_factory=list)
    taken: dict[str, Holder] = field(default_factory=dict)
    finished: list[str] = field(default_factory=list)
    refuse: dict[str, str] = field(default_factory=dict)
    collected_on: list[WorkerInfo] = field(default_factory=list)
    failures: int = 0
    seconds: float = 0.0
    reviewed: int = 0
    """The `Standing.news` for which no skipped test is left to try."""
    halt: bool = False


class LostClaim(Exception):
    """The machine was presumed dead, or the run is over or gone. What it has to say is dropped."""


class Membership:
    """It begins with the machine's first change. Safe to share between threads."""

    def __init__(self, state: RunState, machine: str) -> None:
        self.state = state
        self.id = f"{machine}/{uuid.uuid4().hex[:8]}"
        self._changes = 0
        self._position = "0"
        """Of an entry that it has lately added to the log."""
        self._lock = threading.Lock()

    @property
    def has_joined(self) -> bool:
        return self._changes > 0

    def reserve_ids(self, folder: Path, count: int) -> int:
        """The first of this many xdist worker ids that no other job in this folder has."""
        key, link = self.state.keys.worker_ids, self.state.link
        place = digest(platform.node(), ascii(folder))
        machine = self.id.partition("/")[0]

        def write(pipeline: Any) -> int:
            own, taken = pipeline.hmget(key, machine, place)
            if own is not None:  # It has served this attempt before.
                return int(own)
            first = int(taken or 0)
            pipeline.multi()
            pipeline.hset(key, mapping={machine: first, place: first + count})
            keep(pipeline, key)
            return first

        return link.transact([key], write)

    def apply(self, change: MemberUpdate) -> None:
        keys = self.state.keys
        watched = [keys.changes_of(self.id), keys.phase]
        if change.views:
            watched.append(keys.views)
        with self._lock:
            self.state.link.transact(watched, lambda pipeline: self._write(pipeline, change))
            self._changes += 1

    def take(self, job: str) -> Holder | None:
        """Note that it holds a job. Returns who held that before; a member of "" if nobody did.

        None if the job is finished, or is none of this attempt's.
        """
        before = self._holder_of(job)
        if before is not None and before.member:
            # RQ does nothing to stop a worker that it has presumed dead.
            expel(self.state, before.member)
            before = self._holder_of(job)  # It may have finished the job at the last moment.
        if before is None:
            return None
        holder = Holder(self.id, before.since if before.member else self._position)
        # As a change, so that a machine learns of it if a failover loses this.
        self.apply(MemberUpdate(taken={job: holder}))
        return before

    def check(self) -> None:
        """A machine whose tests are all long would not otherwise learn that it was expelled."""
        link, key = self.state.link, self.state.keys.changes_of(self.id)
        if self.has_joined and not link.call(lambda: link.redis.exists(key)):
            raise LostClaim

    def leave(self, refusals: dict[str, str]) -> None:
        link = self.state.link

        def refuse() -> None:
            pipeline = link.redis.pipeline()
            self._refuse(pipeline, refusals)
            pipeline.execute()

        link.call(refuse)
        expel(self.state, self.id)

    def _holder_of(self, job: str) -> Holder | None:
        link = self.state.link
        stored = link.call(lambda: link.redis.hget(self.state.keys.jobs, job))
        if stored is None:
            return None
        return decode(stored, Holder, "a job") if stored else Holder("", "0")

    def _write(self, pipeline: Any, change: MemberUpdate) -> None:
        state, keys = self.state, self.state.keys
        counted, phase = pipeline.mget(keys.changes_of(self.id), keys.phase)
        stored = int(counted or 0)
        if stored > self._changes:
            return  # Only the answer was lost.
        is_open = phase == b"running" or (phase == b"closing" and self.has_joined)
        # A server that has gone back to an older copy lacks some of this member's changes.
        if stored < self._changes or not is_open:
            raise LostClaim
        views = [
            view for name, view in change.views.items() if not pipeline.sismember(keys.views, name)
        ]
        entries = [*change.entries, *views]
        pipeline.multi()
        state.append(pipeline, entries)
        pipeline.set(keys.changes_of(self.id), stored + 1, ex=KEEP_SECONDS)
        if not self.has_joined:
            pipeline.sadd(keys.members, self.id)
            keep(pipeline, keys.members)
        if change.views:
            pipeline.sadd(keys.views, *change.views)
            keep(pipeline, keys.views)
        for job, holder in change.taken.items():
            pipeline.hset(keys.jobs, job, encode(holder))
            keep(pipeline, keys.jobs)
        if change.finished:
            pipeline.hdel(keys.jobs, *change.finished)
        self._count(pipeline, change)
        self._refuse(pipeline, change.refuse)
        if phase == b"running":
            planning = [Batch(view=view.writer) for view in views]
            state.enqueue(pipeline, [*change.first, *planning], at_front=True)
            state.enqueue(pipeline, change.last)
        first_reply, *_ = pipeline.execute()
        if entries:
            self._position = first_reply.decode()

    def _count(self, pipeline: Any, change: MemberUpdate) -> None:
        progress = self.state.keys.progress
        for worker in change.collected_on:
            pipeline.hset(progress, f"kind:{worker.kind}", encode(worker))
        if change.views:
            pipeline.hincrby(progress, "views", len(change.views))
        if change.views or change.first or change.last:
            pipeline.hincrby(progress, "news", 1)
        if change.failures:
            pipeline.hincrby(progress, "failures", change.failures)
        if change.seconds:
            pipeline.hincrbyfloat(progress, "seconds", round(change.seconds, 3))
        if change.reviewed:
            pipeline.hset(progress, "reviewed", change.reviewed)
        if change.halt:
            pipeline.hset(progress, "halted", 1)

    def _refuse(self, pipeline: Any, reasons: dict[str, str]) -> None:
        if reasons:
            pipeline.hset(self.state.keys.refusals, mapping=reasons)
            keep(pipeline, self.state.keys.refusals)


def expel(state: RunState, member: str) -> None:
    """From now on, nothing that the member sends is stored."""

    def write() -> None:
        pipeline = state.link.redis.pipeline()
        pipeline.delete(state.keys.changes_of(member))
        pipeline.srem(state.keys.members, member).execute()

    state.link.call(write)
