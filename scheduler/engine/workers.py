"""Workers as the engine knows them, and who among them may take a task."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from ..results.events import PLAIN, Environment, TryResult
from .gpu_sharing import Device
from .policy import FailureDecision
from .process_view import ProcessView
from .tasks import Place, Requirements, Task

_OVERDUE = 0.5
"""Work that is overdue is expected to go on for this share of the time that it has taken."""


class WorkerInfo(Struct, omit_defaults=True):
    """A worker as other workers see it, also across the machines of a fleet."""

    name: str
    place: Place = Place()
    gpus: list[int] = []
    """The memory of each GPU that it can use, its own first; 0 where that is unknown."""
    attempt: str = ""
    """In a fleet, the attempt that it serves."""
    kind: str = ""
    """In a fleet, workers of one kind are taken to skip the same tests."""
    is_busy_elsewhere: bool = False
    """It serves another run now, so only what needs this very worker should wait for it."""

    def has_hardware(self, requirements: Requirements) -> bool:
        if not self.gpus:
            # Memory and ranks are needs only on a GPU: such a test may well run on the CPU.
            return not requirements.gpus
        large_enough = [not memory or memory >= requirements.gpu_memory for memory in self.gpus]
        needed = max(requirements.gpus, requirements.environment.ranks)
        own_gpu_is_large_enough = large_enough[0]
        return own_gpu_is_large_enough and sum(large_enough) >= needed

    def meets(self, requirements: Requirements) -> bool:
        """Whether the worker is of the right kind, and meets every preference."""
        if requirements.kind not in ("", self.kind):
            return False
        return all(is_met_by(self) for is_met_by in _preferences(requirements))


def may_take(name: str, requirements: Requirements, workers: Collection[WorkerInfo]) -> bool:
    """Whether a worker is among the best for a task.

    A preference that nobody meets is dropped, so that no task waits for a worker that is not there.
    """
    best = [worker for worker in workers if requirements.kind in ("", worker.kind)]
    for is_met_by in _preferences(requirements):
        preferred = list(filter(is_met_by, best))
        if preferred:
            best = preferred
    return any(worker.name == name for worker in best)


def _preferences(requirements: Requirements) -> list[Callable[[WorkerInfo], bool]]:
    """What a task would like of its worker, the most important first."""
    avoided = requirements.avoid_place
    return [
        lambda worker: worker.has_hardware(requirements),
        lambda worker: requirements.only in ("", worker.name),
        lambda worker: not worker.is_busy_elsewhere,
        lambda worker: worker.name != requirements.avoid,
        lambda worker: avoided is None or worker.place.is_like_but_not(avoided),
    ]


class Phase(Enum):
    """What a process is doing."""

    STARTING = auto()
    IDLE = auto()
    RUNNING = auto()
    LAST_BATCH = auto()
    """It runs a batch, and ends after that."""
    DISMISSED = auto()
    """It runs nothing more, and has not ended yet."""


@dataclass(eq=False)
class Process:
    """A worker's present pytest process, and the batch that it runs."""

    devices: list[Device]
    files: set[str] | None
    """What it imports; None for all of the run's files."""
    since: float
    """When its phase began."""
    environment: Environment = PLAIN
    phase: Phase = Phase.STARTING
    expected_seconds: float = 0.0
    """How long its phase should take."""
    view: ProcessView | None = None
    kind: str | None = None
    """The `Task.process` of what it was handed. None while it is fresh."""
    tests_run: int = 0
    waits_for_room: bool = False
    batch: list[Task] = field(default_factory=list)
    task_of: dict[str, Task] = field(default_factory=dict)
    retries_at_once: bool = False
    """It ends with its failed test, which its worker's next process tries again."""
    results: dict[str, TryResult] = field(default_factory=dict)
    decisions: dict[str, FailureDecision] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """The tests of the batch whose needs cannot be met, and why."""

    @property
    def is_fresh(self) -> bool:
        """Whether the process has had no batch yet."""
        return self.kind is None

    @property
    def announced_tasks(self) -> int:
        """How many of its worker's tasks must run here, since pytest knows them as the next."""
        return 0 if self.is_fresh else 1

    @property
    def log(self) -> str:
        return self.view.log if self.view else ""

    def enter(self, phase: Phase, now: float, expected_seconds: float = 0.0) -> None:
        self.phase = phase
        self.since = now
        self.expected_seconds = expected_seconds

    def begin_batch(self, batch: list[Task], refused: dict[str, str]) -> None:
        self.batch = batch
        self.refused = refused
        self.task_of = {test: task for task in batch for test in task.tests}
        self.results = {}
        self.decisions = {}
        self.kind = batch[0].process
        self.waits_for_room = False

    def results_of(self, task: Task) -> list[TryResult]:
        return [self.results[test] for test in task.tests if test in self.results]

    def end_batch(self) -> None:
        self.batch = []
        self.tests_run += len(self.results)

    def seconds_left(self, now: float) -> float:
        elapsed = now - self.since
        if self.phase in (Phase.IDLE, Phase.DISMISSED):
            return 0.0
        if elapsed < self.expected_seconds:
            return self.expected_seconds - elapsed
        return elapsed * _OVERDUE


@dataclass(eq=False)
class TrackedWorker:
    """A worker of this engine, with its process and its tasks."""

    info: WorkerInfo
    speed: float = 1.0
    """How many times faster than the estimates its device is."""
    process: Process | None = None
    held: list[Task] = field(default_factory=list)
    """Tasks that it has taken and not begun. Once its process has run a test, the first of them
    was announced as the next item, and so must come next."""
    leaving: bool = False
    """It finishes what it is bound to, and takes nothing more."""
    fault: str | None = None
    """Why it is leaving, if it is to blame."""

    @property
    def name(self) -> str:
        return self.info.name

    def tasks(self) -> list[Task]:
        """The tasks that the worker is running or holding."""
        return [*self.process.batch, *self.held] if self.process else list(self.held)

    def hold_first(self, tasks: list[Task]) -> None:
        self.held = [*tasks, *self.held]

    def leave_as_broken(self, fault: str) -> None:
        self.leaving = True
        self.fault = fault
