"""Looking after the open runs twice a second, whichever worker or submitter gets to it first."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial

from ...scheduler.engine.workers import WorkerInfo
from .closing import advance
from .link import KEEP_SECONDS, Link
from .membership import expel
from .on_rq.jobs import server_time
from .on_rq.presence import candidates, read_presences, staff_among
from .on_rq.recovery import find_strays, requeue_stray
from .records import AttemptStatus, decode, encode
from .run_state import RunState, text

_TURN_MILLISECONDS = 450
"""However many workers there are, two looks a second are enough."""
_LEAST_DOUBT_SECONDS = 1.5
"""Longer than a worker takes from one heartbeat to the next."""
_LOST_JOB = (
    "a batch of tests is gone: someone has deleted it, or Redis has evicted it for lack of memory, "
    "which `maxmemory-policy noeviction` prevents"
)


class Reaper:
    """Call `reap` several times a lease."""

    def __init__(self, link: Link, lease: float, note: Callable[[str], None]) -> None:
        self._link, self._lease, self._note = link, lease, note
        self._steady_since = self._last = time.monotonic()

    def reap(self, states: Iterable[RunState]) -> None:
        # While Redis was away nobody could renew a lease, so all get a whole one to do it.
        now = time.monotonic()
        was_away = now - self._last > self._lease / 2 or self._link.last_trouble > self._last
        if was_away:
            self._steady_since = now
        self._last = now
        if now - self._steady_since < self._lease:
            return
        for state in states:
            turn = partial(self._link.redis.set, state.keys.reaping, 1, nx=True)
            if self._link.call(partial(turn, px=_TURN_MILLISECONDS)):
                self._look_after(state)

    def _look_after(self, state: RunState) -> None:
        seen = state.standing()
        if seen.phase in ("done", "gone"):
            state.clear_away()
            return
        state.keep_listed()
        if seen.phase == "running":
            self._requeue_lost_jobs(state)
        else:
            for member in self._lasting(state, self._dead_members(state), _LEAST_DOUBT_SECONDS):
                expel(state, member)
        advance(state, seen, partial(read_staff, state, seen))

    def _requeue_lost_jobs(self, state: RunState) -> None:
        link, queues = self._link, state.queues()
        for queue in queues:
            if link.call(lambda: queue.started_job_registry.requeue_expired()):  # noqa: B023
                self._note("a worker is presumed dead; its tests go to the others")
        strays = link.call(partial(find_strays, link.redis, state.keys.jobs, queues))
        for job in self._lasting(state, strays, max(self._lease / 2, _LEAST_DOUBT_SECONDS)):
            if not link.call(partial(requeue_stray, link.redis, job, queues)):
                state.end(_LOST_JOB)

    def _dead_members(self, state: RunState) -> set[str]:
        members = self._link.call(partial(self._link.redis.smembers, state.keys.members))
        living = {member for each in read_presences(self._link) for member in each.members}
        return {text(member) for member in members if member} - living

    def _lasting(self, state: RunState, suspects: set[str], seconds: float) -> list[str]:
        """Those that every look has suspected for this long. Other processes take looks too."""
        link, key = self._link, state.keys.suspects
        stored = link.call(partial(link.redis.get, key))
        if not (stored or suspects):
            return []
        now = link.call(partial(server_time, link.redis))
        before = decode(stored or b"{}", dict[str, float], "a run")
        since = {name: before.get(name, now) for name in suspects}
        lasting = sorted(name for name in since if now - since[name] >= seconds)
        rest = {name: moment for name, moment in since.items() if name not in lasting}
        link.call(partial(link.redis.set, key, encode(rest) if rest else b"", ex=KEEP_SECONDS))
        return lasting


def read_staff(state: RunState, seen: AttemptStatus) -> list[WorkerInfo]:
    possible = candidates(read_presences(state.link), state.attempt, seen.refusals)
    return staff_among(possible, state.attempt, seen.code)
