"""Keeping the trend up with the store.

Every bound counts entries. None is an age, so one machine's wrong clock cannot empty the trend.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from statistics import median

from msgspec.structs import replace

from ..store.contents import RunRecord, StoreContents, Timing
from .records import DAY, Rise, RunSummary, Trend, Weeks, week_of

LEAST_RATIO = 1.5
LEAST_SECONDS = 0.2
"""A smaller rise is one hiccup of the operating system, and not worth anybody's time."""

MAX_DAYS = 366
MAX_SUMMARIES = 4000
"""Ten runs a day for a year, in about 1 MB."""
MAX_RISES = 2000
"""This bounds the size of the trend. The smallest rises are dropped first."""


def begin_week(trend: Trend, store: StoreContents, profile: str, time: float) -> None:
    """Close the open week if `time` lies in another one.

    Call this before a run is added, whose samples may push out the last ones of the week before.
    The table is unpacked only once a week, so that other runs do not pay for its size.
    """
    monday = week_of(time)
    weeks = trend.weeks.setdefault(profile, Weeks(monday))
    if weeks.open_week != monday:
        from .weekly import pack, weekly_table  # It loads numpy.

        trend.weeks[profile] = pack(weekly_table(store, profile, weeks), monday)


def add_summaries(trend: Trend, summaries: Iterable[RunSummary]) -> None:
    """Add or replace summaries of runs, and drop those beyond the bounds."""
    by_key = {summary.key: summary for summary in (*trend.runs, *summaries)}
    by_day = defaultdict(list)
    for key in sorted(by_key):
        by_day[by_key[key].time // DAY].append(by_key[key])
    days = list(by_day.values())[-MAX_DAYS:]
    excess = sum(map(len, days)) - MAX_SUMMARIES
    for _ in range(excess):
        # The busiest day gives up its smallest run, so that runs of a few tests go first.
        busiest = max(days, key=len)
        busiest.remove(min(busiest, key=lambda summary: summary.tests))
    trend.runs = list(chain.from_iterable(days))


def note_rises(trend: Trend, store: StoreContents, profile: str, tests: Iterable[str]) -> None:
    """Keep the commits around a slow-down of these tests, which the store will soon forget."""
    timings = store.profile(profile).tests
    records = {run.serial: run for run in store.runs}
    rises = []
    for rise in trend.rises:
        if rise.profile != profile or _is_still_slow(rise, timings.get(rise.test)):
            rises.append(rise)
    for test in tests:
        if test not in timings:
            continue
        if found := _newest_rise(profile, test, timings[test], records):
            rises.append(found)
    _set_rises(trend, rises)


def rename_tests(trend: Trend, moved: Callable[[str], str]) -> None:
    trend.rises = [replace(rise, test=moved(rise.test)) for rise in trend.rises]
    for profile, weeks in trend.weeks.items():
        if weeks.mondays:
            from .weekly import pack, unpack

            trend.weeks[profile] = pack(unpack(weeks).renamed(moved), weeks.open_week)


def drop_profile(trend: Trend, profile: str) -> None:
    trend.runs = [run for run in trend.runs if run.profile != profile]
    trend.rises = [rise for rise in trend.rises if rise.profile != profile]
    trend.weeks.pop(profile, None)


def join_trend(
    trend: Trend, store: StoreContents, other: Trend, other_store: StoreContents
) -> None:
    """Add `other` to `trend`. Call this before the stores are joined: each holds an open week."""
    add_summaries(trend, other.runs)
    _set_rises(trend, [*trend.rises, *other.rises])
    for profile, theirs in other.weeks.items():
        ours = trend.weeks.setdefault(profile, theirs)
        if ours == theirs:
            continue
        from .weekly import pack, weekly_table

        table = weekly_table(other_store, profile, theirs)
        table = table.joined(weekly_table(store, profile, ours))
        trend.weeks[profile] = pack(table, max(ours.open_week, theirs.open_week))


def _set_rises(trend: Trend, rises: list[Rise]) -> None:
    distinct = {(rise.profile, rise.test, rise.time): rise for rise in rises}
    largest_first = sorted(
        distinct.values(), key=lambda rise: (rise.before - rise.after, rise.test, rise.time)
    )
    trend.rises = largest_first[:MAX_RISES]


def _least_slow(usual: float) -> float:
    """The shortest time that counts as a rise over the usual one."""
    return max(usual * LEAST_RATIO, usual + LEAST_SECONDS)


def _is_still_slow(rise: Rise, timing: Timing | None) -> bool:
    """Whether any recent sample of the test is still slow."""
    return timing is not None and max(timing.usual(), default=0.0) >= _least_slow(rise.before)


def _newest_rise(
    profile: str, test: str, timing: Timing, records: dict[int, RunRecord]
) -> Rise | None:
    """The rise that a test's last two passes show, if the pass before them was still fast."""
    if max(timing.seconds) < _least_slow(min(timing.seconds)):  # As for nearly every test.
        return None
    passes = timing.passes()
    if len(passes) < 3:
        return None
    *earlier, (first_slow_run, first_slow), (_, second_slow) = passes
    last_fast_run, last_fast = earlier[-1]
    usual = median(seconds for _, seconds in earlier)
    is_step = last_fast < _least_slow(usual) <= min(first_slow, second_slow)
    if not is_step or first_slow_run not in records:
        return None
    return Rise(
        profile=profile,
        test=test,
        before=usual,
        after=min(first_slow, second_slow),
        time=records[first_slow_run].time,
        last_fast_commit=records[last_fast_run].commit if last_fast_run in records else None,
        first_slow_commit=records[first_slow_run].commit,
    )
