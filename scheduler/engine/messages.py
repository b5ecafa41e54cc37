"""The events that the engine takes, and the orders that it gives."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from ..results.events import PLAIN, Environment, Problem, TryResult, Uncollected
from .gpu_sharing import Device
from .policy import Label, Shortage
from .process_view import ProcessView
from .workers import WorkerInfo

# Events


@dataclass(frozen=True)
class Offered:
    """A worker is at the run's disposal."""

    info: WorkerInfo
    speed: float = 1.0


@dataclass(frozen=True)
class Recalled:
    """A worker is wanted for another run."""

    worker: str


@dataclass(frozen=True)
class Joined:
    """A worker's process has collected its tests."""

    worker: str
    view: ProcessView
    memory: int = 0
    """What it holds of the host's memory now."""


@dataclass(frozen=True)
class Undiscovered:
    """Files whose tests are not known yet, since only a process of this kind may import them."""

    environment: Environment
    files: list[str]


@dataclass(frozen=True)
class FailureSeen:
    """The running test has a failure of its own. Its process waits for a `Relabel`."""

    worker: str
    test: str
    shortage: Shortage | None = None
    may_stop_run: bool = False


@dataclass(frozen=True)
class Reported:
    """A test has ended, or a file could not be collected or was skipped."""

    worker: str
    result: TryResult | Uncollected
    plugin_retries: bool = False
    """The test crashed, and a plugin such as pytest-rerunfailures asks for another try."""
    was_killed: bool = False
    """Its process is gone, and so could not send `FailureSeen`."""
    shortage: Shortage | None = None


@dataclass(frozen=True)
class BatchDone:
    """A process has come to the end of a `RunTasks` order, or of that order's budget."""

    worker: str
    unstarted: Collection[str] = ()
    ends_process: bool = False
    """The process takes no more, and `Ended` follows."""


@dataclass(frozen=True)
class Ended:
    """A worker's process is gone. The test that it died in has been `Reported`."""

    worker: str
    unstarted: Collection[str] = ()
    problem: Problem | None = None
    """What went wrong, as far as no test or file has taken the blame."""
    died: bool = False
    halted: bool = False
    """pytest was told to stop, as by ``pytest.exit``. That holds for the whole run."""


@dataclass(frozen=True)
class Stopped:
    """The run is stopped from outside."""

    reason: str


@dataclass(frozen=True)
class Tick:
    """Time has passed, or the queue has changed."""


_OfWorkers = Offered | Recalled | Joined | FailureSeen | Reported | BatchDone | Ended
Event = _OfWorkers | Undiscovered | Stopped | Tick

# Orders


@dataclass(frozen=True)
class StartProcess:
    """Start a pytest process for a worker. `Joined` or `Ended` follows."""

    worker: str
    devices: list[Device] = field(default_factory=list)
    files: list[str] | None = None
    """None for all of the run's files."""
    environment: Environment = PLAIN


@dataclass(frozen=True)
class RunTasks:
    """Run a batch of tasks, each a list of tests. `BatchDone` or `Ended` follows."""

    worker: str
    tasks: list[list[str]]
    following: str | None
    """The test that the process will be told to run next. With None, it ends after these."""
    budget: float | None = None
    """Once the tests have taken this many seconds, begin no further task."""
    refusals: dict[str, str] = field(default_factory=dict)
    """Tests that must fail in set-up, unless they are skipped anyway, and why."""
    unreported: list[str] = field(default_factory=list)
    """Tests whose reports no plugin is to see."""
    to_trace: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class EndIdleProcess:
    """End a process that is starting or idle."""

    worker: str


@dataclass(frozen=True)
class Relabel:
    """The answer to `FailureSeen`. Without a label, plugins see the failure as it is."""

    worker: str
    label: Label | None
    ends_process: bool = False


@dataclass(frozen=True)
class Record:
    """Write an event to the run's logs."""

    worker: str
    event: TryResult | Uncollected | Problem
    label: Label | None = None


@dataclass(frozen=True)
class Withdraw:
    """Note in a log that its result for a test no longer counts."""

    log: str
    test: str
    reason: str


@dataclass(frozen=True)
class Retire:
    """A worker has left the run, and has no process."""

    worker: str
    fault: str | None = None


@dataclass(frozen=True)
class Notify:
    """Something that the user should hear while the run goes on."""

    message: str


@dataclass(frozen=True)
class StopAll:
    """End every process, and start no further test."""

    reason: str


Order = (
    StartProcess
    | RunTasks
    | EndIdleProcess
    | Relabel
    | Record
    | Withdraw
    | Retire
    | Notify
    | StopAll
)
