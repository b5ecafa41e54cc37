"""The planner's cost model: a suite as pieces that can move between shards.

Tests are sorted by id, so that every file, class and function is one range of positions. Times are
whole microseconds, which add up to the same on every machine.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain

from ...durations.estimates.suite import EstimatedSuite
from ...durations.ids import class_of, file_of, function_of
from ...durations.units import show_seconds
from ..ties import Ties
from .units import Keep

MICROSECONDS = 1_000_000
WORTH_A_COST = 20
"""A part is worth an import or a fixture of its own from this many times that cost."""

WHOLE_SUITE = "*"
"""Stands for a file without tests that needs every import: the first shard's check of the suite."""

_MOST_STAND_INS = 8
"""An unknown file is cut no finer, since its size is only a guess."""
_NOTHING: frozenset[str] = frozenset()

_Range = tuple[int, int]
"""A start and an end in `Layout.tests`. The end is not included."""


def show_microseconds(microseconds: int) -> str:
    return show_seconds(microseconds / MICROSECONDS)


@dataclass(slots=True)
class Piece:
    """Tests that the packing moves as one."""

    ranges: tuple[_Range, ...]
    """One range of one file, or all the ranges that a group ties together."""
    own: int
    """The tests' own time, without imports and fixtures."""
    keys: frozenset[str]
    """The imports and fixtures that it needs."""
    tied: bool = False
    """It is a group, and must not be cut."""
    swings: tuple[int, ...] = ()
    """While `hedging` packs it: how much longer than `own` it took in each recent sample."""


class Layout:
    """A suite's tests in sorted order, with the ways in which they may be cut into pieces."""

    def __init__(self, suite: EstimatedSuite, keep: Keep | None) -> None:
        self.suite = suite
        self.keep = keep
        self.stand_ins = dict(self._stand_ins())
        seconds = {**suite.seconds, **self.stand_ins} if self.stand_ins else suite.seconds
        self.tests = sorted(seconds)
        self.seconds = [seconds[test] for test in self.tests]
        # At least a microsecond, so that tests of no measurable length are spread as well.
        self.own = [round(estimate * MICROSECONDS) or 1 for estimate in self.seconds]
        self._time_before = [0, *accumulate(self.own)]
        """For each position, the time of all tests before it. A range's time is one subtraction."""
        self.total = self._time_before[-1]
        """The own time of all tests."""
        self.costs = {key: round(value * MICROSECONDS) for key, value in suite.costs.items()}
        self.files = list(self._file_ranges())
        self.pieces = self._whole_pieces()
        # Plans for different numbers of shards cut most files in the same way.
        self._splits: dict[tuple[int, int, int], list[Piece]] = {}

    def cost(self, keys: Iterable[str]) -> int:
        """The time of these imports and fixtures."""
        return sum(self.costs[key] for key in keys)

    def load_alone(self, piece: Piece) -> int:
        """The load of a shard that has only this piece."""
        return piece.own + self.cost(piece.keys) if piece.keys else piece.own

    def tests_of(self, piece: Piece) -> Iterator[str]:
        for start, end in piece.ranges:
            yield from self.tests[start:end]

    def is_whole_suite(self, piece: Piece) -> bool:
        start, _ = piece.ranges[0]
        return file_of(self.tests[start]) == WHOLE_SUITE

    def split(self, piece: Piece, size: int) -> list[Piece]:
        """Parts of about `size` or less, as far as the piece may be cut."""
        start, end = piece.ranges[0]
        if piece.tied or end - start == 1 or piece.own <= size:
            return [piece]
        key = start, end, size
        if key not in self._splits:
            self._splits[key] = list(self._parts(start, end, size))
        return self._splits[key]

    def long_atoms(self, over: int) -> Iterator[Piece]:
        """The pieces that cannot be cut and take longer than `over`, with what they need."""
        pending = list(self.pieces)
        while pending:
            piece = pending.pop()
            if self.load_alone(piece) <= over:
                continue
            parts = self.split(piece, piece.own // 8)
            if len(parts) == 1:
                yield piece
            else:
                pending += parts

    def _parts(self, start: int, end: int, size: int) -> Iterator[Piece]:
        time_before = self._time_before
        while start < end:
            # The first test that no longer fits.
            stop = bisect_right(time_before, time_before[start] + size, start + 1, end + 1) - 1
            if stop < end:
                # Cut before that test's unit, or else after it, since no part may be empty.
                unit_start, unit_end = self._unit(stop, size)
                stop = unit_start if unit_start > start else min(unit_end, end)
            yield self._piece(start, stop)
            start = stop

    def _stand_ins(self) -> Iterator[tuple[str, float]]:
        """A file with no known test stands in the order as a few nameless tests."""
        suite = self.suite
        for file, seconds in suite.files.items():
            cost = suite.assumed_import + sum(suite.costs[key] for key in suite.costs_of(file))
            least_seconds = cost * WORTH_A_COST + 1e-3  # Above zero, also for a free import.
            parts = min(_MOST_STAND_INS, int(seconds / least_seconds)) or 1
            for part in range(parts):
                yield f"{file}::{part}", seconds / parts

    def _piece(self, start: int, end: int) -> Piece:
        keys = _NOTHING
        uses = self.suite.uses
        if uses:
            keys_of_file = uses.get(file_of(self.tests[start]), ())
            keys_of_tests = {uses[test] for test in self.tests[start:end] if test in uses}
            keys = frozenset(keys_of_file).union(*keys_of_tests)
        return Piece(((start, end),), self._time_before[end] - self._time_before[start], keys)

    def _range(self, prefix: str) -> _Range:
        """The tests whose ids begin with `prefix`."""
        next_prefix = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        return bisect_left(self.tests, prefix), bisect_left(self.tests, next_prefix)

    def _file_ranges(self) -> Iterator[_Range]:
        start = 0
        while start < len(self.tests):
            file, separator, _ = self.tests[start].partition("::")
            if separator:
                _, end = self._range(file + separator)
            else:  # The whole file is one test.
                end = start + 1
            yield start, end
            start = end

    def _unit(self, position: int, size: int) -> _Range:
        """The widest range around a test that must not be cut, or that is no larger than `size`."""
        test = self.tests[position]
        file = file_of(test)
        if file != test and (self.keep == "file" or file in self.suite.whole):
            return self._range(f"{file}::")
        test_class = class_of(test)
        if test_class:
            start, end = self._range(f"{test_class}::")
            if self.keep == "class" or self._time_before[end] - self._time_before[start] <= size:
                return start, end
        function = function_of(test)
        if function != test:
            start, end = self._range(f"{function}[")
            is_whole = function in self.suite.whole
            if is_whole or self._time_before[end] - self._time_before[start] <= size:
                return start, end
        return position, position + 1

    def _whole_pieces(self) -> list[Piece]:
        """One piece for each stretch of a file between groups, and one for each group."""
        groups = self._ranges_of_groups()
        grouped = sorted(chain.from_iterable(groups))
        pieces = []
        for start, end in self.files:
            first = bisect_left(grouped, (start,))
            last = bisect_left(grouped, (end,))
            for group_start, group_end in grouped[first:last]:
                if start < group_start:
                    pieces.append(self._piece(start, group_start))
                start = group_end
            if start < end:
                pieces.append(self._piece(start, end))
        for ranges in groups:
            parts = [self._piece(start, end) for start, end in ranges]
            keys = _NOTHING.union(*(part.keys for part in parts))
            pieces.append(Piece(tuple(ranges), sum(part.own for part in parts), keys, tied=True))
        return pieces

    def _ranges_of_groups(self) -> list[list[_Range]]:
        """The ranges of each group. Groups that share a class or file that is kept become one."""
        ties = Ties()
        group_of_unit: dict[_Range, str] = {}
        for test, group in sorted(self.suite.groups.items()):
            unit = self._unit(bisect_left(self.tests, test), size=0)
            ties.tie(group, group_of_unit.setdefault(unit, group))
        ranges: dict[str, list[_Range]] = {}
        for unit, group in group_of_unit.items():
            ranges.setdefault(ties.leader(group), []).append(unit)
        return list(ranges.values())
