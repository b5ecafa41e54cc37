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
from .keys import set_expiry
from .link import KEEP_SECONDS
from .records import StreamEntry, decode, encode
from .run_state import RunState


class JobHolder(Struct):
    """Who took a job last."""

    member: str
    """Empty if nobody has taken the job."""
    since: str
    """A position in the log from before anyone had taken the job."""


@dataclass
class MemberUpdate:
    """What a member stores in one step."""

    entries: list[StreamEntry] = field(default_factory=list)
    views: dict[str, StreamEntry] = field(default_factory=dict)
    """By digest. One that is new is stored, and queued to be formed into batches."""
    first: list[Batch] = field(default_factory=list)
    """New batches for the front of their queues."""
    last: list[Batch] = field(default_factory=list)
    """New batches for the back."""
    taken: dict[str, JobHolder] = field(default_factory=dict)
    finished: list[str] = field(default_factory=list)
    """The jobs whose last results are in `entries`, or in the log already."""
    refusals: dict[str, str] = field(default_factory=dict)
    """The workers that leave the run for good, each with the reason."""
    collected_on: list[WorkerInfo] = field(default_factory=list)
    failures: int = 0
    seconds: float = 0.0
    """The estimate of the tests that are newly planned."""
    reviewed: int = 0
    """The `AttemptStatus.news` for which no skipped test is left to try."""
    halt: bool = False


class LostClaim(Exception):
    """The machine was presumed dead, or the run is over or gone. What it has to say is dropped."""


class Membership:
    """It begins with the machine's first change, and is safe to share between threads.

    The machine and Redis both count the changes. A change is stored only if the two counts agree.
    """

    def __init__(self, state: RunState, machine: str) -> None:
        self.state = state
        self.id = f"{machine}/{uuid.uuid4().hex[:8]}"
        self._changes = 0
        self._position = "0"
        """The position of an entry that this member has lately added to the log."""
        self._lock = threading.Lock()
        """If two threads sent the same count, the later change would pass for a repeat."""

    @property
    def has_joined(self) -> bool:
        return self._changes > 0

    def reserve_ids(self, folder: Path, count: int) -> int:
        """The first of this many xdist worker ids that no other job in this folder has."""
        key = self.state.keys.worker_ids
        place = digest(platform.node(), ascii(folder))
        machine = self.id.partition("/")[0]

        def write(pipeline: Any) -> int:
            own, next_free = pipeline.hmget(key, machine, place)
            if own is not None:  # It has served this attempt before, or this write is a repeat.
                return int(own)
            first = int(next_free or 0)
            pipeline.multi()
            pipeline.hset(key, mapping={machine: first, place: first + count})
            set_expiry(pipeline, key)
            return first

        # The key is watched, since jobs that start together in one folder would read the same id.
        return self.state.link.transact([key], write)

    def apply(self, change: MemberUpdate) -> None:
        """Store a change in one transaction. Raises `LostClaim` if it no longer counts."""
        keys = self.state.keys
        # Between the checks and the write, another process may expel this member or end the run.
        watched = [keys.changes_of(self.id), keys.phase]
        if change.views:  # Two machines may send the same view at once, and only one is planned.
            watched.append(keys.views)
        with self._lock:
            self.state.link.transact(watched, lambda pipeline: self._write(pipeline, change))
            self._changes += 1

    def take(self, job: str) -> JobHolder | None:
        """Note that this member holds a job, and return who held it before.

        Returns None if the job is finished, or is none of this attempt's.
        """
        former = self._holder_of(job)
        if former is not None and former.member:
            # RQ does not stop a worker that it has presumed dead. If that one is only slow, it
            # would store results for the tests that are about to run here.
            expel(self.state, former.member)
            # It may have finished the job between the first read and its expulsion.
            former = self._holder_of(job)
        if former is None:
            return None
        since = former.since if former.member else self._position
        # This is a counted change, so that the machine finds out if a failover loses it.
        self.apply(MemberUpdate(taken={job: JobHolder(self.id, since)}))
        return former

    def check(self) -> None:
        """Raise `LostClaim` if it was expelled. During a long test, no change would show that."""
        link = self.state.link
        key = self.state.keys.changes_of(self.id)
        if self.has_joined and not link.call(lambda: link.redis.exists(key)):
            raise LostClaim

    def leave(self, refusals: dict[str, str]) -> None:
        """End the membership. `refusals` has the workers that will not return, and why."""
        link = self.state.link

        def refuse() -> None:
            pipeline = link.redis.pipeline()
            self._write_refusals(pipeline, refusals)
            pipeline.execute()

        link.call(refuse)
        expel(self.state, self.id)

    def _holder_of(self, job: str) -> JobHolder | None:
        link = self.state.link
        stored = link.call(lambda: link.redis.hget(self.state.keys.jobs, job))
        if stored is None:
            return None
        return decode(stored, JobHolder, "a job") if stored else JobHolder("", "0")

    def _write(self, pipeline: Any, change: MemberUpdate) -> None:
        state = self.state
        keys = state.keys
        counter, phase = pipeline.mget(keys.changes_of(self.id), keys.phase)
        stored = int(counter or 0)
        if stored > self._changes:
            return  # This change was stored, and is sent again because the answer was lost.
        if stored < self._changes:
            # Another machine has expelled this one, or a failover has lost its latest changes.
            raise LostClaim
        # A closing attempt ends when its last member leaves, so a newcomer could come after that.
        is_open = phase == b"running" or (phase == b"closing" and self.has_joined)
        if not is_open:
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
            set_expiry(pipeline, keys.members)
        if change.views:
            pipeline.sadd(keys.views, *change.views)
            set_expiry(pipeline, keys.views)
        for job, holder in change.taken.items():
            pipeline.hset(keys.jobs, job, encode(holder))
            set_expiry(pipeline, keys.jobs)
        if change.finished:
            pipeline.hdel(keys.jobs, *change.finished)
        self._write_progress(pipeline, change)
        self._write_refusals(pipeline, change.refusals)
        if phase == b"running":  # Another process may have closed the run since these were formed.
            planning = [Batch(view=view.writer) for view in views]
            state.enqueue(pipeline, [*change.first, *planning], at_front=True)
            state.enqueue(pipeline, change.last)
        first_reply, *_ = pipeline.execute()
        if entries:  # The first command has then added an entry, and returned its position.
            self._position = first_reply.decode()

    def _write_progress(self, pipeline: Any, change: MemberUpdate) -> None:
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

    def _write_refusals(self, pipeline: Any, reasons: dict[str, str]) -> None:
        if reasons:
            pipeline.hset(self.state.keys.refusals, mapping=reasons)
            set_expiry(pipeline, self.state.keys.refusals)


def expel(state: RunState, member: str) -> None:
    """From now on, nothing that the member sends is stored."""

    def write() -> None:
        pipeline = state.link.redis.pipeline()
        pipeline.delete(state.keys.changes_of(member))
        pipeline.srem(state.keys.members, member)
        pipeline.execute()

    state.link.call(write)
