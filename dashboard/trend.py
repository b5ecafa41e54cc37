"""A year of a suite: its time, its wait and its flaky rate by week, and the tests that slowed."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from ..durations.store.contents import StoreContents
from ..durations.trend.records import WEEK, Rise, RunSummary, Trend, week_of
from ..durations.trend.updating import LEAST_RATIO, LEAST_SECONDS
from ..durations.trend.weekly import WeeklyTable, weekly_table
from .regressions import BASELINE, LEAST_WITNESSES, WITNESS_SECONDS, find_onset

_MOST_SERIES = 6
_MOST_SLOWDOWNS = 200


@dataclass(frozen=True)
class SuiteWeek:
    monday: int
    runs: int
    tests: int
    seconds: float
    """The tests' own time, in the median run. So are `tests` and `wait`."""
    wait: float
    flaky_rate: float
    """The share of the runs in which some test failed and then passed."""
    flaky_tests: int
    """Over all runs of the week."""
    commit: str | None
    """Of its last run."""


@dataclass(frozen=True)
class Series:
    """The complete runs of one selection of tests. The times of two selections do not compare."""

    suite: str
    lane: str | None
    selection: str
    weeks: list[SuiteWeek]


@dataclass(frozen=True)
class Slowdown:
    """A test that has been slower in every week since. It began after `last_fast_commit`, and at
    the latest with `first_slow_commit`."""

    test: str
    before: float
    after: float
    monday: int
    """Of its first slow week."""
    last_fast_commit: str | None
    first_slow_commit: str | None
    weeks: list[tuple[int, float]]
    """Each Monday with the test's time in that week."""


def trend_section(
    store: StoreContents, trend: Trend, profile: str, recent: Sequence[str] = ()
) -> dict[str, object]:
    """All that a page needs. `recent` are the tests that the store's samples show as slower."""
    table = _table(store, trend, profile)
    columns = {test: column for column, test in enumerate(table.tests)} if table else {}
    known = [test for test in recent[:_MOST_SLOWDOWNS] if test in columns]
    return {
        "series": suite_series(trend, profile)[:_MOST_SERIES],
        "slowdowns": _slowdowns_in(table, store, trend, profile)[:_MOST_SLOWDOWNS],
        "recentWeeks": [(test, _weeks(table, columns[test])) for test in known if table],
    }


def suite_series(trend: Trend, profile: str) -> list[Series]:
    """The one that has taken the most time comes first."""
    by_kind = defaultdict(list)
    for run in trend.runs:
        if run.profile == profile and run.complete:
            by_kind[run.suite, run.lane, run.selection].append(run)
    kinds = sorted(by_kind, key=lambda kind: -sum(run.seconds for run in by_kind[kind]))
    return [Series(*kind, _by_week(by_kind[kind])) for kind in kinds]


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


def find_slowdowns(store: StoreContents, trend: Trend, profile: str) -> list[Slowdown]:
    """By the rule for recent samples, with a week for a sample. The most expensive comes first."""
    return _slowdowns_in(_table(store, trend, profile), store, trend, profile)


def _table(store: StoreContents, trend: Trend, profile: str) -> WeeklyTable | None:
    if profile not in trend.weeks or profile not in store.profiles:
        return None
    return weekly_table(store, profile, trend.weeks[profile])


def _weeks(table: WeeklyTable, column: int) -> list[tuple[int, float]]:
    cells = zip(table.mondays, table.seconds[:, column], strict=True)
    return [(monday, float(f"{cell:.3g}")) for monday, cell in cells if not np.isnan(cell)]


def _slowdowns_in(
    table: WeeklyTable | None, store: StoreContents, trend: Trend, profile: str
) -> list[Slowdown]:
    if table is None or len(table.mondays) < 2:
        return []
    seconds = table.seconds.astype(np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Of a test or a week without any time.
        paces, risen = _paces(seconds), _risen_columns(seconds)
    commits = _Commits(trend, profile)
    found = []
    for column in risen:
        is_gone = store.profiles[profile].tests[table.tests[column]].missed
        if not is_gone and (slowdown := _slowdown(table, column, paces, commits)):
            found.append(slowdown)
    return sorted(found, key=lambda each: (each.before - each.after, each.test))


def _paces(seconds: NDArray[np.float32]) -> list[float]:
    """For each week, what the median test did: a slower machine is no test's slow-down."""
    witnesses = seconds[:, np.nanmin(seconds, axis=0) >= WITNESS_SECONDS]
    if witnesses.shape[1] < LEAST_WITNESSES:
        return [1.0] * len(seconds)
    paces = np.nanmedian(witnesses / np.nanmean(witnesses, axis=0), axis=1)
    return list(map(float, np.nan_to_num(paces, nan=1.0)))


def _risen_columns(seconds: NDArray[np.float32]) -> list[int]:
    """A quick look that spares nearly every test the search."""
    newest_rows = len(seconds) - 1 - np.argmax(~np.isnan(seconds[::-1]), axis=0)
    newest = seconds[newest_rows, np.arange(seconds.shape[1])]
    least = np.nanmin(seconds, axis=0)
    has_risen = newest >= np.maximum(least * LEAST_RATIO, least + LEAST_SECONDS)
    return list(map(int, np.flatnonzero(has_risen)))


class _Commits:
    """Finds the commits between which a slow-down began."""

    def __init__(self, trend: Trend, profile: str) -> None:
        self._runs = [run for run in trend.runs if run.profile == profile and run.commit]
        self._rises: dict[str, list[Rise]] = defaultdict(list)
        for rise in trend.rises:
            if rise.profile == profile:
                self._rises[rise.test].append(rise)

    def around(self, test: str, last_fast: int, first_slow: int) -> tuple[str | None, str | None]:
        """A week's time is a median, so it may have begun in either of the two weeks."""
        begin, end = last_fast, first_slow + WEEK
        for rise in self._rises.get(test, ()):  # The largest is first.
            if begin <= rise.time < end:
                return rise.last_fast_commit, rise.first_slow_commit
        commits = [run.commit for run in self._runs if begin <= run.time < end]
        return (commits[0], commits[-1]) if commits else (None, None)


def _slowdown(
    table: WeeklyTable, column: int, paces: list[float], commits: _Commits
) -> Slowdown | None:
    weeks = _weeks(table, column)
    rows = list(map(int, np.flatnonzero(~np.isnan(table.seconds[:, column]))))
    seconds = [sample for _, sample in weeks]
    levelled = [sample / paces[row] for sample, row in zip(seconds, rows, strict=True)]
    at = find_onset(seconds, levelled)
    if at is None:
        return None
    test, mondays = table.tests[column], [table.mondays[row] for row in rows]
    last_fast_commit, first_slow_commit = commits.around(test, mondays[at - 1], mondays[at])
    return Slowdown(
        test=test,
        before=median(seconds[:at][-BASELINE:]),
        after=median(seconds[at:]),
        monday=mondays[at],
        last_fast_commit=last_fast_commit,
        first_slow_commit=first_slow_commit,
        weeks=weeks,
    )
