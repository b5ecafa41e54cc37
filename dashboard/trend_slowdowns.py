"""The tests that slowed down during the year, found in the trend's weekly times.

The rule is the one for recent samples, with each week's time as one sample.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from ..durations.store.contents import StoreContents
from ..durations.trend.records import WEEK, Rise, Trend
from ..durations.trend.updating import LEAST_RATIO, LEAST_SECONDS
from ..durations.trend.weekly import WeeklyTable, weekly_table
from .onset import baseline, find_onset
from .pace import LEAST_REFERENCE_TESTS, SHORTEST_REFERENCE_SECONDS


@dataclass(frozen=True)
class Slowdown:
    """A test that went from `before` to `after` seconds, and has been slower in every week since.

    The cause came after `last_fast_commit`, and at the latest with `first_slow_commit`.
    """

    test: str
    before: float
    after: float
    monday: int
    """The start of the first slow week."""
    last_fast_commit: str | None
    first_slow_commit: str | None
    weeks: list[tuple[int, float]]
    """The start of each week, with the test's time in that week."""


def find_slowdowns(store: StoreContents, trend: Trend, profile: str) -> list[Slowdown]:
    """Return the year's slow-downs, the largest first."""
    table = table_of_profile(store, trend, profile)
    if table is None:
        return []
    return slowdowns_in(table, store, trend, profile)


def table_of_profile(store: StoreContents, trend: Trend, profile: str) -> WeeklyTable | None:
    """Return the times with a row for each week and a column for each test. NaN is no time."""
    if profile not in trend.weeks or profile not in store.profiles:
        return None
    return weekly_table(store, profile, trend.weeks[profile])


def weeks_of_test(table: WeeklyTable, column: int) -> list[tuple[int, float]]:
    """Return each week in which a test has a time, with that time to three digits."""
    cells = zip(table.mondays, table.seconds[:, column], strict=True)
    return [(monday, float(f"{cell:.3g}")) for monday, cell in cells if not np.isnan(cell)]


def slowdowns_in(
    table: WeeklyTable, store: StoreContents, trend: Trend, profile: str
) -> list[Slowdown]:
    """Do the work of `find_slowdowns`, for a caller that already has the table."""
    if len(table.mondays) < 2:
        return []
    seconds = table.seconds.astype(np.float32)
    with warnings.catch_warnings():
        # numpy warns of each test and each week that has no time at all.
        warnings.simplefilter("ignore", RuntimeWarning)
        paces = _weekly_paces(seconds)
        risen_columns = _risen_columns(seconds)
    commits = _CommitFinder(trend, profile)
    slowdowns = []
    for column in risen_columns:
        if store.profiles[profile].tests[table.tests[column]].missed:  # The test is gone.
            continue
        slowdown = _slowdown(table, column, paces, commits)
        if slowdown is not None:
            slowdowns.append(slowdown)
    return sorted(slowdowns, key=lambda found: (found.before - found.after, found.test))


def _weekly_paces(seconds: NDArray[np.float32]) -> list[float]:
    """Return how slow the median test was in each week, which is taken for the machines' pace."""
    is_reference = np.nanmin(seconds, axis=0) >= SHORTEST_REFERENCE_SECONDS
    references = seconds[:, is_reference]
    if references.shape[1] < LEAST_REFERENCE_TESTS:
        return [1.0] * len(seconds)
    ratios_to_mean = references / np.nanmean(references, axis=0)
    paces = np.nanmedian(ratios_to_mean, axis=1)
    return [float(pace) for pace in np.nan_to_num(paces, nan=1.0)]


def _risen_columns(seconds: NDArray[np.float32]) -> list[int]:
    """Compare only each test's newest time with its fastest. This spares most the full search."""
    has_time = ~np.isnan(seconds)
    weeks_since_newest = np.argmax(has_time[::-1], axis=0)
    newest_rows = len(seconds) - 1 - weeks_since_newest
    newest = seconds[newest_rows, np.arange(seconds.shape[1])]
    fastest = np.nanmin(seconds, axis=0)
    has_risen = newest >= np.maximum(fastest * LEAST_RATIO, fastest + LEAST_SECONDS)
    return [int(column) for column in np.flatnonzero(has_risen)]


class _CommitFinder:
    """Finds the commits between which a slow-down began."""

    def __init__(self, trend: Trend, profile: str) -> None:
        self._runs = [run for run in trend.runs if run.profile == profile and run.commit]
        self._rises: dict[str, list[Rise]] = defaultdict(list)
        for rise in trend.rises:
            if rise.profile == profile:
                self._rises[rise.test].append(rise)

    def around(
        self, test: str, last_fast_monday: int, first_slow_monday: int
    ) -> tuple[str | None, str | None]:
        """Return the last fast commit and the first slow one."""
        # A week's time is a median, so the slow-down may have begun in either of the two weeks.
        begin, end = last_fast_monday, first_slow_monday + WEEK
        for rise in self._rises.get(test, ()):  # The trend lists the largest rise first.
            if begin <= rise.time < end:
                return rise.last_fast_commit, rise.first_slow_commit
        commits = [run.commit for run in self._runs if begin <= run.time < end]
        if not commits:
            return None, None
        return commits[0], commits[-1]


def _slowdown(
    table: WeeklyTable, column: int, paces: list[float], commits: _CommitFinder
) -> Slowdown | None:
    weeks = weeks_of_test(table, column)
    mondays = [monday for monday, _ in weeks]
    seconds = [sample for _, sample in weeks]
    pace_by_monday = dict(zip(table.mondays, paces, strict=True))
    adjusted = [sample / pace_by_monday[monday] for monday, sample in weeks]
    onset = find_onset(seconds, adjusted)
    if onset is None:
        return None
    test = table.tests[column]
    last_fast_commit, first_slow_commit = commits.around(test, mondays[onset - 1], mondays[onset])
    return Slowdown(
        test=test,
        before=median(baseline(seconds, onset)),
        after=median(seconds[onset:]),
        monday=mondays[onset],
        last_fast_commit=last_fast_commit,
        first_slow_commit=first_slow_commit,
        weeks=weeks,
    )
