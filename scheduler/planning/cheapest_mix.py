"""Choosing how many shards of each runner meet a target time at the least cost.

A shard costs its runner's price for as long as it runs, as hosted CI bills it. So each test belongs
where its time costs least, and a further shard costs a start-up and some repeated imports.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

from ...durations.settings.runners import largest
from .mixed_bounds import mixed_bound
from .mixed_packing import MixedPacker, MixedShard, improve_mix, slowest
from .mixed_pieces import MixedLayout, MixedPiece, least_time
from .pieces import MICROSECONDS

Counts = tuple[int, ...]
"""A *mix*: for each runner, its number of shards."""

_HOUR = 3600 * MICROSECONDS
_NEARLY_FREE = 1e-9
"""The weight of a runner whose price is 0, so that its time still orders the pieces."""
_STEPS = 400
"""The local search's steps for each mix that misses the target. Dozens of mixes are tried."""
_MOST_SETS = 32
"""Every set of up to five runners is tried; of more runners, the largest sets."""


def cost_of(layout: MixedLayout, shards: Sequence[MixedShard]) -> float:
    """What CI bills for these shards. A runner's price is for an hour."""
    costs = []
    for shard in shards:
        price = layout.runners[shard.runner].price or 0.0
        costs.append(price * shard.time)
    return math.fsum(costs) / _HOUR


def counts_of(layout: MixedLayout, shards: Sequence[MixedShard]) -> Counts:
    counts = Counter(shard.runner for shard in shards)
    return tuple(counts[runner] for runner in range(len(layout.runners)))


def cheapest_mix(layout: MixedLayout, most: Counts, target: int) -> list[MixedShard] | None:
    """`most` limits each runner's shards. None if no mix that was tried meets the target."""
    work = sum(map(least_time, layout.atoms))
    # Twice the shards that the work needs at least, since the cheap runners are the slow ones.
    expected_shards = min(2 * math.ceil(work / target), sum(most)) or 1
    found = []
    for pieces in layout.cuttings(expected_shards, _prices(layout)):
        search = _MixSearch(layout, pieces, most, target)
        for runners in search.sets_of_runners():
            in_time = search.grow(runners)
            if in_time is not None:
                found.append(search.descend(in_time))
    return min(found, key=partial(_rank, layout), default=None)


def _prices(layout: MixedLayout) -> list[float]:
    return [runner.price or _NEARLY_FREE for runner in layout.runners]


def _rank(layout: MixedLayout, shards: list[MixedShard]) -> tuple[float, int]:
    """Costs that agree in five digits are equal, and then fewer shards are better."""
    rounded_cost = float(f"{cost_of(layout, shards):.5g}")
    return rounded_cost, len(shards)


def _changed(counts: Counts, runner: int, by: int) -> Counts:
    changed = list(counts)
    changed[runner] += by
    return tuple(changed)


class _MixSearch:
    """The search for one way of cutting the suite. It packs each mix once."""

    def __init__(
        self, layout: MixedLayout, pieces: list[MixedPiece], most: Counts, target: int
    ) -> None:
        self._layout = layout
        self._pieces = pieces
        self._most = most
        self._target = target
        self._prices = _prices(layout)
        self._packed: dict[Counts, list[MixedShard]] = {}

    def sets_of_runners(self) -> list[tuple[int, ...]]:
        """The sets of runners that can do every piece in time, the largest sets first."""
        all_runners = self._layout.runners
        # A set must have one runner from each of these.
        alternatives = {frozenset(self._runners_in_time(piece)) for piece in self._pieces}
        # Without the largest runner, nobody would notice the tests that only it collects or runs.
        alternatives.add(frozenset(map(all_runners.index, largest(all_runners))))
        sets = []
        for size in range(len(all_runners), 0, -1):
            for runners in combinations(range(len(all_runners)), size):
                if all(not wanted.isdisjoint(runners) for wanted in alternatives):
                    sets.append(runners)
                if len(sets) == _MOST_SETS:
                    return sets
        return sets

    def grow(self, runners: tuple[int, ...]) -> list[MixedShard] | None:
        """Add shards to the fewest that could do, until the target is met. None if it never is."""
        counts = self._fewest(runners)
        if counts is None:
            return None
        step = 1.0
        shards = self._pack(counts)
        while slowest(shards) > self._target:
            can_grow = [runner for runner in runners if counts[runner] < self._most[runner]]
            if not can_grow:
                return None
            late = max(shards, key=lambda shard: shard.time).runner
            # A runner that is at its limit is relieved through the others, the cheapest first.
            growing = late if late in can_grow else min(can_grow, key=self._prices.__getitem__)
            added = min(int(step), self._most[growing] - counts[growing])
            counts = _changed(counts, growing, added)
            step *= 1.5  # So that a target that is far off takes few packings.
            shards = self._pack(counts)
        return shards

    def descend(self, best: list[MixedShard]) -> list[MixedShard]:
        """Take a shard away or add one, for as long as that is cheaper."""
        while True:
            neighbours = self._neighbours(counts_of(self._layout, best))
            packings = map(self._pack, neighbours)
            in_time = [shards for shards in packings if slowest(shards) <= self._target]
            cheapest = min([best, *in_time], key=partial(_rank, self._layout))
            if cheapest is best:
                return best
            best = cheapest

    def _neighbours(self, counts: Counts) -> Iterator[Counts]:
        """The mixes of the same runners with one shard more, one less, or one moved."""
        present = [runner for runner, count in enumerate(counts) if count]
        can_grow = [runner for runner in present if counts[runner] < self._most[runner]]
        can_shrink = [runner for runner in present if counts[runner] > 1]
        for runner in can_grow:
            yield _changed(counts, runner, 1)
        for runner in can_shrink:
            fewer = _changed(counts, runner, -1)
            yield fewer
            for other in can_grow:
                if other != runner:
                    yield _changed(fewer, other, 1)

    def _runners_in_time(self, piece: MixedPiece) -> list[int]:
        return [runner for runner, floor in piece.floor.items() if floor <= self._target]

    def _fewest(self, runners: tuple[int, ...]) -> Counts | None:
        """The shards that hold each piece on its cheapest runner, if they could be filled up."""
        layout = self._layout
        most = [count if runner in runners else 0 for runner, count in enumerate(self._most)]
        if mixed_bound(layout, most).load > self._target:
            return None
        work = {runner: layout.cost_of_all_imports(runner) for runner in runners}
        for piece in self._pieces:
            able = [runner for runner in self._runners_in_time(piece) if runner in runners]
            cheapest = min(able, key=lambda runner: self._prices[runner] * piece.on[runner].own)
            work[cheapest] += piece.on[cheapest].own
        counts = [0] * len(most)
        for runner in runners:
            room = max(self._target - layout.startup[runner], 1)
            needed = max(math.ceil(work[runner] / room), 1)
            counts[runner] = min(needed, most[runner])
        return tuple(counts)

    def _pack(self, counts: Counts) -> list[MixedShard]:
        if counts not in self._packed:
            packer = MixedPacker(self._layout, self._pieces, counts, self._prices)
            self._packed[counts] = improve_mix(packer.pack(self._target), self._target, _STEPS)
        return self._packed[counts]
