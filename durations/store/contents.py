"""What the durations store holds. `backends` reads and writes it."""

from __future__ import annotations

from bisect import bisect_right
from typing import Annotated, Final

from msgspec import Meta, Struct

from ..units import MAX_SECONDS

FORMAT: Final = "shardctl-durations"
VERSION: Final = 1

# These three keep the store from growing with the number of runs.
MAX_SAMPLES = 10
MAX_RUNS = 200
MAX_SELECTIONS = 12

MAX_COUNT = 2**62
"""It leaves room to count on within a 64-bit integer."""

PASSED: Final = "p"
FLAKY: Final = "k"
FAILED: Final = "f"
SKIPPED: Final = "s"
_PASSES = (PASSED, FLAKY)
_PASSES_KEPT = 3
"""As many as `Timing.estimate` uses."""

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Time = Annotated[float, Meta(ge=0, le=1e11)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]


class Timing(Struct, omit_defaults=True, gc=False):
    """The recent samples of one test, import or fixture, oldest first."""

    seconds: list[Seconds] = []
    runs: list[Count] = []
    """For each sample, the `RunRecord.serial` of the run that gave it."""
    outcomes: str = ""
    """For each sample, one of `PASSED`, `FLAKY`, `FAILED` and `SKIPPED`."""
    uses: tuple[str, ...] = ()
    """Keys of `Profile.shared`: a test's fixtures, or a file's heavy libraries."""
    group: str | None = None
    """Tests of one group run on one worker."""
    gpu_memory: Count = 0
    memory: Count = 0
    """The peak host memory of the worker's processes while the test ran."""
    missed: Count = 0
    """How many complete runs in a row have looked for it in vain."""
    compile_seconds: Seconds = 0.0
    """What ``torch.compile`` took when the test last passed. The sample may count only a part."""

    def __post_init__(self) -> None:
        if not len(self.seconds) == len(self.runs) == len(self.outcomes):
            raise ValueError("seconds, runs and outcomes differ in length")

    def add(self, seconds: float, run: int, outcome: str = PASSED) -> None:
        """Insert a sample in the order of the runs, and drop the oldest beyond `MAX_SAMPLES`."""
        index = bisect_right(self.runs, run)
        if seconds > MAX_SECONDS:  # A sum of two durations can be, and could not be read back.
            seconds = MAX_SECONDS
        self.seconds.insert(index, round(seconds, 6 if seconds < 0.1 else 4))
        self.runs.insert(index, run)
        self.outcomes = self.outcomes[:index] + outcome + self.outcomes[index:]
        self.missed = 0
        while len(self.seconds) > MAX_SAMPLES:
            self._drop_oldest()

    def passes(self) -> list[tuple[int, float]]:
        """The run and the seconds of each pass. A failure or a skip says nothing of speed."""
        samples = zip(self.runs, self.seconds, self.outcomes, strict=True)
        return [(run, seconds) for run, seconds, outcome in samples if outcome in _PASSES]

    def usual(self) -> list[float]:
        """The samples that say how long it takes: the passes, else the failures, else the skips."""
        if not self.outcomes.strip(PASSED):  # All have passed, as for nearly every test.
            return self.seconds
        for kinds in (_PASSES, (FAILED,)):
            pairs = zip(self.seconds, self.outcomes, strict=True)
            found = [seconds for seconds, outcome in pairs if outcome in kinds]
            if found:
                return found
        return self.seconds

    def estimate(self) -> float:
        """The median of the last three: one outlier is ignored, and two in a row are believed."""
        recent = self.usual()[-3:]
        if len(recent) == 3:
            return sorted(recent)[1]
        return recent[-1] if recent else 0.0

    def _drop_oldest(self) -> None:
        # A long streak of failures or skips must not push out the time of a full pass.
        index = 0
        passes = self.outcomes.count(PASSED) + self.outcomes.count(FLAKY)
        if passes <= _PASSES_KEPT:
            index = next(i for i, outcome in enumerate(self.outcomes) if outcome not in _PASSES)
        del self.seconds[index]
        del self.runs[index]
        self.outcomes = self.outcomes[:index] + self.outcomes[index + 1 :]


class FileSelection(Struct, omit_defaults=True):
    """Which of a file's tests a selection runs, by the shorter of two lists of names."""

    only: frozenset[str] | None = None
    without: frozenset[str] = frozenset()
    skipped: frozenset[str] = frozenset()

    def selects(self, name: str) -> bool:
        if self.only is None:
            return name not in self.without
        return name in self.only


class Selection(Struct, omit_defaults=True):
    """What the last complete run of some paths, ``-k`` and ``-m`` ran and skipped."""

    run: Count
    arguments: list[str] = []
    """The arguments that pytest was given, to find the selection without asking pytest."""
    files: dict[str, FileSelection] = {}

    def selects(self, test: str) -> bool:
        file, _, name = test.partition("::")
        return file in self.files and self.files[file].selects(name)


class Profile(Struct, omit_defaults=True):
    """Everything measured on one kind of hardware."""

    startup: Timing | None = None
    """From a worker's start until it is ready to import test files."""
    files: dict[str, Timing] = {}
    """Import time by file."""
    shared: dict[str, Timing] = {}
    """Set-up and teardown by fixture (``scope:where::name``), and import by ``library:name``."""
    selections: dict[str, Selection] = {}
    tests: dict[str, Timing] = {}

    def estimates(self) -> dict[str, float]:
        return {test: timing.estimate() for test, timing in self.tests.items() if timing.seconds}

    def selection_for(self, arguments: list[str]) -> str | None:
        """The key of the latest selection that pytest made from these arguments."""
        matching = [key for key in self.selections if self.selections[key].arguments == arguments]
        return max(matching, key=lambda key: self.selections[key].run, default=None)


class KnownSuites(Struct, frozen=True):
    """`StoreContents.suites` as a job has read them, for a ``merge`` that cannot read the store."""

    store: str
    commit: str | None
    """The job's. A plan that is kept for later commits would not know of their new suites."""
    since: dict[str, Time]


class MachineSpeed(Struct, frozen=True):
    """The seconds that a run's machines took for a fixed piece of work which is shardctl's own."""

    usual: Seconds
    """The median over the shards."""
    slowest: Seconds
    workers: Count
    """The workers on one machine. They slow each other down, which the fixed work does not show."""


class RunRecord(Struct, omit_defaults=True):
    """One merge or import that added samples."""

    serial: Count
    """The run's number in this store. A later run has a higher one."""
    id: str
    time: Time = 0.0
    commit: str | None = None
    source: str | None = None
    """The name of the imported file; None for a run that shardctl measured."""
    writers: dict[str, Count] = {}
    """How many events of each run log (or of each imported file, by digest) are saved."""
    machine: MachineSpeed | None = None
    suite: str = ""


class Unserved(Struct, omit_defaults=True):
    """The tests that one runner of a mixed plan has shown that it cannot answer for."""

    lacks: list[str] = []
    """Tests that another runner would run, and that this one does not collect or is not fit for."""
    skips: list[str] = []
    """Tests that have skipped themselves on this runner, and that a larger one might run."""


class StoreContents(Struct):
    """A whole store: the runs that it has samples of, and those samples by profile."""

    format: str = FORMAT
    version: int = VERSION
    default_profile: str = "cpu"
    horizon: float = 0.0
    """Runs up to this time have left `runs`; their logs can no longer be merged."""
    runs: list[RunRecord] = []
    whole: dict[str, str] = {}
    """Functions and files that a plan must never cut, with the reason."""
    entangled: list[str] = []
    """Files whose tests depend on what else is imported. With any, every shard imports all."""
    suites: dict[str, Time] = {}
    """The suites that a merge expects, each with the time of the first run that had it."""
    unserved: dict[str, dict[str, Unserved]] = {}
    """By selection and then by runner."""
    profiles: dict[str, Profile] = {}

    def profile(self, name: str) -> Profile:
        """The named profile, created if it is new."""
        return self.profiles.setdefault(name, Profile())

    def tests(self) -> set[str]:
        """The tests of all profiles."""
        tests: set[str] = set()
        for profile in self.profiles.values():
            tests.update(profile.tests)
        return tests

    def events_by_writer(self) -> dict[str, int]:
        """How many events of each writer the store already holds."""
        counts: dict[str, int] = {}
        for run in self.runs:
            counts.update(run.writers)
        return counts

    def add_run(
        self,
        run_id: str,
        time: float,
        writers: dict[str, int],
        *,
        commit: str | None = None,
        source: str | None = None,
    ) -> RunRecord:
        """Enter a run at its place in time, so that an old run merged late counts as old."""
        later = [run for run in self.runs if run.time > time and run.source is None]
        if later and source is None:
            serial = later[0].serial
            self._make_room(serial)
        else:
            serial = max((run.serial for run in self.runs), default=0) + 1
        record = RunRecord(serial, run_id, round(time, 3), commit, source, writers)
        self.runs = sorted([*self.runs, record], key=lambda run: run.serial)
        for old in self.runs[:-MAX_RUNS]:
            if old.source is None:
                self.horizon = max(self.horizon, old.time)
        del self.runs[:-MAX_RUNS]
        return record

    def _make_room(self, serial: int) -> None:
        """Free a serial, by moving it and all higher ones up by one wherever they are used."""
        for run in self.runs:
            if run.serial >= serial:
                run.serial += 1
        for profile in self.profiles.values():
            for selection in profile.selections.values():
                if selection.run >= serial:
                    selection.run += 1
            timings = [*profile.tests.values(), *profile.files.values(), *profile.shared.values()]
            if profile.startup is not None:
                timings.append(profile.startup)
            for timing in timings:
                timing.runs = [run + 1 if run >= serial else run for run in timing.runs]
