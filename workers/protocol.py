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
    """It adds to an earlier attempt's coverage."""
    shows_replay: bool = False
    """Print the progress of the earlier reports too, since nobody has seen it."""
    coverage: str | None = None
    """A file with the coverage of a fleet's machines, which stands for an earlier process's."""
    writes_reports: bool = True
    """False for a process that is no run, such as one that only collects."""
    leaves_gates_to_merge: bool = False
    explains: bool = False
    """Say what applies to each test, and from where."""
    template_link: int | None = None
    """It is to leave a template after collection, which listens on this descriptor."""
    further_rank: str | None = None
    """It is a rank beyond 0, and this folder is its own."""
    controller: str | None = None
    """It is xdist's controller, and this file holds its job."""


class LateStart(Struct):
    """For a process with a head start, what any other has on its command line."""

    settings: ProcessSettings
    arguments: list[bytes]
    variables: dict[str, bytes]
    prints_to_stderr: bool


class _Message(Struct, tag_field="event", omit_defaults=True):
    pass


# To a process, in the order in which they come.


class Preset(_Message):
    """The answer to `Choosing`: the files to import as the walk meets them."""

    files: list[str] | None = None
    """None for all."""
    left_out: list[str] = []
    environment: Environment = PLAIN
    """What the process was started with."""

    def __contains__(self, file: object) -> bool:
        return (self.files is None or file in self.files) and file not in self.left_out


class WalkFirst(_Message):
    """The other answer to `Choosing`: the files depend on the walk, so `Collect` names them."""

    environment: Environment | None = None
    """None for a process that runs no test, and is to see those of every environment."""


class Collect(_Message):
    files: list[str]


class Keep(_Message):
    """The answer to `Ready`: the tests that are not this process's to run, and how it goes on."""

    others: list[str] = []
    part: Part = "all"
    xdist_schedules: bool = False


class RunTests(_Message):
    """See the engine's `Run` order."""

    tasks: list[list[str]]
    following: str | None = None
    budget: float | None = None
    refusals: dict[str, str] = {}
    unreported: list[str] = []
    to_trace: dict[str, float] = {}


class Answer(_Message):
    """To `Failing` with a label, and to `Finishing` with whether another process follows."""

    label: Literal["rerun", "quarantined"] | None = None
    more_follows: bool = False
    ends_process: bool = False
    """The failing test is to be its last."""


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


class Choosing(_Message):
    """The walk of the folders is about to begin."""


class Hello(_Message):
    """The walk is done. Without a `Preset`, nothing is imported until `Collect`."""

    walk: Walk
    maxfail: int = 0
    dist: Literal["file", "scope"] | None = None
    """What xdist's ``--dist`` holds on one worker."""
    measures_coverage: bool = False
    import_seconds: float = 0.0
    """How much of its time so far has gone into the files of a `Preset`."""


class Importing(_Message):
    file: str | None


class Applied(Struct):
    """One setting of a test."""

    key: str
    value: Any
    origin: str


class Ready(_Message):
    """Collection is over, and a `Collected` has been sent for each file."""

    order: list[str]
    ordered: bool = False
    tiers: dict[str, int] = {}
    """By test. See `ProcessView.tiers`."""
    special_files: dict[str, Environment] = {}
    """Those that it has left to a process with another environment."""
    warnings: list[str] = []
    applied: dict[str, list[Applied]] = {}


class Failing(_Message):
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


class Done(_Message):
    """pytest has returned. Only Python's own exit is left."""

    status: int = 0
    problem: Problem | None = None
    """Why the status is not 0, if no test's result says so."""
    halted: bool = False
    """pytest was told to stop, which holds for the whole run."""
    left_reports: bool = False
    """It has left its summary and its plugins' gates to the process that follows."""
    poisoned: bool = False
    """It has ended early for a dead CUDA context, a failed rank or a retry. Another goes on."""
    refusal: str = ""
    """The usage error that ended it. The supervisor shows that, not pytest."""
    wants_workers: int = 0


Command = Preset | WalkFirst | Collect | Keep | RunTests | Answer | AllRanks | Stop
_BeforeTests = Choosing | Hello | Importing | Ready
_InTests = Locking | Failing | RankStep | TearingDown | Debugging
Reply = Event | _BeforeTests | _InTests | Idle | Finishing | Done

encode = msgspec.json.Encoder().encode
decode_command = msgspec.json.Decoder(Command).decode
decode_reply = msgspec.json.Decoder(Reply).decode
