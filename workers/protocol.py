"""What a pytest process and whoever supervises it say to each other, as JSON."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..scheduler.results.events import PLAIN, Environment, Event, Problem, Walk

Part = Literal["all", "files", "tests"]
"""How much of the suite a session runs: all of it, some of its files, or only some tests."""


class ProcessSettings(Struct, omit_defaults=True):
    """How a process that shardctl starts is to differ from plain pytest."""

    cwd_first: bool = False
    """Let the current folder go before installed packages, as ``python -m pytest`` does."""
    adopt_xdist: bool = False
    """Leave at once if pytest's own options ask for several xdist workers."""
    reports: str | None = None
    """The file that passes pytest's reports on to the next process of this run."""
    continues: int = 0
    """How many processes of this run came before it. It must not start their files afresh."""
    resumes: bool = False
    """The process adds to an earlier attempt's coverage."""
    shows_replay: bool = False
    """Print the progress of the earlier reports too, since nobody has seen it."""
    coverage: str | None = None
    """A file with the coverage of a fleet's machines, which stands for an earlier process's."""
    writes_reports: bool = True
    """False for a process that is no run, such as one that only collects."""
    leaves_gates_to_merge: bool = False
    """The process runs a part of the suite, so ``shardctl merge`` checks the coverage."""
    explains: bool = False
    """The process reports which settings apply to each test, and where they come from."""
    template_link: int | None = None
    """If set, the process leaves a template after collection, which listens on this descriptor."""
    further_rank: str | None = None
    """If set, the process is a rank beyond 0, and this folder is its own."""
    controller: str | None = None
    """If set, the process is xdist's controller, and this file holds its job."""


class LateStart(Struct):
    """Gives a process that was started early what other processes get on their command line."""

    settings: ProcessSettings
    arguments: list[bytes]
    variables: dict[str, bytes]
    prints_to_stderr: bool


class _Message(Struct, tag_field="event", omit_defaults=True):
    pass


# To a process, in the order in which they come.


class FilePreset(_Message):
    """The answer to `WalkStarting`: the files to import as the walk meets them."""

    files: list[str] | None = None
    """None for all."""
    left_out: list[str] = []
    """Files that are not to be imported, even if `files` has them."""
    environment: Environment = PLAIN
    """What the process was started with."""

    def __contains__(self, file: object) -> bool:
        return (self.files is None or file in self.files) and file not in self.left_out


class WalkFirst(_Message):
    """An answer to `WalkStarting`: the files depend on the walk, so `ImportFiles` names them."""

    environment: Environment | None = None
    """None for a process that runs no test, and is to see those of every environment."""


class ImportFiles(_Message):
    """The answer to `WalkDone`: the files that the process is to import."""

    files: list[str]


class OwnTests(_Message):
    """The answer to `CollectionDone`: which tests the process leaves out, and who schedules."""

    others: list[str] = []
    """The tests that the process has collected and is not to run."""
    part: Part = "all"
    xdist_schedules: bool = False


class RunTests(_Message):
    """Run these tasks. The fields are those of the engine's `RunTasks` order."""

    tasks: list[list[str]]
    following: str | None = None
    budget: float | None = None
    refusals: dict[str, str] = {}
    unreported: list[str] = []
    to_trace: dict[str, float] = {}

    @property
    def tests(self) -> list[str]:
        """The tests of all its tasks, in order."""
        return [test for task in self.tasks for test in task]


class Answer(_Message):
    """The answer to `Failing` or to `Finishing`."""

    label: Literal["rerun", "quarantined"] | None = None
    """For `Failing`: why the failure does not stand, or None if it does."""
    more_follows: bool = False
    """For `Finishing`: another process of this run comes after this one."""
    ends_process: bool = False
    """For `Failing`: the failing test is to be the process's last."""


RankOutcome = Literal["passed", "xfailed", "xpassed strictly", "failed"]


class AllRanks(_Message):
    """The answer to `RankStep`, once every rank has come as far."""

    outcome: RankOutcome = "passed"
    message: str = ""
    detail: str = ""
    """The failures of the ranks beyond 0."""
    is_last: bool = False
    """The ranks run no further test."""


class Stop(_Message):
    """Run no further test. An xdist worker may get this at any time."""


# From a process.


class WalkStarting(_Message):
    """The walk of the folders is about to begin."""


class WalkDone(_Message):
    """The walk is done. Without a `FilePreset`, nothing is imported until `ImportFiles`."""

    walk: Walk
    maxfail: int = 0
    dist: Literal["file", "scope"] | None = None
    """What xdist's ``--dist`` holds on one worker."""
    measures_coverage: bool = False
    import_seconds: float = 0.0
    """How much of its time so far has gone into the files of a `FilePreset`."""


class Importing(_Message):
    """The process begins to import a file or, with None, has imported all."""

    file: str | None


class AppliedSetting(Struct):
    """One setting of a test."""

    key: str
    value: Any
    origin: str


class CollectionDone(_Message):
    """Collection is over, and a `Collected` has been sent for each file."""

    order: list[str]
    ordered: bool = False
    """A plugin, a hook or an option has put the tests in this order."""
    tiers: dict[str, int] = {}
    """By test. See `ProcessView.tiers`."""
    special_files: dict[str, Environment] = {}
    """The files that the process has left out, each with the environment that it needs."""
    warnings: list[str] = []
    applied: dict[str, list[AppliedSetting]] = {}
    """Each test's settings, if `ProcessSettings.explains` asks for them."""


class Failing(_Message):
    """A test has failed. The process waits for an `Answer` before its plugins hear of that."""

    test: str
    out_of_memory: bool = False
    may_stop_run: bool = False
    """pytest has ``-x`` or ``--maxfail``."""


class TearingDown(_Message):
    """The teardown of a shared fixture has begun or, with None, is over."""

    fixture: str | None


class RankStep(_Message):
    """A rank has run its test, or has torn it down too, and waits for the others."""

    is_torn_down: bool
    outcome: RankOutcome
    message: str = ""
    detail: str = ""


class Locking(_Message):
    """The next test waits for a lock, which no timeout limits."""


class Debugging(_Message):
    """The running test has opened a debugger's prompt."""


class Idle(_Message):
    """The last `RunTests` is carried out, or has used up its budget."""


class Finishing(_Message):
    """A lone worker has run its tests, and is about to write its reports."""


class SessionDone(_Message):
    """pytest has returned. Only Python's own exit is left."""

    status: int = 0
    problem: Problem | None = None
    """Why the status is not 0, if no test's result says so."""
    halted: bool = False
    """pytest was told to stop, which holds for the whole run."""
    left_reports: bool = False
    """The process has left its summary and its plugins' gates to the process that follows."""
    needs_new_process: bool = False
    """The process has ended early for a dead CUDA context, a failed rank or a retry."""
    refusal: str = ""
    """The usage error that ended the process. The supervisor shows it, not pytest."""
    wants_workers: int = 0
    """How many workers pytest's own ``-n`` asks for. See `ProcessSettings.adopt_xdist`."""


Command = FilePreset | WalkFirst | ImportFiles | OwnTests | RunTests | Answer | AllRanks | Stop
_BeforeTests = WalkStarting | WalkDone | Importing | CollectionDone
_InTests = Locking | Failing | RankStep | TearingDown | Debugging
Reply = Event | _BeforeTests | _InTests | Idle | Finishing | SessionDone

encode = msgspec.json.Encoder().encode
decode_command = msgspec.json.Decoder(Command).decode
decode_reply = msgspec.json.Decoder(Reply).decode
