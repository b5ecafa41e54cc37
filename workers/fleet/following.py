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
from .maintenance import RunMaintainer
from .on_rq.worker_records import available_among, candidates, read_worker_records
from .records import AttemptStatus

_TICK_SECONDS = 0.1
_LOOK_SECONDS = 0.5
"""How often every worker's record is read, which costs more than reading the log."""


@dataclass
class _WorkerActivity:
    doing: str = "starting"
    since: float = 0.0
    done: int = 0

    def begin(self, doing: str) -> None:
        self.doing = doing
        self.since = time.monotonic()

    def finish_test(self) -> None:
        self.begin("idle")
        self.done += 1


class RunFollower:
    """It shows a run's progress to an observer, and helps to maintain the run meanwhile."""

    def __init__(self, reader: LogReader, observer: Observer, lease: float) -> None:
        self.obstacle: str | None = None
        """What holds the run up, if it has workers and they cannot finish it."""
        self._reader = reader
        self._state = reader.state
        self._observer = observer
        self._lease = lease
        self._began = time.monotonic()
        self._tests_by_file: dict[str, int] = {}
        self._outcomes: dict[str, str] = {}
        self._predicted_seconds_done = 0.0
        self._activities: dict[str, _WorkerActivity] = {}
        self._shown: set[object] = set()

    def follow(self, wait: float, leave: Callable[[], bool] = lambda: False) -> AttemptStatus:
        """Return once the run is over, `leave` says so, or it has been stuck for `wait` seconds."""
        link = self._state.link
        attempt = self._state.attempt
        maintainer = RunMaintainer(link, self._lease, self._observer.note)
        workers: list[WorkerInfo] = []
        last_look = 0.0
        stuck_since = time.monotonic()
        while True:
            # The status is read before the log, so a run that is done has all its events shown.
            status = self._state.status()
            for started, event in self._reader.read():
                self._note_event(started, event)
            self._show_refusals(status)
            if status.phase in ("done", "gone") or leave():
                return status
            now = time.monotonic()
            if now - last_look >= min(_LOOK_SECONDS, self._lease / 4):
                last_look = now
                possible = candidates(read_worker_records(link), attempt, status.refusals)
                workers = available_among(possible, attempt, status.code)
                maintainer.maintain([self._state])
                self.obstacle = obstacle(status, workers) if possible else None
                if possible and self.obstacle is None:
                    stuck_since = now
                else:
                    # The workers' records expire in an outage, though the workers live.
                    stuck_since = max(stuck_since, link.last_trouble)
                    if self._has_waited_enough(status, now - stuck_since, wait):
                        return status
            self._observer.progress(self._progress(status, workers))
            time.sleep(_TICK_SECONDS)

    def _has_waited_enough(self, status: AttemptStatus, waited: float, wait: float) -> bool:
        if status.phase == "closing":
            # It needs no worker, only the time until its dead members are expelled.
            wait += 3 * self._lease
        elif self.obstacle:
            wait += self._lease
        # An obstacle is usual for a moment, as while a further kind of worker collects.
        may_pass_by_itself = bool(self.obstacle) and waited < self._lease
        if waited < wait and not may_pass_by_itself:
            why = f": {self.obstacle}" if self.obstacle else ""
            self._note_once("waiting", f"waiting up to {show_seconds(wait)} for a worker{why}")
        return waited >= wait

    def _note_once(self, key: object, message: str) -> None:
        if key not in self._shown:
            self._shown.add(key)
            self._observer.note(message)

    def _show_refusals(self, status: AttemptStatus) -> None:
        for worker, reason in status.refusals.items():
            machine = worker.partition("/")[0]  # All its workers refuse for the same reason.
            message = f"warning: worker {worker} does not serve this run: {reason}"
            self._note_once((machine, reason), message)

    def _note_event(self, started: Started, event: Event) -> None:
        activity = self._activities.setdefault(started.worker or "", _WorkerActivity())
        if isinstance(event, Began):
            activity.begin(event.test)
        elif isinstance(event, TryResult):
            activity.finish_test()
            if event.test not in self._outcomes:
                self._predicted_seconds_done += event.predicted or 0.0
            self._outcomes[event.test] = event.outcome
            if event.failed:
                self._observer.failure(event)
        elif isinstance(event, Collected):
            activity.begin("importing")
            self._tests_by_file.setdefault(event.file, len(event.tests))
        elif isinstance(event, Voided):
            self._note_once(event.reason, f"warning: some failures do not count: {event.reason}")
            for test in event.tests:
                self._outcomes.pop(test, None)
        elif isinstance(event, Uncollected) and event.outcome == "error":
            if event.name not in self._shown:
                self._observer.failure(event)
            self._shown.add(event.name)

    def _progress(self, status: AttemptStatus, workers: list[WorkerInfo]) -> Progress:
        now = time.monotonic()
        serving = [worker for worker in workers if worker.attempt == self._state.attempt]
        rows = []
        for worker in serving:
            activity = self._activities.setdefault(worker.name, _WorkerActivity(since=now))
            device = worker.place.profile if worker.gpus else None
            seconds = now - activity.since
            rows.append(WorkerState(worker.name, device, activity.doing, seconds, activity.done))
        seconds_left = None
        if status.seconds and serving:
            work_left = max(status.seconds - self._predicted_seconds_done, 0.0)
            seconds_left = work_left / len(serving)
        total = sum(self._tests_by_file.values())
        counts = Counter(self._outcomes.values())
        return Progress(now - self._began, total, counts, seconds_left, rows)
