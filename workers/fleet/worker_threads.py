"""The threads of one worker command: its heartbeat, the choice of runs, and one for each run."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Self

from ...durations.errors import ShardctlError
from ...scheduler.engine.workers import WorkerInfo
from .heartbeats import Reaper, withdraw
from .host import WorkerHost
from .records import Standing
from .run_state import RunState, open_attempts
from .service import RunService

_BEATS_PER_LEASE = 8
_LOOK_SECONDS = 0.1
_STAY_SECONDS = 2.0
"""A move to another run costs a start of pytest, so a worker thinks of one only this often."""


class WorkerThreads:
    """Works while its `with` block lasts. With `burst`, only until no run is open to it."""

    def __init__(self, host: WorkerHost, *, burst: bool = False) -> None:
        self._host, self._burst = host, burst
        self._errors: list[BaseException] = []
        self._services: dict[str, tuple[RunService, threading.Thread]] = {}
        self._ended = threading.Event()
        self._heart, self._chooser = self._thread(self._beat), self._thread(self._choose_runs)
        workers = list(host.workers.values())
        # Two runs' engines would not know of each other's GPU memory, so those move together.
        self._teams = [workers] if host.machine.devices else [[worker] for worker in workers]

    def __enter__(self) -> Self:
        self._host.announce()
        self._heart.start()
        self._chooser.start()
        return self

    def __exit__(self, *_: object) -> None:
        host = self._host
        host.stopping.set()
        before, host.link.is_closing = host.link.is_closing, host.stopping.is_set
        self._chooser.join()
        for _service, thread in self._services.values():
            thread.join()
        self._ended.set()
        self._heart.join()
        with contextlib.suppress(ShardctlError):
            withdraw(host.link, host.heartbeat.name)
        host.link.is_closing = before

    def is_working(self) -> bool:
        return self._chooser.is_alive()

    def raise_errors(self) -> None:
        """Raise what has brought one of its threads down, if anything has."""
        if self._errors:
            raise self._errors[0]

    def _thread(self, target: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                self._errors.append(error)

        return threading.Thread(target=guarded, daemon=True)

    def _beat(self) -> None:
        host = self._host
        reaper = Reaper(host.link, host.lease)
        while not self._ended.wait(min(host.lease / _BEATS_PER_LEASE, 1.0)):
            host.announce()
            for name in reaper.reap(RunState(host.link, each) for each in self._attempts()):
                host.note(f"worker {name} is presumed dead; its tests go to the others")

    def _choose_runs(self) -> None:
        host, next_move = self._host, time.monotonic() + _STAY_SECONDS
        while not host.stopping.is_set():
            self._forget_ended_services()
            free = [team for team in self._teams if not any(worker.attempt for worker in team)]
            may_move = time.monotonic() >= next_move
            if free or may_move:
                runs = self._open_runs()
                for team in free:
                    self._assign(team, runs)
                if may_move:
                    next_move = time.monotonic() + _STAY_SECONDS
                    self._move(runs)
                if self._burst and not self._services and not any(map(self._wanted, runs.values())):
                    return
            host.stopping.wait(_LOOK_SECONDS)

    def _forget_ended_services(self) -> None:
        for attempt, (_service, thread) in list(self._services.items()):
            if not thread.is_alive():
                del self._services[attempt]
                for worker in self._host.workers.values():
                    if worker.attempt == attempt:
                        worker.attempt = ""

    def _attempts(self) -> list[str]:
        bound_to = self._host.heartbeat.bound_to
        return [bound_to] if bound_to else open_attempts(self._host.link)

    def _open_runs(self) -> dict[str, Standing]:
        found = {each: RunState(self._host.link, each).standing() for each in self._attempts()}
        return {each: run for each, run in found.items() if run.phase in ("running", "closing")}

    def _wanted(self, run: Standing) -> bool:
        return any(name not in run.refusals for name in self._host.workers)

    def _open_to(self, team: list[WorkerInfo], runs: dict[str, Standing]) -> list[str]:
        return [
            attempt
            for attempt, run in runs.items()
            if run.phase == "running" and any(worker.name not in run.refusals for worker in team)
        ]

    def _staff(self) -> Counter[str]:
        return Counter(w.attempt for each in self._host.heartbeats() for w in each.seats)

    def _assign(self, team: list[WorkerInfo], runs: dict[str, Standing]) -> None:
        """Choose the run with the fewest workers, among those that have work waiting if any has."""
        ending = {attempt for attempt, (service, _) in self._services.items() if service.is_ending}
        choices = [attempt for attempt in self._open_to(team, runs) if attempt not in ending]
        if not choices:
            return
        staff = self._staff() if len(choices) > 1 else Counter()
        attempt = min(choices, key=lambda each: (not runs[each].has_work, staff[each]))
        if attempt not in self._services:
            service = RunService(self._host, RunState(self._host.link, attempt))
            self._services[attempt] = service, self._thread(service.serve)
        service, thread = self._services[attempt]
        for worker in team:
            if worker.name not in runs[attempt].refusals:
                worker.attempt = attempt
                service.offer(worker.name)
        self._host.announce()
        if thread.ident is None:
            thread.start()

    def _move(self, runs: dict[str, Standing]) -> None:
        """Call workers back that are idle while another run has work, or that one needs more."""
        staff = self._staff() if len(runs) > 1 else Counter()
        for team in self._teams:
            serving = [worker for worker in team if worker.attempt in self._services]
            if not serving:
                continue
            own = serving[0].attempt
            service = self._services[own][0]
            waiting = [a for a in self._open_to(team, runs) if a != own and runs[a].has_work]
            if not waiting:
                continue
            neediest = min(waiting, key=staff.__getitem__)
            idle = all(worker.name in service.idle for worker in serving)
            if idle or staff[neediest] + len(serving) < staff[own]:
                staff.update({neediest: len(serving), own: -len(serving)})
                for worker in serving:
                    service.recall(worker.name)
