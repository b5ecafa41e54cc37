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

    def has_hardware(self, terms: Requirements) -> bool:
        large_enough = [not memory or memory >= terms.gpu_memory for memory in self.gpus]
        # Memory alone is a need only on a GPU: such a test may well run on the CPU.
        needed = max(terms.gpus, terms.environment.ranks if self.gpus else 0)
        return sum(large_enough) >= needed and all(large_enough[:1])

    def meets(self, terms: Requirements) -> bool:
        return terms.kind in ("", self.kind) and all(wish(self) for wish in _wishes(terms))


def may_take(name: str, terms: Requirements, workers: Collection[WorkerInfo]) -> bool:
    """Whether a worker is among the best for a task.

    A wish that nobody meets is dropped, so that no task waits for a worker that does not exist.
    """
    best = [worker for worker in workers if terms.kind in ("", worker.kind)]
    for wish in _wishes(terms):
        best = [worker for worker in best if wish(worker)] or best
    return any(worker.name == name for worker in best)


def _wishes(terms: Requirements) -> list[Callable[[WorkerInfo], bool]]:
    """The most important first."""
    avoided = terms.avoid_place
    return [
        lambda worker: worker.has_hardware(terms),
        lambda worker: terms.only in ("", worker.name),
        lambda worker: not worker.is_busy_elsewhere,
        lambda worker: worker.name != terms.avoid,
        lambda worker: avoided is None or worker.place.is_like_but_not(avoided),
    ]


class Phase(Enum):
    STARTING = auto()
    IDLE = auto()
    RUNNING = auto()
    LAST_BATCH = auto()
    DISMISSED = auto()


@dataclass(eq=False)
class Process:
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
    rulings: dict[str, FailureDecision] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """The tests of the batch whose needs cannot be met, and why."""

    @property
    def log(self) -> str:
        return self.view.log if self.view else ""

    def enter(self, phase: Phase, now: float, expected_seconds: float = 0.0) -> None:
        self.phase, self.since, self.expected_seconds = phase, now, expected_seconds

    def begin_batch(self, batch: list[Task], refused: dict[str, str]) -> None:
        self.batch, self.refused = batch, refused
        self.task_of = {test: task for task in batch for test in task.tests}
        self.results, self.rulings = {}, {}
        self.kind, self.waits_for_room = batch[0].process, False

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
    info: WorkerInfo
    speed: float = 1.0
    """How many times faster than the estimates its device is."""
    process: Process | None = None
    hand: list[Task] = field(default_factory=list)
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
        return [*self.process.batch, *self.hand] if self.process else list(self.hand)
