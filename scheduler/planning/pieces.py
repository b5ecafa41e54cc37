"""The planner's cost model: a suite as pieces that can move between shards.

Tests are sorted by id, so that every file, class and function is one range of positions. Times are
whole microseconds, which add up to the same on every machine.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from ...durations.estimates.suite import EstimatedSuite
from ...durations.ids import class_of, file_of, function_of
from .plan import Keep

MICROSECONDS = 1_000_000
WORTH_A_COST = 20
"""A part is worth an import or a fixture of its own from this many times that cost."""

WHOLE_SUITE = "*"
"""Stands for a file without tests that needs every import: the first shard's check of the suite."""

_MOST_STAND_INS = 8
_NOTHING: frozenset[str] = frozenset()


@dataclass(slots=True)
class Piece:
    ranges: tuple[tuple[int, int], ...]
    """One range of one file, or all the ranges that a group ties together."""
    own: int
    keys: frozenset[str]
    """The imports and fixtures that it needs."""
    tied: bool = False
    swings: tuple[int, ...] = ()
    """While `hedging` packs it: how much longer than `own` it took in each recent sample."""


class Layout:
    def __init__(self, suite: EstimatedSuite, keep: Keep | None) -> None:
        self.suite = suite
        self.keep = keep
        self.stand_ins = dict(self._stand_ins())
        seconds = {**suite.seconds, **self.stand_ins} if self.stand_ins else suite.seconds
        self.tests = sorted(seconds)
        self.seconds = [seconds[test] for test in self.tests]
        # At least a microsecond, so that tests of no measurable length are spread as well.
        self.own = [round(each * MICROSECONDS) or 1 for each in self.seconds]
        self.before = [0, *accumulate(self.own)]
        self.costs = {key: round(value * MICROSECONDS) for key, value in suite.costs.items()}
        self.files = list(self._file_ranges())
        self.pieces = self._whole_pieces()
        # Plans for different numbers of shards cut most files in the same way.
        self._splits: dict[tuple[int, int, int], list[Piece]] = {}

    def cost(self, keys: Iterable[str]) -> int:
        return sum(self.costs[key] for key in keys)

    def is_whole_suite(self, piece: Piece) -> bool:
        return file_of(self.tests[piece.ranges[0][0]]) == WHOLE_SUITE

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
            if piece.own + (self.cost(piece.keys) if piece.keys else 0) <= over:
                continue
            parts = self.split(piece, piece.own // 8)
            if len(parts) == 1:
                yield piece
            else:
                pending += parts

    def _parts(self, start: int, end: int, size: int) -> Iterator[Piece]:
        while start < end:
            stop = bisect_right(self.before, self.before[start] + size, start + 1, end + 1) - 1
            if stop < end:
                low, high = self._unit(stop, size)
                stop = low if low > start else min(high, end)
            yield self._piece(start, stop)
            start = stop

    def _stand_ins(self) -> Iterator[tuple[str, float]]:
        """A file with no known test stands in the order as a few nameless tests."""
        suite = self.suite
        for file, seconds in suite.files.items():
            cost = suite.assumed_import + sum(suite.costs[key] for key in suite.costs_of(file))
            parts = min(_MOST_STAND_INS, int(seconds / (cost * WORTH_A_COST + 1e-3))) or 1
            for part in range(parts):
                yield f"{file}::{part}", seconds / parts

    def _piece(self, start: int, end: int) -> Piece:
        keys = _NOTHING
        if uses := self.suite.uses:
            sets = {uses[test] for test in self.tests[start:end] if test in uses}
            keys = frozenset(uses.get(file_of(self.tests[start]), ())).union(*sets)
        return Piece(((start, end),), self.before[end] - self.before[start], keys)

    def _range(self, prefix: str) -> tuple[int, int]:
        after = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        return bisect_left(self.tests, prefix), bisect_left(self.tests, after)

    def _file_ranges(self) -> Iterator[tuple[int, int]]:
        start = 0
        while start < len(self.tests):
            file, separator, _ = self.tests[start].partition("::")
            end = self._range(file + separator)[1] if separator else start + 1
            yield start, end
            start = end

    def _unit(self, at: int, size: int) -> tuple[int, int]:
        """The widest range around a test that must not be cut, or is too small to be worth it."""
        test = self.tests[at]
        file, owner, function = file_of(test), class_of(test), function_of(test)
        whole = self.suite.whole
        if file != test and (self.keep == "file" or file in whole):
            return self._range(f"{file}::")
        for prefix, kept in (
            (owner and f"{owner}::", self.keep == "class"),
            (function != test and f"{function}[", function in whole),
        ):
            if prefix:
                start, end = self._range(prefix)
                if kept or self.before[end] - self.before[start] <= size:
                    return start, end
        return at, at + 1

    def _whole_pieces(self) -> list[Piece]:
        """One piece for each group, and one for each stretch of a file between groups."""
        ties = self._ties()
        taken = sorted(span for spans in ties for span in spans)
        pieces = []
        for start, end in self.files:
            inside = (
                taken[bisect_left(taken, (start,)) : bisect_left(taken, (end,))] if ties else ()
            )
            for low, high in (*inside, (end, end)):
                if start < low:
                    pieces.append(self._piece(start, low))
                start = high
        for spans in ties:
            parts = [self._piece(*span) for span in spans]
            keys = _NOTHING.union(*(part.keys for part in parts))
            pieces.append(Piece(tuple(spans), sum(part.own for part in parts), keys, tied=True))
        return pieces

    def _ties(self) -> list[list[tuple[int, int]]]:
        """The ranges of each group. Groups that share a class or file that is kept become one."""
        leader: dict[str, str] = {}

        def find(group: str) -> str:
            while leader.setdefault(group, group) != group:
                group = leader[group]
            return group

        units: dict[tuple[int, int], str] = {}
        for test, group in sorted(self.suite.groups.items()):
            unit = self._unit(bisect_left(self.tests, test), 0)
            leader[find(group)] = find(units.setdefault(unit, group))
        ties: dict[str, list[tuple[int, int]]] = {}
        for unit, group in units.items():
            ties.setdefault(find(group), []).append(unit)
        return list(ties.values())
