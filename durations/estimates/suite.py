"""A suite with an estimate for everything in it: the planner's input."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..ids import file_of, scopes_of
from ..operators.following import pair_renamed
from ..store.contents import Selection, Timing
from ..store.matching import match_files, match_tests, move
from .guesses import DEFAULT_SECONDS, Relatives, typical
from .history import History

_TESTS_IN_UNSEEN_FILE = 10
_ASSUMED_IMPORT = 0.25
_RECENT_SAMPLES = 3
_JITTER = 0.005
"""Samples that differ by less time pytest, not the test. Most do, and leaving them out is quick."""


@dataclass
class EstimatedSuite:
    seconds: dict[str, float]
    """Each test's own time."""
    files: dict[str, float] = field(default_factory=dict)
    """Files of which no test is known, with a guess at what they hold."""
    guessed: set[str] = field(default_factory=set)
    deviations: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """For a test whose time varies: its last three samples less its estimate, the latest first."""
    costs: dict[str, float] = field(default_factory=dict)
    """Imports and fixtures: what a worker pays once, however many of its tests need it."""
    uses: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The keys of `costs` that a file or a test needs."""
    groups: dict[str, str] = field(default_factory=dict)
    whole: set[str] = field(default_factory=set)
    """Functions and files that must not be cut."""
    from_totals: set[str] = field(default_factory=set)
    """The guessed tests that have a share of their class's or file's time."""
    entangled: list[str] = field(default_factory=list)
    """See `Store.entangled`."""
    gpu_memory: dict[str, int] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    assumed_import: float = 0.0
    """Where no import was ever measured, what one is taken to cost when a file might be cut."""
    startup: float = 0.0
    profile: str = "cpu"

    def costs_of(self, test: str) -> tuple[str, ...]:
        return self.uses.get(file_of(test), ()) + self.uses.get(test, ())

    def all_imports(self) -> tuple[str, ...]:
        """The keys of `costs` that a process pays which imports every file."""
        files = {*self.files, *map(file_of, self.seconds)} if self.uses else ()
        return tuple(sorted({key for file in files for key in self.uses.get(file, ())}))

    def part(self, tests: Iterable[str], files: Iterable[str]) -> EstimatedSuite:
        """These tests alone, with those of `files` that none of them is in."""
        seconds = {test: self.seconds[test] for test in tests}
        bare = set(files).difference(map(file_of, seconds))
        return replace(
            self,
            seconds=seconds,
            files={file: self.files.get(file, 0.0) for file in bare},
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
    names = match_tests(history.seconds, tests)
    if history.names.renames and len(names) < len(tests):
        gone, new = history.seconds.keys() - names.values(), set(tests) - names.keys()
        names |= {test: old for old, test in pair_renamed(gone, new, history.names).items()}
        names = {test: names[test] for test in tests if test in names}
    suite = EstimatedSuite({test: history.seconds[name] for test, name in names.items()})
    if len(names) < len(tests):
        _guess(suite, history, tests, set(names.values()), hints or {}, deselected)
        suite.seconds = {test: suite.seconds[test] for test in tests}
    suite.files = dict.fromkeys(set(files).difference(map(file_of, tests)), 0.0)
    _add_details(suite, history, names, history.profile.selections.get(selection or ""))
    if files and not history.profile.files:
        suite.assumed_import = _ASSUMED_IMPORT
    return suite


def suite_of_files(
    history: History, files: Collection[str], selection: str | None = None
) -> EstimatedSuite:
    """Estimate test files, without importing them, by the tests that they held before."""
    recorded = {**history.borrowed, **history.seconds}
    chosen = history.profile.selections.get(selection or "")
    paths = match_files(map(file_of, recorded), files)
    names = {}
    for name in recorded:
        if (file := paths.get(file_of(name))) is None:
            continue
        test = move(name, paths)
        if chosen is not None and file in chosen.files:
            expected = chosen.selects(test)
        else:  # Another profile's ids may not exist on this hardware.
            expected = name in history.seconds or not history.seconds
        if expected:
            names[test] = name
    suite = EstimatedSuite({test: recorded[name] for test, name in names.items()})
    suite.guessed = {test for test, name in names.items() if name not in history.seconds}
    totals: dict[str, float] = defaultdict(float)
    for test, seconds in suite.seconds.items():
        totals[file_of(test)] += seconds
    guess = typical(totals.values()) if totals else DEFAULT_SECONDS * _TESTS_IN_UNSEEN_FILE
    suite.files = {
        file: 0.0 if chosen is not None and file in chosen.files else guess
        for file in files
        if file not in totals
    }
    _add_details(suite, history, names, chosen)
    if not history.profile.files:
        suite.assumed_import = _ASSUMED_IMPORT
    return suite


def suite_of_history(history: History, selection: str | None = None) -> EstimatedSuite:
    """The tests that the history names, without looking at any checkout."""
    chosen = history.profile.selections.get(selection or "")
    if chosen is not None:
        return suite_of_files(history, chosen.files, selection)
    suite = EstimatedSuite(history.seconds or history.borrowed)
    if not history.seconds:
        suite.guessed = set(suite.seconds)
    _add_details(suite, history, {name: name for name in history.profile.tests}, None)
    return suite


def _guess(
    suite: EstimatedSuite,
    history: History,
    tests: Collection[str],
    matched: set[str],
    hints: Mapping[str, float],
    deselected: Collection[str],
) -> None:
    unknown = [test for test in tests if test not in suite.seconds]
    suite.guessed = set(unknown)
    paths = match_files(map(file_of, history.seconds), map(file_of, tests))
    spare = {move(n, paths): s for n, s in sorted(history.seconds.items()) if n not in matched}
    for test, name in match_tests(history.borrowed, unknown).items():
        suite.seconds[test] = history.borrowed[name]
    _share_totals(suite, spare, [test for test in unknown if test not in suite.seconds], deselected)
    relatives = Relatives({**history.borrowed, **spare, **suite.seconds}, len(tests))
    for test in unknown:
        if test not in suite.seconds:
            suite.seconds[test] = relatives.guess(test, hints.get(test))


def _share_totals(
    suite: EstimatedSuite, spare: dict[str, float], unknown: list[str], deselected: Collection[str]
) -> None:
    """Divide what a class's or file's total leaves over among the unknown tests in it."""
    known = suite.seconds | {test: spare[test] for test in deselected if test in spare}
    sharers = [*unknown, *(test for test in deselected if test not in spare)]
    holder = {
        test: scope for test in sharers for scope in reversed(scopes_of(test)[1:]) if scope in spare
    }
    counts = Counter(holder.values())
    left = {scope: spare.pop(scope) for scope in counts}
    if left:
        for test, seconds in sorted([*known.items(), *left.items()]):
            if outer := next((s for s in scopes_of(test) if s in left and s != test), None):
                left[outer] -= seconds
    suite.from_totals = holder.keys() & set(unknown)
    for test in filter(holder.__contains__, unknown):
        suite.seconds[test] = max(left[holder[test]], 0.0) / counts[holder[test]]


def _add_details(
    suite: EstimatedSuite, history: History, names: Mapping[str, str], chosen: Selection | None
) -> None:
    profile = history.profile
    suite.profile = history.profile_name
    suite.whole = set(history.whole)
    suite.entangled = history.entangled
    suite.startup = profile.startup.estimate() if profile.startup else 0.0
    suite.costs = {key: timing.estimate() for key, timing in profile.shared.items()}
    for test, name in names.items():
        timing = profile.tests.get(name)
        if timing is None:
            continue
        if len(timing.seconds) > 1 and (deviations := _deviations(timing)):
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
    for file, entry in chosen.files.items() if chosen else ():
        for test in (f"{file}::{name}" for name in entry.skipped):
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
        libraries = [key for key in timing.uses if key in suite.costs] if timing else []
        suite.costs[f"import:{file}"] = timing.estimate() if timing else usual
        suite.uses[file] = (f"import:{file}", *libraries)
