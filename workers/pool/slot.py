"""One place in a pool: the process that fills it, what that has imported, and its log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...durations.ids import function_of
from ...scheduler.engine.dispatch import Task
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.engine.health import DEATHS_OUTSIDE_TESTS, FATAL
from ...scheduler.results.events import Collected, Event, Result, Shared
from ...scheduler.results.progress import WorkerState
from ...scheduler.results.runlog import LogWriter
from ...scheduler.results.views import View
from ..clock import now
from ..runs.journal import Journal
from .worker import Worker, hash_seed

_FUNCTIONS_CRASHED = 10
_TESTS_CRASHED = 50


@dataclass(eq=False)
class Process:
    worker: Worker
    devices: Sequence[Device]
    startup: float = 0.0
    views: dict[str, View] = field(default_factory=dict)
    asked: list[str] | None = None
    """The files that it is importing."""
    collections: list[Collected] = field(default_factory=list)
    libraries: dict[str, float] = field(default_factory=dict)
    """What the heavy ones took to import."""
    kind: object = None
    """The `Task.process` of what it has run."""
    tests_run: int = 0
    stopping: bool = False
    log: LogWriter | None = None
    unlogged: list[Event] = field(default_factory=list)


@dataclass(eq=False)
class Slot:
    name: str
    device: Device | None
    profile: str
    process: Process | None = None
    planned: list[str] = field(default_factory=list)
    """Files that it is to import for the pool, and has not yet reported on."""
    batch: list[Task] = field(default_factory=list)
    running: bool = False
    """Whether the process has been handed the batch."""
    results: dict[str, Result] = field(default_factory=dict)
    done: int = 0
    spent: bool = False
    """The process must not run another test."""
    retired: bool = False
    deaths: list[str | None] = field(default_factory=list)
    """The function that each of its last processes died in, since a test last ended normally."""

    def write(self, journal: Journal, *events: Event) -> None:
        """Log for the current process. Until the plan is settled there is nowhere to write."""
        process = self.process
        assert process is not None
        process.unlogged += events
        for event in events:
            if isinstance(event, Shared) and event.key.startswith("library:"):
                process.libraries[event.key] = event.seconds
        if not (journal.is_open and process.unlogged):
            return
        process.log = process.log or journal.open_worker(
            worker=self.name,
            time=process.worker.since,
            profile=self.profile,
            device=",".join(device.entry for device in process.devices) or None,
            startup=round(process.startup, 4),
            hash_seed=hash_seed(),
        )
        for event in process.unlogged:
            process.log.write(event)
        process.unlogged.clear()

    def add_result(self, result: Result) -> None:
        self.results[result.test] = result
        self.done += 1
        if result.outcome in FATAL:
            self.deaths.append(function_of(result.test))
        else:
            self.deaths.clear()

    def dismiss(self) -> None:
        """Have the idle process end, if there is one."""
        if self.process is not None:
            self.process.stopping = True
            self.process.worker.stop()

    def keeps_dying(self) -> bool:
        return (
            self.deaths.count(None) >= DEATHS_OUTSIDE_TESTS
            or len(set(self.deaths)) >= _FUNCTIONS_CRASHED
            or len(self.deaths) >= _TESTS_CRASHED
        )

    def state(self) -> WorkerState:
        process = self.process
        device = f"GPU {self.device.entry[:12]}" if self.device else None
        if process is None:
            doing = "given up" if self.retired else "done"
            return WorkerState(self.name, device, doing, 0.0, self.done)
        worker = process.worker
        doing = "waiting for the GPU" if self.batch and self.device else "idle"
        if not worker.idle:
            doing = "importing" if process.asked else "stopping" if process.stopping else "starting"
        if self.running:
            doing = worker.running or self.batch[0].tests[0]
        return WorkerState(self.name, device, doing, now() - worker.active_since, self.done)
