"""Each test's time by week, as a table with two bytes a cell."""

from __future__ import annotations

import statistics
import zlib
from collections.abc import Callable, Container
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..archives import inflate
from ..store.contents import StoreContents
from .records import Weeks, checksum_of, week_of

MAX_WEEKS = 53

_CELL = np.dtype("<f2")
"""Three digits, up to 18 hours."""


@dataclass
class WeeklyTable:
    """The unpacked form of `Weeks`."""

    mondays: list[int]
    """Oldest first. A week without a run has no row."""
    tests: list[str]
    seconds: NDArray[np.float16]
    """A row for each week and a column for each test: the median pass, or NaN without one."""

    def joined(self, other: WeeklyTable) -> WeeklyTable:
        """Both tables in one. Where both have a time, the other's counts."""
        mondays = sorted({*self.mondays, *other.mondays})
        tests = sorted({*self.tests, *other.tests})
        column_of = {test: column for column, test in enumerate(tests)}
        seconds = np.full((len(mondays), len(tests)), np.nan, _CELL)
        for side in (self, other):
            columns = np.array([column_of[test] for test in side.tests], dtype=np.intp)
            for monday, row in zip(side.mondays, side.seconds, strict=True):
                is_known = ~np.isnan(row)
                seconds[mondays.index(monday), columns[is_known]] = row[is_known]
        return WeeklyTable(mondays[-MAX_WEEKS:], tests, seconds[-MAX_WEEKS:])

    def only(self, tests: Container[str]) -> WeeklyTable:
        """The table with the columns of these tests alone."""
        columns = [column for column, test in enumerate(self.tests) if test in tests]
        names = [self.tests[column] for column in columns]
        return WeeklyTable(self.mondays, names, self.seconds[:, columns])

    def renamed(self, moved: Callable[[str], str]) -> WeeklyTable:
        """The table with new test ids. A test with times under both ids keeps both."""
        movers = {test for test in self.tests if moved(test) != test}
        moving = self.only(movers)
        moving.tests = list(map(moved, moving.tests))
        return moving.joined(self.only(set(self.tests) - movers))


def weekly_table(store: StoreContents, profile: str, weeks: Weeks) -> WeeklyTable:
    """The closed weeks and the open one, for the tests that the store still has."""
    table = unpack(weeks)
    if profile not in store.profiles:
        return table
    current = _week_from_samples(store, profile, weeks.open_week)
    return table.joined(current).only(store.profiles[profile].tests)


def _week_from_samples(store: StoreContents, profile: str, monday: int) -> WeeklyTable:
    measured = [run for run in store.runs if run.source is None]
    serials = {run.serial for run in measured if week_of(run.time) == monday}
    medians = {}
    for test, timing in store.profiles[profile].tests.items():
        passes = [seconds for run, seconds in timing.passes() if run in serials]
        if passes:
            medians[test] = statistics.median(passes)
    if not medians:
        return _empty()
    row = np.minimum(list(medians.values()), float(np.finfo(_CELL).max))
    return WeeklyTable([monday], list(medians), row.astype(_CELL).reshape(1, -1))


def pack(table: WeeklyTable, open_week: int) -> Weeks:
    tests = zlib.compress(msgspec.json.encode(table.tests))
    # The fastest level: measured times are too random for a slower one to gain much.
    seconds = zlib.compress(table.seconds.tobytes(), 1)
    checksum = checksum_of(table.mondays, tests, seconds)
    return Weeks(open_week, table.mondays, tests, seconds, checksum)


def unpack(weeks: Weeks) -> WeeklyTable:
    if not weeks.mondays:
        return _empty()
    tests = msgspec.json.decode(inflate(weeks.tests), type=list[str])
    cells = np.frombuffer(inflate(weeks.seconds), _CELL)
    return WeeklyTable(weeks.mondays, tests, cells.reshape(len(weeks.mondays), len(tests)))


def _empty() -> WeeklyTable:
    return WeeklyTable([], [], np.empty((0, 0), _CELL))
