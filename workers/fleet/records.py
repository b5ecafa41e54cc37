"""What a fleet keeps in Redis about a run, as JSON."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Final, Literal, TypeVar

import msgspec
from msgspec import Struct

from ...durations.errors import ShardctlError
from ...durations.estimates.suite import EstimatedSuite
from ...durations.secrets import Secrets
from ...scheduler.digest import digest
from ...scheduler.engine.catalog import Isolate, Together
from ...scheduler.engine.tasks import Requirements
from ...scheduler.engine.workers import WorkerInfo
from ...scheduler.planning.plan import Keep, ShardPlan
from ...scheduler.results.events import Event, Started, Walk, Walked
from ...scheduler.risks import Risks
from ..bundled import arguments_for

T = TypeVar("T")

PROTOCOL: Final = 6
"""A worker cannot read a spec with another number, and so refuses another version's run."""

Phase = Literal["running", "closing", "done", "gone"]
"""While a run is closing, nothing is left to start and workers are tearing their fixtures down."""

encode = msgspec.json.Encoder().encode


class Unreadable(ShardctlError):
    """Something in Redis is not what this version of shardctl writes."""

    def __init__(self, what: str, error: object) -> None:
        super().__init__(
            f"Redis holds {what} that this shardctl cannot read: {error}",
            hint="use one version of shardctl on every machine",
        )


def decode(data: bytes, kind: type[T], what: str) -> T:
    """`what` names the data in an error, such as "a run"."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Unreadable(what, error) from None


class SubmittedOptions(Struct, omit_defaults=True):
    """What the submitter asked for. It names no absolute path of its project."""

    arguments: list[str] = []
    kernels: bool = False
    op_traces: list[str] = []
    folder: str = "."
    """Where pytest starts, from the project's root."""
    maxfail: int = 0
    """As shardctl's own options give it. pytest's arguments may set it too."""
    retries: int = 0
    timeout: float | None = None
    isolate: Isolate | None = None
    recycle_after: int | None = None
    keep: Keep | None = None
    collect_all: bool = False
    quarantine: str = ""
    profile: str | None = None
    needs_gpu: bool = False
    cwd_first: bool = False
    store: str = ""
    """The store's path from the root. A committed store changes with each run, and is no code."""

    def masked(self) -> SubmittedOptions:
        """The order without the secrets in its arguments."""
        arguments = Secrets.of_process(self.arguments).in_arguments(self.arguments)
        return msgspec.structs.replace(self, arguments=arguments)

    def pytest_arguments(self) -> list[str]:
        traces = [Path(trace) for trace in self.op_traces]
        arguments = arguments_for(self.arguments, kernels=self.kernels, op_traces=traces)
        if self.maxfail:
            return [*arguments, f"--maxfail={self.maxfail}"]
        return arguments


class AttemptSpec(Struct, kw_only=True):
    """One attempt at a run, fixed by whoever created it."""

    protocol: Literal[6] = PROTOCOL
    order: SubmittedOptions
    lead: Started
    """The first line of its lead log."""
    walk: Walk
    walked: Walked
    maxfail: int = 0
    together: Together | None = None
    joined: bool = False
    """CI jobs work on it, and those of another environment belong to another suite."""
    lanes: ShardPlan | None = None
    """For the run of one lane, the plan whose rules say which tests that lane has."""
    measures_coverage: bool = False
    contents: str = ""
    """The submitter's `CodeState.contents`."""
    expected_kinds: list[str] = []
    """The kinds of worker that an earlier attempt expected, if that attempt was cut short."""

    @property
    def code(self) -> str:
        """A digest that is the same for two runs that one checkout can serve."""
        version = self.lead.version_of_code
        return digest(self.lead.commit, version and version.digest)


class Estimates(Struct):
    """The submitter's timings, for the worker that forms the batches, whose store may differ."""

    suite: EstimatedSuite
    done: set[str]
    """The tests that an earlier attempt has settled."""
    risks: Risks | None = None


class StoredView(Struct):
    """What a process has collected, besides the `Collected` events of its entry."""

    worker: str
    order: list[str]
    ordered: bool
    tiers: list[int] = []


class StreamEntry(Struct, omit_defaults=True):
    """Some lines of one log."""

    writer: str
    """The id of the log. The lead log's is that of the attempt."""
    events: list[Event] = []
    view: StoredView | None = None
    member: str = ""
    """Whose reports and coverage these are."""
    coverage: bytes = b""
    reports: bytes = b""
    """pytest's own reports, for the submitter's plugins."""
    handed_back: dict[str, list[str]] = {}
    """For each job, the tests that are now in other batches."""
    offered: list[tuple[str, str, int]] = []
    """Skipped tests that a further kind of worker is to try: the kind, the test and the try."""


def pack_reports(lines: list[str]) -> bytes:
    """Compress pytest's reports, which repeat themselves so much that they shrink to a tenth."""
    if not lines:
        return b""
    text = "".join(f"{line}\n" for line in lines)
    return zlib.compress(text.encode())


def pack(value: object) -> bytes:
    return zlib.compress(encode(value))


def unpack(packed: bytes) -> bytes:
    try:
        return zlib.decompress(packed)
    except zlib.error as error:
        raise Unreadable("a report", error) from None


class QueueStatus(Struct):
    """One of a run's RQ queues."""

    name: str
    requirements: Requirements
    length: int
    head: str
    """The id of its first job."""
    is_orphaned: bool
    """Its jobs have lost their worker."""


class AttemptStatus(Struct):
    """An attempt at one moment."""

    phase: Phase
    code: str = ""
    """`AttemptSpec.code`."""
    ended: float = 0.0
    ending: str = ""
    """Why it was ended early."""
    seconds: float = 0.0
    """The estimate of all its tests, once they are known."""
    refusals: dict[str, str] = {}
    """The workers that will not serve it, and why."""
    views: int = 0
    """How many processes have told what they collected."""
    kinds: dict[str, WorkerInfo] = {}
    """One worker of each kind that has collected."""
    expected_kinds: set[str] = set()
    """The kinds that have accepted the run. It cannot pass before each has collected."""
    is_suspended: bool = False
    """``rq suspend`` is in force."""
    queues: list[QueueStatus] = []
    open_jobs: int = 0
    """The jobs that wait, and those that workers hold."""
    members: int = 0
    entries: int = 0
    """The length of its log."""
    news: int = 0
    """Counts the changes that have brought work."""
    reviewed: int = 0
    """What `news` was when the skipped tests were last looked through."""
    must_stop: bool = False
    """pytest was told to stop on some machine, or ``--maxfail`` is reached."""

    @property
    def waiting(self) -> list[QueueStatus]:
        return [queue for queue in self.queues if queue.length]

    @property
    def queued(self) -> int:
        return sum(queue.length for queue in self.queues)

    @property
    def is_drained(self) -> bool:
        """Until some process has collected, having no job does not mean that all is done."""
        return bool(self.kinds) and not self.open_jobs

    def has_work_for(self, worker: WorkerInfo) -> bool:
        if worker.kind not in self.kinds:  # The run waits for this kind to collect.
            return True
        for queue in self.waiting:
            requirements = queue.requirements
            if requirements.kind not in ("", worker.kind):
                continue
            if worker.has_hardware(requirements):
                return True
            # If no kind has the hardware, any worker takes the batch and reports that.
            if not any(other.has_hardware(requirements) for other in self.kinds.values()):
                return True
        return False
