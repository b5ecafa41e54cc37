"""Giving each worker of a machine a run to serve, and moving it when another run needs it more."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ...scheduler.engine.tasks import NO_REQUIREMENTS
from ...scheduler.engine.workers import WorkerInfo
from .host import WorkerHost
from .records import AttemptStatus
from .run_index import open_attempts
from .run_state import RunState
from .service import RunService

_LOOK_SECONDS = 0.1
_STAY_SECONDS = 2.0
"""A move to another run costs a start of pytest, so a move is considered only this often."""

_Team = list[WorkerInfo]
"""Workers that always serve the same run."""

_Runs = dict[str, AttemptStatus]
"""The open runs, by attempt."""


@dataclass(frozen=True)
class _ServiceThread:
    service: RunService
    thread: threading.Thread


class RunAssigner:
    """Call `work` in a thread of its own. It starts one more for each run that is served."""

    def __init__(
        self,
        host: WorkerHost,
        most_idle: float | None,
        make_thread: Callable[[Callable[[], None]], threading.Thread],
    ) -> None:
        self._host = host
        self._most_idle = most_idle
        self._make_thread = make_thread
        self._served: dict[str, _ServiceThread] = {}
        """By attempt."""
        self._states: dict[str, RunState] = {}
        workers = list(host.workers.values())
        # Two runs' engines would not know of each other's GPU memory, so GPU workers move together.
        self._teams = [workers] if host.machine.devices else [[worker] for worker in workers]

    def work(self) -> None:
        """Returns when the host is stopping, or has had no run for `most_idle` seconds."""
        host = self._host
        next_move = time.monotonic() + _STAY_SECONDS
        last_needed = time.monotonic()
        while not host.stopping.is_set():
            self._forget_ended_services()
            free_teams = [team for team in self._teams if _is_free(team)]
            may_move = time.monotonic() >= next_move
            if free_teams or may_move:
                runs = self._open_runs()
                for team in free_teams:
                    self._assign(team, runs)
                self._show_queues(runs)
                if may_move:
                    next_move = time.monotonic() + _STAY_SECONDS
                    self._recall_for_other_runs(runs)
                if self._is_needed(runs):
                    last_needed = time.monotonic()
                elif self._has_idled_enough(last_needed):
                    return
            host.stopping.wait(_LOOK_SECONDS)

    def join_services(self) -> None:
        """Wait for the threads of the runs. Call it once `work` has returned."""
        for served in self._served.values():
            served.thread.join()

    def open_states(self) -> list[RunState]:
        """The attempts that this machine might serve. The heartbeat's thread calls this too."""
        host = self._host
        bound_to = host.options.bound_to
        attempts = [bound_to] if bound_to else open_attempts(host.link)
        # A state is kept, since it remembers its queues and so needs one round trip fewer.
        # The dict is replaced and never changed, since the other thread may be reading it.
        known = self._states
        states = {
            attempt: known.get(attempt) or RunState(host.link, attempt) for attempt in attempts
        }
        self._states = states
        return list(states.values())

    def _open_runs(self) -> _Runs:
        runs = {}
        for state in self.open_states():
            status = state.status()
            if status.phase in ("running", "closing"):
                runs[state.attempt] = status
        return runs

    def _forget_ended_services(self) -> None:
        for attempt, served in list(self._served.items()):
            if not served.thread.is_alive():
                del self._served[attempt]
                self._host.end_serving(attempt)

    def _is_needed(self, runs: _Runs) -> bool:
        """Whether the machine serves a run, or has a worker that has not refused some open run."""
        if self._served:
            return True
        workers = self._host.workers
        return any(name not in run.refusals for run in runs.values() for name in workers)

    def _has_idled_enough(self, last_needed: float) -> bool:
        return self._most_idle is not None and time.monotonic() - last_needed >= self._most_idle

    def _show_queues(self, runs: _Runs) -> None:
        """For ``rq info``: a worker listens on its run's queue, a free one on every open run's."""
        for name, worker in self._host.workers.items():
            queue_names = []
            for attempt, run in runs.items():
                if worker.attempt in ("", attempt):
                    queue_names += _plain_queues(run)
            self._host.rq_workers[name].listen_on(queue_names)

    def _workers_by_attempt(self) -> Counter[str]:
        """How many workers of the whole fleet serve each attempt."""
        return Counter(record.worker.attempt for record in self._host.worker_records())

    def _assign(self, team: _Team, runs: _Runs) -> None:
        """Choose the run with the fewest workers, among those that have work waiting if any has."""
        # A service that is ending takes no further worker. A new one can start once it is gone.
        ending = {attempt for attempt, served in self._served.items() if served.service.is_ending}
        choices = [attempt for attempt in _open_to(team, runs) if attempt not in ending]
        if not choices:
            return
        # Counting reads every worker's record, which a single choice does not need.
        counts = self._workers_by_attempt() if len(choices) > 1 else Counter()
        with_work = [attempt for attempt in choices if _has_work(runs[attempt], team)]
        chosen = min(with_work or choices, key=lambda attempt: counts[attempt])
        self._serve(chosen, runs[chosen], team)

    def _serve(self, attempt: str, run: AttemptStatus, team: _Team) -> None:
        host = self._host
        if attempt not in self._served:
            service = RunService(host, RunState(host.link, attempt))
            self._served[attempt] = _ServiceThread(service, self._make_thread(service.serve))
            host.begin_serving(attempt, service.membership.id, run.code)
        served = self._served[attempt]
        for worker in team:
            if worker.name not in run.refusals:
                host.assign(worker.name, attempt)
                served.service.offer(worker.name)
        host.announce()
        # The thread starts last. Before the offers it would find no worker and end its session,
        # and before the announcement it could join as a member that no living worker lists.
        if served.thread.ident is None:
            served.thread.start()

    def _recall_for_other_runs(self, runs: _Runs) -> None:
        """Recall the workers that are idle while another run has work, or that it needs more."""
        counts = self._workers_by_attempt() if len(runs) > 1 else Counter()
        for team in self._teams:
            serving = [worker for worker in team if worker.attempt in self._served]
            if not serving:
                continue
            own = serving[0].attempt
            service = self._served[own].service
            others = [attempt for attempt in _open_to(team, runs) if attempt != own]
            with_work = [attempt for attempt in others if _has_work(runs[attempt], team)]
            if not with_work:
                continue
            neediest = min(with_work, key=lambda attempt: counts[attempt])
            is_idle = all(worker.name in service.idle for worker in serving)
            evens_out = counts[neediest] + len(serving) < counts[own]
            if is_idle or evens_out:
                counts[neediest] += len(serving)
                counts[own] -= len(serving)
                for worker in serving:
                    service.recall(worker.name)


def _is_free(team: _Team) -> bool:
    return not any(worker.attempt for worker in team)


def _open_to(team: _Team, runs: _Runs) -> list[str]:
    """The running attempts that some worker of the team has not refused."""
    return [
        attempt
        for attempt, run in runs.items()
        if run.phase == "running" and any(worker.name not in run.refusals for worker in team)
    ]


def _has_work(run: AttemptStatus, team: _Team) -> bool:
    return any(run.has_work_for(worker) for worker in team)


def _plain_queues(run: AttemptStatus) -> list[str]:
    return [
        queue.name
        for queue in run.queues
        if queue.requirements == NO_REQUIREMENTS and not queue.is_orphaned
    ]
