"""Tests, files, fixtures and operators, the dearest first: the rows of every table."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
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
    test: str
    seconds: float
    """The planner's estimate, which follows a change sooner than the median does."""
    median: float
    p95: float
    share: float
    timing: Timing


@dataclass
class Total:
    name: str
    seconds: float
    share: float
    tests: int


@dataclass
class SharedCost:
    """An import or a fixture, which every worker that needs it pays for."""

    name: str
    kind: str
    """A fixture's scope, ``file`` or ``library``."""
    seconds: float
    tests: int
    key: str
    """Its key in `Suite.costs`."""


@dataclass
class Flaky:
    test: str
    flakes: int
    runs: int
    lost: float
    """Seconds spent on the tries that failed."""
    last: RunRecord | None


def rank_tests(profile: Profile, skipped: Container[str] = ()) -> list[RankedTest]:
    """Less those that a complete run has looked for in vain. The `skipped` take no time."""
    rows = []
    for test, timing in profile.tests.items():
        if not timing.missed and (samples := sorted(timing.usual())):
            spread = _quantile(samples, 0.5), _quantile(samples, 0.95)
            seconds = 0.0 if test in skipped else timing.estimate()
            rows.append(RankedTest(test, seconds, *spread, 0.0, timing))
    whole = math.fsum(row.seconds for row in rows) or 1.0
    for row in rows:
        row.share = row.seconds / whole
    # Two stable sorts are quicker than one by a pair.
    rows.sort(key=attrgetter("test"))
    rows.sort(key=attrgetter("seconds"), reverse=True)
    return rows


def total_by(seconds: Mapping[str, float], key: Callable[[str], str]) -> list[Total]:
    groups = defaultdict(list)
    for test, own in seconds.items():
        groups[key(test)].append(own)
    whole = math.fsum(seconds.values()) or 1.0
    sums = {name: math.fsum(members) for name, members in groups.items()}
    totals = [Total(name, sums[name], sums[name] / whole, len(groups[name])) for name in sums]
    return sorted(totals, key=lambda total: (-total.seconds, total.name))


def rank_fixtures(profile: Profile) -> list[SharedCost]:
    users = Counter(key for timing in profile.tests.values() for key in timing.uses)
    return _dearest(
        SharedCost(key.partition(":")[2], key.partition(":")[0], timing.estimate(), users[key], key)
        for key, timing in profile.shared.items()
        if not key.startswith("library:")
    )


def rank_imports(profile: Profile) -> list[SharedCost]:
    held = Counter(map(file_of, profile.tests)) if profile.files else Counter()
    users: Counter[str] = Counter()
    costs = []
    for file, timing in profile.files.items():
        costs.append(SharedCost(file, "file", timing.estimate(), held[file], f"import:{file}"))
        users.update(dict.fromkeys(timing.uses, held[file]))
    for key, timing in profile.shared.items():
        kind, _, name = key.partition(":")
        if kind == "library":
            costs.append(SharedCost(name, kind, timing.estimate(), users[key], key))
    return _dearest(costs)


def find_flaky(store: StoreContents, profile: str) -> list[Flaky]:
    """Tests that passed on a retry, or that both failed and passed on one commit in one suite."""
    records = {run.serial: run for run in store.runs}
    found = []
    for test, timing in store.profiles.get(profile, Profile()).tests.items():
        if FLAKY not in timing.outcomes and FAILED not in timing.outcomes:
            continue
        if flaked := _flaked_runs(timing, records):
            samples = zip(timing.seconds, timing.runs, timing.outcomes, strict=True)
            lost = sum(s for s, run, outcome in samples if outcome == FAILED and run in flaked)
            runs = len(set(timing.runs))
            found.append(Flaky(test, len(flaked), runs, lost, records.get(max(flaked))))
    return sorted(found, key=lambda each: (-each.flakes, -each.lost, each.test))


def _flaked_runs(timing: Timing, records: Mapping[int, RunRecord]) -> set[int]:
    samples = list(zip(timing.runs, timing.outcomes, strict=True))
    # A local run may have had uncommitted edits: failing and then passing there is a fix.
    # Another suite has another environment, in which the test may fail every time.
    conditions = {
        run: (record.commit, record.suite)
        for run in timing.runs
        if (record := records.get(run)) and record.commit and not record.id.startswith(LOCAL_PREFIX)
    }
    good = {conditions.get(run) for run, outcome in samples if outcome == PASSED} - {None}
    return {
        run
        for run, outcome in samples
        if outcome == FLAKY or (outcome == FAILED and conditions.get(run) in good)
    }


def _quantile(ordered: list[float], fraction: float) -> float:
    place = (len(ordered) - 1) * fraction
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)


def _dearest(costs: Iterable[SharedCost]) -> list[SharedCost]:
    return sorted(costs, key=lambda cost: (-cost.seconds, cost.name))
