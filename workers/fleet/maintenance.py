"""Requeuing what dead workers held, and moving attempts on to their end.

No process leads. Every worker and submitter offers to do this, and one of them gets each turn.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial

from ...scheduler.engine.workers import WorkerInfo
from .closing import advance
from .keys import as_text
from .link import KEEP_SECONDS, RedisLink
from .membership import expel
from .on_rq.jobs import server_time
from .on_rq.recovery import find_strays, requeue_stray
from .on_rq.worker_records import available_among, candidates, read_worker_records
from .records import AttemptStatus, decode, encode
from .run_state import RunState

_TURN_MILLISECONDS = 450
"""However many workers there are, two looks a second are enough."""
_LEAST_DOUBT_SECONDS = 1.5
"""Longer than a worker takes from one heartbeat to the next."""
_LOST_JOB = (
    "a batch of tests is gone: someone has deleted it, or Redis has evicted it for lack of memory, "
    "which `maxmemory-policy noeviction` prevents"
)


class RunMaintainer:
    """Call `maintain` several times a lease."""

    def __init__(self, link: RedisLink, lease: float, note: Callable[[str], None]) -> None:
        self._link = link
        self._lease = lease
        self._note = note
        self._last_call = time.monotonic()
        self._steady_since = self._last_call
        """Since when this process has been awake, and has reached Redis without trouble."""

    def maintain(self, states: Iterable[RunState]) -> None:
        # While Redis was away nobody could renew a lease. Whoever reconnects first would take all
        # others for dead, so they get a whole lease to come back.
        now = time.monotonic()
        was_stalled = now - self._last_call > self._lease / 2
        if was_stalled or self._link.last_trouble > self._last_call:
            self._steady_since = now
        self._last_call = now
        if now - self._steady_since < self._lease:
            return
        for state in states:
            if self._take_turn(state):
                self._look_after(state)

    def _take_turn(self, state: RunState) -> bool:
        key = state.keys.maintenance_turn
        create = partial(self._link.redis.set, key, 1, nx=True, px=_TURN_MILLISECONDS)
        return bool(self._link.call(create))

    def _look_after(self, state: RunState) -> None:
        status = state.status()
        if status.phase in ("done", "gone"):  # Whoever ended it may have died before clearing it.
            state.clear_away()
            return
        state.keep_listed()
        if status.phase == "running":
            self._requeue_lost_jobs(state)
        else:
            self._expel_dead_members(state)
        advance(state, status, partial(_read_available_workers, state, status))

    def _requeue_lost_jobs(self, state: RunState) -> None:
        link = self._link
        queues = state.queues()
        for queue in queues:
            if link.call(queue.requeue_expired):
                self._note("a worker is presumed dead; its tests go to the others")
        # A living worker's job is a stray too, between its dequeuing and its start. Requeuing it
        # then would run it twice, so a job must stay a stray for a while.
        strays = link.call(partial(find_strays, link.redis, state.keys.jobs, queues))
        doubt_seconds = max(self._lease / 2, _LEAST_DOUBT_SECONDS)
        for job in self._suspected_for(doubt_seconds, state, strays):
            if not link.call(partial(requeue_stray, link.redis, job, queues)):
                state.end(_LOST_JOB)

    def _expel_dead_members(self, state: RunState) -> None:
        """A closing attempt waits until its members have left, which a dead one never does."""
        stored = self._link.call(partial(self._link.redis.smembers, state.keys.members))
        unlisted = {as_text(member) for member in stored if member}  # The empty one is the mark.
        for record in read_worker_records(self._link):
            unlisted.difference_update(record.members)
        # A living machine's record can be missing until its next heartbeat writes it again.
        for member in self._suspected_for(_LEAST_DOUBT_SECONDS, state, unlisted):
            expel(state, member)

    def _suspected_for(self, seconds: float, state: RunState, suspects: set[str]) -> list[str]:
        """Those of the suspects that every turn has suspected for this long.

        Other processes take turns too, so the times are kept in Redis, by the server's clock.
        """
        link = self._link
        key = state.keys.suspects
        stored = link.call(partial(link.redis.get, key))
        if not (stored or suspects):
            return []
        now = link.call(partial(server_time, link.redis))
        former = decode(stored or b"{}", dict[str, float], "a run")
        confirmed = []
        doubtful = {}
        for name in sorted(suspects):
            since = former.get(name, now)
            if now - since >= seconds:
                confirmed.append(name)
            else:
                doubtful[name] = since
        encoded = encode(doubtful) if doubtful else b""
        link.call(partial(link.redis.set, key, encoded, ex=KEEP_SECONDS))
        return confirmed


def _read_available_workers(state: RunState, status: AttemptStatus) -> list[WorkerInfo]:
    possible = candidates(read_worker_records(state.link), state.attempt, status.refusals)
    return available_among(possible, state.attempt, status.code)
