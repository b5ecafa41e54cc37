"""The typed events of a run log. Progress, verdicts, JUnit and timings all derive from them.

Times are seconds; a `time` is seconds since the epoch on the writer's machine.

Logs are stored, so field names and class names are file format. An event's tag is its class name in
lower case, unless the class pins another with ``tag=``.
"""

from __future__ import annotations

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from ...durations.settings.runners import Runner
from ...durations.store.contents import Count, KnownSuites, Seconds, Time

FORMAT: Final = "shardctl-run"
VERSION: Final = 2
MAX_SHARDS = 100_000
"""Far above any real run. It bounds the work that a mistyped number or a damaged log can cause."""

Outcome = Literal[
    "passed", "xpassed", "skipped", "xfailed", "failed", "error", "crashed", "timeout"
]
FAILURES: Final = frozenset({"failed", "error", "crashed", "timeout"})
FATAL: Final = frozenset({"crashed", "timeout"})
"""The outcomes that cost a worker its process."""
PASSES: Final = frozenset({"passed", "xpassed"})
NO_VERDICT: Final = frozenset({"skipped", "xfailed"})
"""These show nothing about the code, so they never overrule a failure."""

Lane = Literal["fast", "slow"]
ShardNumber = Annotated[int, Meta(ge=1, le=MAX_SHARDS)]


UNKNOWN_VERSION: Final = "unknown"


class Version(Struct, omit_defaults=True, frozen=True):
    """The code of a checkout before any test has run in it."""

    digest: str
    """Covers the commit and each tracked file that differs from it; without git, all sources."""
    edited: bool = False
    """Some tracked file differs from the commit."""
    workspace: str = ""
    """An id that is unique to the checkout."""
    local_edits: int = 0
    """How many edits this checkout has seen that the digest leaves out, as of untracked files."""


def is_same_version(one: Version | None, other: Version | None) -> bool:
    """Whether two versions are known to be the same code. The bundled suite's version is None."""
    if one is None or other is None:
        return one == other
    if one.digest != other.digest or one.digest == UNKNOWN_VERSION:
        return False
    if one.workspace != other.workspace:  # Each checkout counts its local edits for itself.
        return True
    return one.local_edits == other.local_edits


class JobSignature(Struct, omit_defaults=True, frozen=True):
    """What tells another job of a matrix from a further attempt of the same job."""

    name: str = ""
    """The job's name in the CI system, where that stays the same when a job is retried."""
    ci_round: str = ""
    """The pipeline and its attempt, where the CI system counts attempts."""
    surroundings: str = ""
    """A digest of the checkout's identity, the interpreter and the variables."""
    options: str = ""
    """A digest of the values of the project's own pytest options."""


class RunFlags(Struct, omit_defaults=True, frozen=True):
    """Those of shardctl's own flags that can decide a test's result."""

    timeout: Annotated[float, Meta(ge=0)] | None = None
    retries: Annotated[int, Meta(ge=0)] = 0
    keep: Literal["class", "file"] | None = None
    isolate: Literal["file", "test"] | None = None
    recycle_after: Annotated[int, Meta(ge=0)] | None = None
    collect_all: bool = False
    quarantine: str = ""
    """The quarantine file, relative to the project's folder."""


class _Event(Struct, tag_field="event", tag=str.lower, omit_defaults=True, kw_only=True):
    pass


class Started(_Event, kw_only=True):
    """The first line of every log.

    An attempt (one execution of one shard) has one lead log, where `worker` is None, and one more
    log for each supervised pytest process. Plain pytest writes everything to the lead log.
    """

    format: str
    version: int
    run: str
    writer: str
    """An id that is unique to this log."""
    attempt: str
    """The `writer` of the attempt's lead log."""
    time: Time
    """When the process started."""
    plan: str
    """The plan's fingerprint. It is empty if the attempt ended before it had a plan."""
    checkout: str
    """A fingerprint of the test files and ``conftest.py`` files that pytest has found."""
    version_of_code: Version | None = None
    """None in format 1, where `checkout` includes the commit, and for the bundled suite."""
    job: JobSignature = JobSignature()
    selection: str = ""
    """The paths, ``-k``, ``-m`` and the like, in one canonical string."""
    arguments: list[str] = []
    root: str = ""
    """The project's folder on the writer's machine, for the absolute paths among `arguments`."""
    folder: str = ""
    """Where pytest started, from the project's folder."""
    shard: ShardNumber = 1
    shards: ShardNumber = 1
    runner: Runner | None = None
    """The shard's kind of machine, in a plan that has several."""
    first_of_runner: bool = False
    """The shard imports all files and lists all tests, as shard 1 of any other plan does."""
    suite: str = ""
    lane: Lane | None = None
    other_lane: int = 0
    """How many tests the plan knows in the other lane."""
    untimed: bool = False
    """The lane holds tests for want of timings, and the other lane may run them too."""
    runs_all: bool = False
    """The shard could not read the store that the others plan from, and so runs every test."""
    known_suites: KnownSuites | None = None
    ci_attempt: int = 1
    resumed: bool = False
    """Whether the results of the shard's earlier attempts still count."""
    commit: str | None = None
    profile: str = "cpu"
    host: str = ""
    environment: str = ""
    """The platform and Python version."""
    hash_seed: str | None = None
    seeds: dict[str, str] = {}
    """See `Walk.seeds`. Those of the log that holds a result are the ones that its test had."""
    flags: RunFlags = RunFlags()
    predicted: float = 0.0
    """The plan's time for this shard, on `workers` workers."""
    lower_bound: float = 0.0
    """What no plan for this many shards and workers could beat."""
    workers: Annotated[int, Meta(ge=0, le=MAX_SHARDS)] = 1
    worker: str | None = None
    """The place in the pool that this process fills; a replacement process has the same."""
    device: str | None = None
    kind: str = ""
    """In a fleet, workers of the same kind are taken to collect and skip the same tests."""
    startup: Seconds = 0.0
    """How long this process took until it could import test files."""
    files: list[str] = []
    """The files that a supervised process imported."""

    def has_same_code(self, other: Started) -> bool:
        """Whether the two logs are known to come from the same code."""
        if self.attempt == other.attempt:
            return True
        # A conftest.py may hide test files from a runner that could not import them.
        sees_same_files = self.plan and other.plan and self.runner == other.runner
        if sees_same_files and self.checkout != other.checkout:
            return False
        return is_same_version(self.version_of_code, other.version_of_code)


class Walk(Struct):
    """What a pytest process found in the folders, before it imported any test file."""

    files: list[str]
    roots: list[str]
    grouped: list[str]
    """Files whose text mentions groups."""
    selection: str
    checkout: str
    own_options: str = ""
    """See `JobSignature.options`."""
    needs_all: str | None = None
    """The option by which pytest has to see the whole suite, if one is given."""
    linking: str | None = None
    """A file in which a test names a test of another file, to run before or after it."""
    whole_files: bool = False
    """xdist's ``--dist`` declares that a file's tests belong together."""
    seeds: dict[str, str] = {}
    """What plugins such as pytest-randomly have drawn, by the pytest option that sets it."""


class Walked(_Event, kw_only=True):
    """What pytest has found in the folders."""

    files: dict[str, int]
    """Test files, each with the shard that owns it. Only the first shard lists all of them."""
    share: list[str] = []
    """The files that this shard must import."""
    roots: list[str] = []
    """The folders that were searched in full; "" is the root."""


class Environment(Struct, omit_defaults=True, frozen=True):
    """What a process must be started with. It then runs only the tests that need just this."""

    rules: tuple[int, ...] = ()
    """The numbers of the rules whose ``env`` it has. The values may be secret."""
    ranks: int = 0


PLAIN: Final = Environment()


class Needs(Struct, omit_defaults=True, frozen=True):
    """What rules, ``xdist_group`` and the ``shardctl`` marker declare about a test."""

    group: str | None = None
    gpus: int = 0
    gpu_memory: int = 0
    exclusive: bool = False
    seconds: Seconds | None = None
    memory: int = 0
    timeout: Seconds | None = None
    """None leaves it to the run, as for `retries` and `isolate`. 0 is no limit."""
    retries: int | None = None
    isolate: Literal["none", "file", "test"] | None = None
    lock: tuple[str, ...] = ()
    ranks: int = 0
    env: tuple[int, ...] = ()
    """See `Environment.rules`."""

    @property
    def environment(self) -> Environment:
        if self.env or self.ranks:
            return Environment(self.env, self.ranks)
        return PLAIN


class Marks(Struct):
    """The cases of a function that has all its parameters from ``parametrize`` marks."""

    count: int
    names: list[str]
    """The names of the classes, functions, enum members and dtypes among its parameters' values."""


class Parametrized(Struct):
    """What a shard needs to find out whether a file's text fixes a function's cases."""

    path: str
    functions: dict[str, Marks]


class Collected(_Event, kw_only=True):
    """One process imported one file. The four lists of tests are disjoint.

    Only the first shard logs the tests that are not its own, or a large file would fill every log.
    """

    file: str
    time: Time = 0.0
    seconds: Seconds = 0.0
    tests: list[str] = []
    """Selected, and this shard's to run."""
    elsewhere: list[str] = []
    """Selected, and another shard's to run."""
    other_lane: list[str] = []
    deselected: list[str] = []
    unlisted: Count | None = None
    """If those three lists were left out, how many tests `elsewhere` had."""
    cut: list[str] = []
    """The functions that have cases both in `tests` and among the `unlisted`."""
    apart: bool = False
    """The process imported only some of the suite's files."""
    special: bool = False
    """The process had variables or ranks that rules or markers ask for. No other checks it."""
    signature: str = ""
    """A digest of all selected tests: ids, parameters, fixtures, and skips decided on import."""
    partial: bool = False
    """Only tests named on the command line were looked for."""
    needs: dict[str, Needs] = {}
    values: dict[str, str] = {}
    """For each parametrized function ``<values>:<pairing>``: a digest of its parameters' values,
    and one of which id has which. An id such as ``case0`` can be the same and mean another."""
    unordered: list[str] = []
    """Functions parametrized over a set, whose ids may differ in meaning between processes."""
    parametrized: Parametrized | None = None
    """For dividing the file among the shards. It is not logged."""
    libraries: list[str] = []
    """The `Shared` keys of the heavy libraries that the file needs."""
    one_shard: bool = False
    """A plugin judges the file as a whole, so no plan may cut it."""
    excused: list[str] = []
    """The selected tests that a marker is certain to skip or expects to fail. Only the first shard
    of each runner of a mixed plan logs them."""


class Uncollected(_Event, kw_only=True):
    """A file, class or folder that was skipped as a whole, or could not be collected."""

    name: str
    outcome: Literal["skipped", "error"]
    message: str = ""
    detail: str = ""


class Shared(_Event, kw_only=True):
    """Time spent on something that tests share: a wide fixture, or a heavy library's import."""

    key: str
    time: Time
    seconds: Seconds
    teardown: bool = False


class FixtureUse(Struct, array_like=True):
    """How often a fixture was set up, and what that cost."""

    setups: Count
    seconds: Seconds
    """The time of all set-ups and teardowns, less the other fixtures that those have called."""


class PerTestFixtures(_Event, kw_only=True):
    """The most expensive fixtures that one process has set up anew for each test.

    This time is part of the tests' own, so it is only for reports.
    """

    fixtures: dict[str, dict[str, FixtureUse]]
    """By ``where::name``, and then by the file of the tests."""


class Began(_Event, kw_only=True):
    """A test has started. If no result follows, its process died in it."""

    test: str
    time: Time


class TryResult(_Event, tag="result", kw_only=True):
    """One try of one test. The last try counts."""

    test: str
    outcome: Outcome
    time: Time = 0.0
    """When the try began."""
    seconds: Seconds = 0.0
    """The test's own time, without shared fixtures."""
    compile_seconds: Seconds = 0.0
    """The part of `seconds` that ``torch.compile`` took, which depends on its caches."""
    shared_seconds: Seconds = 0.0
    """The set-up and teardown of shared fixtures that happened to fall to it."""
    predicted: float | None = None
    retry: int = 0
    """0 for the first try, 1 for the first retry."""
    uses: list[str] = []
    """The `Shared` keys of what the test has used."""
    message: str = ""
    detail: str = ""
    """The traceback and captured output of a failure, as pytest shows them."""
    gpu_memory: Count = 0
    memory: Count = 0
    """The most that its worker's processes held of the host's memory, their children included."""
    properties: list[tuple[str, str]] = []
    """From pytest's ``record_property``."""
    quarantined: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES


class Reached(_Event, kw_only=True):
    """The project's functions that a test has called."""

    test: str
    functions: list[Count] = []
    """Each function as an index into all `new_functions` of this log so far."""
    new_functions: list[tuple[str, str]] = []
    """The file and the name of each function that this log has not listed before."""
    is_partial: bool = False


class Voided(_Event, kw_only=True):
    """This log's results for these tests are withdrawn: they say nothing about the tests."""

    tests: list[str]
    reason: str


class Problem(_Event, kw_only=True):
    """Something outside any test that keeps the run from being green."""

    message: str
    detail: str = ""
    failure: bool = True
    """Whether the run has failed by it, or is only incomplete."""


class FileCoverage(Struct, omit_defaults=True):
    """What one shard has not run of one source file."""

    total: Count
    """How many statements and branches the file has."""
    missed_lines: bytes = b""
    """Bit N, from the lowest of the first byte, is set if line N has a statement that never ran."""
    missed_branches: list[tuple[int, int]] = []


class Covered(_Event, kw_only=True):
    """A shard's coverage, for a gate that only all shards together can meet."""

    fail_under: float
    precision: Annotated[int, Meta(ge=0, le=100)] = 0
    files: dict[str, FileCoverage] = {}


class Alive(_Event, kw_only=True):
    """The attempt was still going on, though its logs had been silent for a while."""

    time: Time


class Finished(_Event, kw_only=True):
    """The last line of a lead log, and of a worker's log unless its process died."""

    time: Time
    interrupted: bool = False
    awaits_exit: bool = False
    """Nobody watches this process. It adds a further `Finished` if it exits in good order."""
    reference_seconds: Seconds = 0.0
    """What this machine then took for a fixed piece of work. 0 if that was not measured."""


Event = (
    Started
    | Walked
    | Collected
    | Uncollected
    | Shared
    | PerTestFixtures
    | Began
    | TryResult
    | Reached
    | Voided
    | Problem
    | Covered
    | Alive
    | Finished
)


def is_failure(event: object) -> bool:
    """Whether an event is a failed test or a file that could not be collected."""
    if isinstance(event, Uncollected):
        return event.outcome == "error"
    return isinstance(event, TryResult) and event.failed
