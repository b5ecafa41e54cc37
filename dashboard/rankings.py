"""Tests, files, fixtures and imports, the most expensive first, for the page and for ``slow``."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

from ..durations.ids import file_of
from ..durations.store.contents import (
    FAILED,
    FLAKY,
    PASSED,
    Profile,
    RunRecord,
    StoreContents,
    Timing,
)
from ..scheduler.results.runs import LOCAL_PREFIX


@dataclass(slots=True)
class RankedTest:
    """A test's times, and its share of the suite's time."""

    test: str
    seconds: float
    """The planner's estimate, which follows a change sooner than the median does."""
    median: float
    p95: float
    share: float
    timing: Timing


@dataclass
class Total:
    """The time of a group of tests, such as a file, and its share of the suite's time."""

    name: str
    seconds: float
    share: float
    tests: int


@dataclass
class SharedCost:
    """An import or a fixture, which takes time in every worker that needs it."""

    name: str
    kind: str
    """The scope of a fixture. For an import, ``file`` or ``library``."""
    seconds: float
    tests: int
    key: str
    """Its key in `EstimatedSuite.costs`."""


@dataclass
class FlakyTest:
    """A test that has both failed and passed on the same code."""

    test: str
    flakes: int
    """In how many of its `runs` that happened."""
    runs: int
    lost: float
    """The seconds that its failed tries took."""
    last: RunRecord | None
    """The last run in which it happened, unless the store has forgotten that run."""


def rank_tests(profile: Profile, skipped: Container[str] = ()) -> list[RankedTest]:
    """Return the tests that still exist, the slowest first. The `skipped` ones take no time."""
    rows = []
    for test, timing in profile.tests.items():
        if timing.missed:  # A complete run did not find the test.
            continue
        samples = sorted(timing.usual())
        if not samples:
            continue
        seconds = 0.0 if test in skipped else timing.estimate()
        median = _quantile(samples, 0.5)
        p95 = _quantile(samples, 0.95)
        rows.append(RankedTest(test, seconds, median, p95, 0.0, timing))
    all_seconds = math.fsum(row.seconds for row in rows) or 1.0
    for row in rows:
        row.share = row.seconds / all_seconds
    # Two stable sorts are quicker than one by a pair.
    rows.sort(key=attrgetter("test"))
    rows.sort(key=attrgetter("seconds"), reverse=True)
    return rows


def total_by(seconds: Mapping[str, float], key: Callable[[str], str]) -> list[Total]:
    """Group the tests by `key`, and return each group's total, the largest first."""
    groups = defaultdict(list)
    for test, test_seconds in seconds.items():
        groups[key(test)].append(test_seconds)
    all_seconds = math.fsum(seconds.values()) or 1.0
    totals = []
    for name, times in groups.items():
        group_seconds = math.fsum(times)
        totals.append(Total(name, group_seconds, group_seconds / all_seconds, len(times)))
    return sorted(totals, key=lambda total: (-total.seconds, total.name))


def rank_fixtures(profile: Profile) -> list[SharedCost]:
    """Return the fixtures that tests share, the most expensive first."""
    users = Counter(chain.from_iterable(timing.uses for timing in profile.tests.values()))
    costs = []
    for key, timing in profile.shared.items():
        if not key.startswith("library:"):
            scope, _, name = key.partition(":")
            costs.append(SharedCost(name, scope, timing.estimate(), users[key], key))
    return _most_expensive_first(costs)


def rank_imports(profile: Profile) -> list[SharedCost]:
    """Return the imports of test files and of libraries, the most expensive first."""
    tests_in_file: Counter[str] = Counter()
    if profile.files:
        tests_in_file.update(map(file_of, profile.tests))
    users: Counter[str] = Counter()
    costs = []
    for file, timing in profile.files.items():
        tests = tests_in_file[file]
        costs.append(SharedCost(file, "file", timing.estimate(), tests, f"import:{file}"))
        for key in set(timing.uses):
            users[key] += tests
    for key, timing in profile.shared.items():
        kind, _, name = key.partition(":")
        if kind == "library":
            costs.append(SharedCost(name, kind, timing.estimate(), users[key], key))
    return _most_expensive_first(costs)


def find_flaky(store: StoreContents, profile: str) -> list[FlakyTest]:
    """Return the tests that passed on a retry, or failed and passed on one commit in one suite."""
    records = {run.serial: run for run in store.runs}
    flaky_tests = []
    for test, timing in store.profiles.get(profile, Profile()).tests.items():
        if FLAKY not in timing.outcomes and FAILED not in timing.outcomes:
            continue
        flaked = _flaked_runs(timing, records)
        if not flaked:
            continue
        samples = zip(timing.seconds, timing.runs, timing.outcomes, strict=True)
        lost = sum(
            seconds for seconds, run, outcome in samples if outcome == FAILED and run in flaked
        )
        runs = len(set(timing.runs))
        flaky_tests.append(FlakyTest(test, len(flaked), runs, lost, records.get(max(flaked))))
    return sorted(flaky_tests, key=lambda flaky: (-flaky.flakes, -flaky.lost, flaky.test))


def _flaked_runs(timing: Timing, records: Mapping[int, RunRecord]) -> set[int]:
    """Return the serial numbers of the runs in which the test failed by chance."""
    samples = list(zip(timing.runs, timing.outcomes, strict=True))
    passed_under = {_conditions(records.get(run)) for run, outcome in samples if outcome == PASSED}
    passed_under.discard(None)
    flaked = set()
    for run, outcome in samples:
        passed_alike = outcome == FAILED and _conditions(records.get(run)) in passed_under
        if outcome == FLAKY or passed_alike:
            flaked.add(run)
    return flaked


def _conditions(record: RunRecord | None) -> tuple[str, str] | None:
    """Return what two runs must share for their outcomes to be compared, or None if unknown."""
    # A local run may have had uncommitted edits, so a failure and then a pass there may be a fix.
    if record is None or not record.commit or record.id.startswith(LOCAL_PREFIX):
        return None
    # Another suite has another environment, in which the test may fail every time.
    return record.commit, record.suite


def _quantile(ordered: list[float], fraction: float) -> float:
    """Interpolate between the two nearest of the sorted samples."""
    position = (len(ordered) - 1) * fraction
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def _most_expensive_first(costs: list[SharedCost]) -> list[SharedCost]:
    return sorted(costs, key=lambda cost: (-cost.seconds, cost.name))
