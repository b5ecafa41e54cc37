"""Watching a run until it ends. The run does not depend on anyone doing so."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ...durations.units import show_seconds
from ...scheduler.engine.workers import WorkerInfo
from ...scheduler.results.events import (
    Began,
    Collected,
    Event,
    Started,
    TryResult,
    Uncollected,
    Voided,
)
from ...scheduler.results.progress import Observer, Progress, WorkerState
from .closing import obstacle
from .log_reader import LogReader
from .on_rq.presence import candidates, read_presences, staff_among
from .reaping import Reaper
from .records import AttemptStatus

_TICK_SECONDS = 0.1
_LOOK_SECONDS = 0.5


@dataclass
class _Activity:
    doing: str = "starting"
    since: float = 0.0
    done: int = 0


class Follower:
    def __init__(self, reader: LogReader, observer: Observer, lease: float) -> None:
        self._reader, self._state, self._observer = reader, reader.state, observer
        self._lease = lease
        self.obstacle: str | None = None
        """What holds the run up, if it has workers and they cannot finish it."""
        self._began = time.monotonic()
        self._sizes: dict[str, int] = {}
        self._outcomes: dict[str, str] = {}
        self._predicted = 0.0
        self._activities: dict[str, _Activity] = {}
        self._shown: set[object] = set()

    def follow(self, wait: float, leave: Callable[[], bool] = lambda: False) -> AttemptStatus:
        """Until the run is over, `leave` says so, or it has lacked a worker for `wait` seconds."""
        link, attempt = self._state.link, self._state.attempt
        reaper = Reaper(link, self._lease, self._observer.note)
        staff: list[WorkerInfo] = []
        looked, staffed = 0.0, time.monotonic()
        while True:
            standing = self._state.standing()
            for started, event in self._reader.read():
                self._take(started, event)
            self._show_refusals(standing)
            if standing.phase in ("done", "gone") or leave():
                return standing
            now = time.monotonic()
            if now - looked >= min(_LOOK_SECONDS, self._lease / 4):
                possible = candidates(read_presences(link), attempt, standing.refusals)
                staff = staff_among(possible, attempt, standing.code)
                reaper.reap([self._state])
                self.obstacle = obstacle(standing, staff) if possible else None
                can_go_on = bool(possible) and self.obstacle is None
                looked, staffed = now, now if can_go_on else max(staffed, link.last_trouble)
                if not can_go_on and self._has_waited_enough(standing, now - staffed, wait):
                    return standing
            self._observer.progress(self._progress(standing, staff))
            time.sleep(_TICK_SECONDS)

    def _has_waited_enough(self, standing: AttemptStatus, waited: float, wait: float) -> bool:
        # A run that is closing needs no worker, only the dead ones' claims gone.
        if standing.phase == "closing":
            wait += 3 * self._lease
        elif self.obstacle:  # It is usual for a moment, as while a further kind collects.
            wait += self._lease
        if waited < wait and not (self.obstacle and waited < self._lease):
            why = f": {self.obstacle}" if self.obstacle else ""
            self._once("waiting", f"waiting up to {show_seconds(wait)} for a worker{why}")
        return waited >= wait

    def _once(self, key: object, message: str) -> None:
        if key not in self._shown:
            self._shown.add(key)
            self._observer.note(message)

    def _show_refusals(self, standing: AttemptStatus) -> None:
        for seat, reason in standing.refusals.items():
            key = seat.partition("/")[0], reason
            self._once(key, f"warning: worker {seat} does not serve this run: {reason}")

    def _take(self, started: Started, event: Event) -> None:
        activity = self._activities.setdefault(started.worker or "", _Activity())
        if isinstance(event, Began):
            activity.doing, activity.since = event.test, time.monotonic()
        elif isinstance(event, TryResult):
            activity.doing, activity.since = "idle", time.monotonic()
            activity.done += 1
            self._predicted += 0.0 if event.test in self._outcomes else event.predicted or 0.0
            self._outcomes[event.test] = event.outcome
            if event.failed:
                self._observer.failure(event)
        elif isinstance(event, Collected):
            activity.doing, activity.since = "importing", time.monotonic()
            self._sizes.setdefault(event.file, len(event.tests))
        elif isinstance(event, Voided):
            self._once(event.reason, f"warning: some failures do not count: {event.reason}")
            for test in event.tests:
                self._outcomes.pop(test, None)
        elif isinstance(event, Uncollected) and event.outcome == "error":
            if event.name not in self._shown:
                self._observer.failure(event)
            self._shown.add(event.name)

    def _progress(self, standing: AttemptStatus, seats: list[WorkerInfo]) -> Progress:
        now, workers = time.monotonic(), []
        for seat in (seat for seat in seats if seat.attempt == self._state.attempt):
            activity = self._activities.setdefault(seat.name, _Activity(since=now))
            device = seat.place.profile if seat.gpus else None
            seconds = now - activity.since
            workers.append(WorkerState(seat.name, device, activity.doing, seconds, activity.done))
        left = None
        if standing.seconds and workers:
            left = max(standing.seconds - self._predicted, 0.0) / len(workers)
        counts = Counter(self._outcomes.values())
        return Progress(now - self._began, sum(self._sizes.values()), counts, left, workers)
