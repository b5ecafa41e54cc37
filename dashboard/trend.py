"""The page's data on the year's trend: the suite's time, wait and flaky rate by week."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from ..durations.store.contents import StoreContents
from ..durations.trend.records import RunSummary, Trend, week_of
from .trend_slowdowns import slowdowns_in, table_of_profile, weeks_of_test

_MOST_SERIES = 6
_MOST_SLOWDOWNS = 200


@dataclass(frozen=True)
class SuiteWeek:
    """One point of the trend's charts. `tests`, `seconds` and `wait` are medians of the runs."""

    monday: int
    runs: int
    tests: int
    seconds: float
    """The tests' own time, added up."""
    wait: float
    """The wall time of the slowest shard."""
    flaky_rate: float
    """The share of the runs in which some test failed and then passed."""
    flaky_tests: int
    """The number of flaky tests, added up over all runs of the week."""
    commit: str | None
    """The commit of the week's last run."""


@dataclass(frozen=True)
class Series:
    """The complete runs of one selection of tests. The times of two selections do not compare."""

    suite: str
    lane: str | None
    selection: str
    weeks: list[SuiteWeek]


def trend_section(
    store: StoreContents, trend: Trend, profile: str, recent: Sequence[str] = ()
) -> dict[str, object]:
    """Return the Trend view's data. `recent` names the tests that have slowed down recently."""
    table = table_of_profile(store, trend, profile)
    slowdowns = []
    recent_weeks = []
    if table is not None:
        slowdowns = slowdowns_in(table, store, trend, profile)
        columns = {test: column for column, test in enumerate(table.tests)}
        for test in recent[:_MOST_SLOWDOWNS]:
            if test in columns:
                recent_weeks.append((test, weeks_of_test(table, columns[test])))
    return {
        "series": suite_series(trend, profile)[:_MOST_SERIES],
        "slowdowns": slowdowns[:_MOST_SLOWDOWNS],
        "recentWeeks": recent_weeks,
    }


def suite_series(trend: Trend, profile: str) -> list[Series]:
    """Return a series for each suite, lane and selection, the one with most test time first."""
    runs_by_kind = defaultdict(list)
    for run in trend.runs:
        if run.profile == profile and run.complete:
            runs_by_kind[run.suite, run.lane, run.selection].append(run)
    groups = sorted(runs_by_kind.values(), key=lambda runs: -sum(run.seconds for run in runs))
    series = []
    for runs in groups:
        first = runs[0]
        series.append(Series(first.suite, first.lane, first.selection, _by_week(runs)))
    return series


def _by_week(runs: list[RunSummary]) -> list[SuiteWeek]:
    by_monday = defaultdict(list)
    for run in runs:
        by_monday[week_of(run.time)].append(run)
    return [
        SuiteWeek(
            monday=monday,
            runs=len(week),
            tests=round(median(run.tests for run in week)),
            seconds=median(run.seconds for run in week),
            wait=median(run.wait for run in week),
            flaky_rate=sum(run.flaky > 0 for run in week) / len(week),
            flaky_tests=sum(run.flaky for run in week),
            commit=week[-1].commit,
        )
        for monday, week in by_monday.items()
    ]
