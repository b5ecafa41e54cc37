"""Starting and ending workers' processes, and choosing the files that each imports.

An ordinary process imports all of the run's files. A *special* process has the variables or ranks
that some tests ask for, and imports only their files. Some files may be imported by a special
process alone, so one must be started just to *discover* their tests.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

from ...durations.ids import file_of
from ..results.events import PLAIN, Environment, Needs
from .gpu_sharing import GpuSharing
from .messages import EndIdleProcess, Order, StartProcess
from .process_view import ProcessView
from .tasks import NO_NEEDS, Task
from .workers import Phase, Process, TrackedWorker

FOR_DISCOVERY = "some files need a process of their own"
"""The reason that ``--debug`` gives for starting or ending a process."""


class ProcessStarter:
    """Gives the `StartProcess` and `EndIdleProcess` orders. `Dispatch` says when."""

    def __init__(
        self,
        gpus: GpuSharing,
        workers: Mapping[str, TrackedWorker],
        give: Callable[[Order], None],
        log: Callable[[str], None],
    ) -> None:
        self._gpus = gpus
        self._workers = workers
        self._give = give
        self._log = log
        self.restart_seconds = 0.0
        """How long the latest process that imported all files took to collect them."""
        self._undiscovered: dict[Environment, list[str]] = {}
        """For each kind of process, the files whose tests only it can find."""
        self._special_files: dict[Environment, dict[str, None]] = defaultdict(dict)
        """For each kind of process, an ordered set of the files known to have tests for it."""

    @property
    def is_discovering(self) -> bool:
        return bool(self._undiscovered)

    @property
    def has_special_tests(self) -> bool:
        return bool(self._special_files)

    def note_undiscovered(self, environment: Environment, files: list[str]) -> None:
        self._undiscovered[environment] = files

    def note_collected(self, process: Process, view: ProcessView, now: float) -> None:
        """Learn from a process that has just collected its tests."""
        if process.files is None:
            self.restart_seconds = now - process.since
        elif process.files.issuperset(self._undiscovered.get(process.environment, ())):
            self._undiscovered.pop(process.environment, None)
        for test, needs in view.needs.items():
            if needs.environment != PLAIN and test in view.positions:
                self._special_files[needs.environment][file_of(test)] = None

    def start_ordinary(self, worker: TrackedWorker, now: float, reason: str) -> None:
        self._start(worker, NO_NEEDS, None, now, reason)

    def start_for_task(self, worker: TrackedWorker, task: Task, now: float) -> None:
        own_files = list(dict.fromkeys(map(file_of, task.tests)))
        files: list[str] | None
        if task.own_files_only:
            files = own_files
        elif task.needs.environment != PLAIN:
            files = self._files_of_special_process(task.needs.environment, own_files)
        else:
            files = None
        self._start(worker, task.needs, files, now, f"{task.tests[0]} waits for one")

    def start_discovery(self, worker: TrackedWorker, environment: Environment, now: float) -> None:
        needs = Needs(ranks=environment.ranks, env=environment.rules)
        files = self._files_of_special_process(environment, [])
        self._start(worker, needs, files, now, FOR_DISCOVERY)

    def dismiss(self, worker: TrackedWorker, now: float, reason: str) -> None:
        """End a process that is starting or idle."""
        assert worker.process is not None
        worker.process.enter(Phase.DISMISSED, now)
        self._log(f"worker {worker.name} ends its process, since {reason}")
        self._give(EndIdleProcess(worker.name))

    def waiting_discoveries(self) -> list[Environment]:
        """The kinds of process that have files to discover, and of which none is starting."""
        if not self._undiscovered:
            return []
        starting = set()
        for worker in self._workers.values():
            if worker.process and worker.process.phase is Phase.STARTING:
                starting.add(worker.process.environment)
        return [environment for environment in self._undiscovered if environment not in starting]

    def is_needed_for_discovery(self, worker: TrackedWorker) -> bool:
        """Whether a discovery waits for a worker, and another stays for the ordinary tests."""
        waiting = len(self.waiting_discoveries())
        if not waiting:
            return False
        soon_free = 0
        another_stays = False
        for other in self._workers.values():
            if other is worker:
                continue
            if other.process is None or other.process.phase is Phase.DISMISSED:
                soon_free += 1
            elif other.process.environment == PLAIN:
                another_stays = True
        return waiting > soon_free and another_stays

    def _files_of_special_process(
        self, environment: Environment, own_files: list[str]
    ) -> list[str]:
        """The files that have tests for such a process, or may have."""
        known = self._special_files[environment]
        undiscovered = self._undiscovered.get(environment, [])
        return list(dict.fromkeys([*known, *undiscovered, *own_files]))

    def _start(
        self, worker: TrackedWorker, needs: Needs, files: list[str] | None, now: float, reason: str
    ) -> None:
        devices = self._gpus.devices_for(worker.name, needs)
        worker.process = Process(devices, set(files) if files else None, now, needs.environment)
        worker.process.enter(Phase.STARTING, now, self.restart_seconds)
        self._log(f"worker {worker.name} starts a process, since {reason}")
        self._give(StartProcess(worker.name, devices, files, needs.environment))
