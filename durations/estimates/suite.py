"""A suite with an estimate for everything in it: the planner's input."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..ids import file_of, scopes_of
from ..operators.following import pair_renamed
from ..store.contents import Selection, Timing
from ..store.matching import match_files, match_tests, with_current_path
from .guesses import DEFAULT_SECONDS, Relatives, typical
from .history import History

_TESTS_IN_UNSEEN_FILE = 10
"""Only used where no file has timings, and then all files weigh the same."""
_ASSUMED_IMPORT = 0.25
"""See `EstimatedSuite.assumed_import`."""
_RECENT_SAMPLES = 3
"""As many as `Timing.estimate` uses."""
_JITTER = 0.005
"""Samples that differ by less time pytest, not the test. Most do, and leaving them out is quick."""


@dataclass
class EstimatedSuite:
    """The tests of a suite, what each takes, and what they share."""

    seconds: dict[str, float]
    """Each test's own time."""
    files: dict[str, float] = field(default_factory=dict)
    """Files of which no test is known, with a guess at what they hold."""
    guessed: set[str] = field(default_factory=set)
    """The tests that have no samples of their own on this profile."""
    deviations: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """For a test whose time varies: its last three samples less its estimate, the latest first."""
    costs: dict[str, float] = field(default_factory=dict)
    """Imports and fixtures: what a worker loads once, however many of its tests need it."""
    uses: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The keys of `costs` that a file or a test needs."""
    groups: dict[str, str] = field(default_factory=dict)
    """The group of each test that must run on one worker with others."""
    whole: set[str] = field(default_factory=set)
    """Functions and files that must not be cut."""
    from_totals: set[str] = field(default_factory=set)
    """The guessed tests that have a share of their class's or file's time."""
    entangled: list[str] = field(default_factory=list)
    """See `StoreContents.entangled`."""
    gpu_memory: dict[str, int] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    assumed_import: float = 0.0
    """Where no import was ever measured, what one is taken to cost when a file might be cut."""
    startup: float = 0.0
    profile: str = "cpu"

    def costs_of(self, test: str) -> tuple[str, ...]:
        return self.uses.get(file_of(test), ()) + self.uses.get(test, ())

    def all_imports(self) -> tuple[str, ...]:
        """The keys of `costs` that a process loads if it imports every file."""
        if not self.uses:
            return ()
        keys: set[str] = set()
        for file in {*self.files, *map(file_of, self.seconds)}:
            keys.update(self.uses.get(file, ()))
        return tuple(sorted(keys))

    def part(self, tests: Iterable[str], files: Iterable[str]) -> EstimatedSuite:
        """These tests alone, with those of `files` that none of them is in."""
        seconds = {test: self.seconds[test] for test in tests}
        files_without_tests = set(files).difference(map(file_of, seconds))
        return replace(
            self,
            seconds=seconds,
            files={file: self.files.get(file, 0.0) for file in files_without_tests},
            guessed=self.guessed & seconds.keys(),
            groups={test: group for test, group in self.groups.items() if test in seconds},
        )


def suite_of_tests(
    history: History,
    tests: Collection[str],
    *,
    files: Collection[str] = (),
    selection: str | None = None,
    hints: Mapping[str, float] | None = None,
    deselected: Collection[str] = (),
) -> EstimatedSuite:
    """Estimate tests that are known to exist. `files` may add files that hold none.

    The `deselected` tests are no part of the suite, but have their share of a class's total.
    """
    recorded_names = match_tests(history.seconds, tests)
    if history.names.renames and len(recorded_names) < len(tests):
        gone = history.seconds.keys() - recorded_names.values()
        new = set(tests) - recorded_names.keys()
        for old, test in pair_renamed(gone, new, history.names).items():
            recorded_names[test] = old
        # Back into the order of `tests`.
        recorded_names = {test: recorded_names[test] for test in tests if test in recorded_names}
    suite = EstimatedSuite({test: history.seconds[name] for test, name in recorded_names.items()})
    if len(recorded_names) < len(tests):
        _guess_tests(suite, history, tests, set(recorded_names.values()), hints or {}, deselected)
        suite.seconds = {test: suite.seconds[test] for test in tests}
    suite.files = dict.fromkeys(set(files).difference(map(file_of, tests)), 0.0)
    last_run = history.profile.selections.get(selection or "")
    _add_details(suite, history, recorded_names, last_run)
    if files and not history.profile.files:
        suite.assumed_import = _ASSUMED_IMPORT
    return suite


def suite_of_files(
    history: History, files: Collection[str], selection: str | None = None
) -> EstimatedSuite:
    """Estimate test files, without importing them, by the tests that they held before."""
    recorded = {**history.borrowed, **history.seconds}
    last_run = history.profile.selections.get(selection or "")
    paths = match_files(map(file_of, recorded), files)
    recorded_names = {}
    for name in recorded:
        file = paths.get(file_of(name))
        if file is None:
            continue
        test = with_current_path(name, paths)
        if last_run is not None and file in last_run.files:
            expected = last_run.selects(test)
        else:  # Another profile's ids may not exist on this hardware.
            expected = name in history.seconds or not history.seconds
        if expected:
            recorded_names[test] = name
    suite = EstimatedSuite({test: recorded[name] for test, name in recorded_names.items()})
    suite.guessed = {test for test, name in recorded_names.items() if name not in history.seconds}
    suite.files = _guess_files(suite.seconds, files, last_run)
    _add_details(suite, history, recorded_names, last_run)
    if not history.profile.files:
        suite.assumed_import = _ASSUMED_IMPORT
    return suite


def suite_of_history(history: History, selection: str | None = None) -> EstimatedSuite:
    """The tests that the history names, without looking at any checkout."""
    last_run = history.profile.selections.get(selection or "")
    if last_run is not None:
        return suite_of_files(history, last_run.files, selection)
    suite = EstimatedSuite(history.seconds or history.borrowed)
    if not history.seconds:
        suite.guessed = set(suite.seconds)
    _add_details(suite, history, {name: name for name in history.profile.tests}, None)
    return suite


def _guess_files(
    seconds: Mapping[str, float], files: Collection[str], last_run: Selection | None
) -> dict[str, float]:
    """Estimate those of `files` that hold none of the tests in `seconds`."""
    totals: dict[str, float] = defaultdict(float)
    for test, test_seconds in seconds.items():
        totals[file_of(test)] += test_seconds
    usual = typical(totals.values()) if totals else DEFAULT_SECONDS * _TESTS_IN_UNSEEN_FILE
    guesses = {}
    for file in files:
        if file not in totals:
            is_known_empty = last_run is not None and file in last_run.files
            guesses[file] = 0.0 if is_known_empty else usual
    return guesses


def _guess_tests(
    suite: EstimatedSuite,
    history: History,
    tests: Collection[str],
    matched: set[str],
    hints: Mapping[str, float],
    deselected: Collection[str],
) -> None:
    """Estimate the tests that `suite` lacks: by another profile, else a total, else relatives.

    `matched` is the recorded names that stand for the tests which it has.
    """
    unknown = [test for test in tests if test not in suite.seconds]
    suite.guessed = set(unknown)
    paths = match_files(map(file_of, history.seconds), map(file_of, tests))
    unmatched = {}
    for name, seconds in sorted(history.seconds.items()):
        if name not in matched:
            unmatched[with_current_path(name, paths)] = seconds
    for test, name in match_tests(history.borrowed, unknown).items():
        suite.seconds[test] = history.borrowed[name]
    unknown = [test for test in unknown if test not in suite.seconds]
    _share_totals(suite, unmatched, unknown, deselected)
    relatives = Relatives({**history.borrowed, **unmatched, **suite.seconds}, len(tests))
    for test in unknown:
        if test not in suite.seconds:
            suite.seconds[test] = relatives.guess(test, hints.get(test))


def _share_totals(
    suite: EstimatedSuite,
    unmatched: dict[str, float],
    unknown: list[str],
    deselected: Collection[str],
) -> None:
    """Divide what a class's or file's total leaves over among the unknown tests in it.

    The totals are the entries of `unmatched` that name a class or a file. Those used are removed.
    """
    known = suite.seconds | {test: unmatched[test] for test in deselected if test in unmatched}
    unknown_deselected = [test for test in deselected if test not in unmatched]
    total_of = {}
    for test in (*unknown, *unknown_deselected):
        for scope in scopes_of(test)[1:]:
            if scope in unmatched:
                total_of[test] = scope
                break
    sharers = Counter(total_of.values())
    left_over = {scope: unmatched.pop(scope) for scope in sharers}
    if left_over:
        # A total includes the known tests in it, and the totals of the classes in it.
        for name, seconds in sorted([*known.items(), *left_over.items()]):
            for scope in scopes_of(name):
                if scope and scope in left_over and scope != name:
                    left_over[scope] -= seconds
                    break
    suite.from_totals = total_of.keys() & set(unknown)
    for test in unknown:
        if test in total_of:
            scope = total_of[test]
            suite.seconds[test] = max(left_over[scope], 0.0) / sharers[scope]


def _add_details(
    suite: EstimatedSuite,
    history: History,
    recorded_names: Mapping[str, str],
    last_run: Selection | None,
) -> None:
    """Add all but the tests' own times: fixtures, imports, groups, memory and known skips."""
    profile = history.profile
    suite.profile = history.profile_name
    suite.whole = set(history.whole)
    suite.entangled = history.entangled
    suite.startup = profile.startup.estimate() if profile.startup else 0.0
    suite.costs = {key: timing.estimate() for key, timing in profile.shared.items()}
    for test, name in recorded_names.items():
        timing = profile.tests.get(name)
        if timing is None:
            continue
        if len(timing.seconds) > 1:
            deviations = _deviations(timing)
            if deviations:
                suite.deviations[test] = deviations
        if timing.uses:
            suite.uses[test] = tuple(key for key in timing.uses if key in suite.costs)
        if timing.group is not None:
            suite.groups[test] = timing.group
        if timing.gpu_memory:
            suite.gpu_memory[test] = timing.gpu_memory
        if timing.memory:
            suite.memory[test] = timing.memory
    if profile.files:
        _add_imports(suite, history)
    if last_run is not None:
        _discount_skipped(suite, last_run)


def _discount_skipped(suite: EstimatedSuite, last_run: Selection) -> None:
    """A test that the last complete run has skipped is expected to cost nothing."""
    for file, entry in last_run.files.items():
        for name in entry.skipped:
            test = f"{file}::{name}"
            if test in suite.seconds:
                suite.seconds[test] = 0.0
                suite.uses.pop(test, None)
                suite.deviations.pop(test, None)


def _deviations(timing: Timing) -> tuple[float, ...]:
    recent = timing.usual()[-_RECENT_SAMPLES:]
    if max(recent) - min(recent) < _JITTER:
        return ()
    estimate = timing.estimate()
    missing = [0.0] * (_RECENT_SAMPLES - len(recent))
    return (*(sample - estimate for sample in reversed(recent)), *missing)


def _add_imports(suite: EstimatedSuite, history: History) -> None:
    recorded = history.profile.files
    files = {*map(file_of, suite.seconds), *suite.files}
    timings = {new: recorded[old] for old, new in match_files(recorded, files).items()}
    usual = typical([timing.estimate() for timing in recorded.values()])
    for file in files:
        timing = timings.get(file)
        import_key = f"import:{file}"
        if timing is None:
            suite.costs[import_key] = usual
            suite.uses[file] = (import_key,)
        else:
            libraries = [key for key in timing.uses if key in suite.costs]
            suite.costs[import_key] = timing.estimate()
            suite.uses[file] = (import_key, *libraries)
