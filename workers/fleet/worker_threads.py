"""A worker command's threads: its heartbeat, the choice of runs, each run, each RQ worker."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Self

from ...scheduler.engine.tasks import NO_TERMS
from ...scheduler.engine.workers import WorkerInfo
from .host import WorkerHost
from .on_rq.worker import RqWorker
from .reaping import Reaper
from .records import AttemptStatus
from .run_state import RunState, open_attempts
from .service import RunService

_BEATS_PER_LEASE = 8
_LOOK_SECONDS = 0.1
_STAY_SECONDS = 2.0
"""A move to another run costs a start of pytest, so a worker thinks of one only this often."""


class WorkerThreads:
    """Works while its `with` block lasts, or until it has had no run for `most_idle` seconds."""

    def __init__(
        self, host: WorkerHost, *, most_idle: float | None = None, first: RqWorker | None = None
    ) -> None:
        """`first` is an RQ worker that ``rq worker`` has made."""
        self._host, self._most_idle, self._first = host, most_idle, first
        self._errors: list[BaseException] = []
        self._services: dict[str, tuple[RunService, threading.Thread]] = {}
        self._states: dict[str, RunState] = {}
        self._ended = threading.Event()
        self._heart, self._chooser = self._thread(self._beat), self._thread(self._choose_runs)
        self._rq_loops: list[threading.Thread] = []
        workers = list(host.workers.values())
        # Two runs' engines would not know of each other's GPU memory, so those move together.
        self._teams = [workers] if host.machine.devices else [[worker] for worker in workers]

    def __enter__(self) -> Self:
        self._host.register(self._first)
        self._rq_loops = [self._thread(worker.serve) for worker in self._host.rq_workers.values()]
        for thread in (*self._rq_loops, self._heart, self._chooser):
            thread.start()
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
        for worker in host.rq_workers.values():
            worker.post(None)
        for thread in self._rq_loops:
            thread.join()
        host.link.is_closing = before

    def is_working(self) -> bool:
        return self._chooser.is_alive()

    def raise_errors(self) -> None:
        """Raise what has brought one of its threads down, if anything has."""
        for error in (*self._errors, *(worker.error for worker in self._host.rq_workers.values())):
            if error is not None:
                raise error

    def _thread(self, target: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                self._errors.append(error)

        return threading.Thread(target=guarded, daemon=True)

    def _beat(self) -> None:
        host, lease = self._host, self._host.options.lease
        reaper = Reaper(host.link, lease, host.note)
        while not self._ended.wait(min(lease / _BEATS_PER_LEASE, 1.0)):
            host.announce()
            reaper.reap(self._open_states())

    def _choose_runs(self) -> None:
        host, next_move = self._host, time.monotonic() + _STAY_SECONDS
        last_needed = time.monotonic()
        while not host.stopping.is_set():
            self._forget_ended_services()
            free = [team for team in self._teams if not any(worker.attempt for worker in team)]
            may_move = time.monotonic() >= next_move
            if free or may_move:
                runs = self._open_runs()
                for team in free:
                    self._assign(team, runs)
                self._show_queues(runs)
                if may_move:
                    next_move = time.monotonic() + _STAY_SECONDS
                    self._move(runs)
                if self._services or any(map(self._wanted, runs.values())):
                    last_needed = time.monotonic()
                elif (
                    self._most_idle is not None
                    and time.monotonic() - last_needed >= self._most_idle
                ):
                    return
            host.stopping.wait(_LOOK_SECONDS)

    def _forget_ended_services(self) -> None:
        host = self._host
        for attempt, (_service, thread) in list(self._services.items()):
            if not thread.is_alive():
                del self._services[attempt], host.members[attempt], host.codes[attempt]
                for worker in host.workers.values():
                    if worker.attempt == attempt:
                        worker.attempt = ""

    def _open_states(self) -> list[RunState]:
        """They are kept, since each remembers its queues and so needs one round trip fewer."""
        link, bound_to = self._host.link, self._host.options.bound_to
        attempts = [bound_to] if bound_to else open_attempts(link)
        known = self._states
        self._states = states = {each: known.get(each) or RunState(link, each) for each in attempts}
        return list(states.values())

    def _open_runs(self) -> dict[str, AttemptStatus]:
        found = {state.attempt: state.standing() for state in self._open_states()}
        return {each: run for each, run in found.items() if run.phase in ("running", "closing")}

    def _show_queues(self, runs: dict[str, AttemptStatus]) -> None:
        """A worker listens on its run's queue, and a free one on that of each open run."""
        for name, worker in self._host.workers.items():
            watched = [run for attempt, run in runs.items() if worker.attempt in ("", attempt)]
            queues = (queue for run in watched for queue in run.queues)
            names = [q.name for q in queues if q.terms == NO_TERMS and not q.is_orphaned]
            self._host.rq_workers[name].listen_on(names)

    def _wanted(self, run: AttemptStatus) -> bool:
        return any(name not in run.refusals for name in self._host.workers)

    def _open_to(self, team: list[WorkerInfo], runs: dict[str, AttemptStatus]) -> list[str]:
        return [
            attempt
            for attempt, run in runs.items()
            if run.phase == "running" and any(worker.name not in run.refusals for worker in team)
        ]

    def _staff(self) -> Counter[str]:
        return Counter(each.worker.attempt for each in self._host.presences())

    def _assign(self, team: list[WorkerInfo], runs: dict[str, AttemptStatus]) -> None:
        """Choose the run with the fewest workers, among those that have work waiting if any has."""
        ending = {attempt for attempt, (service, _) in self._services.items() if service.is_ending}
        choices = [attempt for attempt in self._open_to(team, runs) if attempt not in ending]
        if not choices:
            return
        staff = self._staff() if len(choices) > 1 else Counter()
        attempt = min(choices, key=lambda each: (not _has_work(runs[each], team), staff[each]))
        if attempt not in self._services:
            service = RunService(self._host, RunState(self._host.link, attempt))
            self._services[attempt] = service, self._thread(service.serve)
            self._host.members[attempt] = service.membership.id
            self._host.codes[attempt] = runs[attempt].code
        service, thread = self._services[attempt]
        for worker in team:
            if worker.name not in runs[attempt].refusals:
                worker.attempt = attempt
                service.offer(worker.name)
        self._host.announce()
        if thread.ident is None:
            thread.start()

    def _move(self, runs: dict[str, AttemptStatus]) -> None:
        """Call workers back that are idle while another run has work, or that one needs more."""
        staff = self._staff() if len(runs) > 1 else Counter()
        for team in self._teams:
            serving = [worker for worker in team if worker.attempt in self._services]
            if not serving:
                continue
            own = serving[0].attempt
            service = self._services[own][0]
            others = [attempt for attempt in self._open_to(team, runs) if attempt != own]
            waiting = [attempt for attempt in others if _has_work(runs[attempt], team)]
            if not waiting:
                continue
            neediest = min(waiting, key=staff.__getitem__)
            idle = all(worker.name in service.idle for worker in serving)
            if idle or staff[neediest] + len(serving) < staff[own]:
                staff.update({neediest: len(serving), own: -len(serving)})
                for worker in serving:
                    service.recall(worker.name)


def _has_work(run: AttemptStatus, team: list[WorkerInfo]) -> bool:
    return any(map(run.has_work_for, team))
