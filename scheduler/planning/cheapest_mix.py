"""Choosing how many shards of each runner meet a target time at the least cost.

A shard costs its runner's price for as long as it runs, as hosted CI bills it. So each test belongs
where its time costs least, and a further shard costs a start-up and some repeated imports.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

from ...durations.settings.runners import largest
from .mixed_bounds import mixed_bound
from .mixed_packing import MixedPacker, MixedShard, improve_mix, slowest
from .mixed_pieces import MixedLayout, MixedPiece
from .pieces import MICROSECONDS

Counts = tuple[int, ...]

_HOUR = 3600 * MICROSECONDS
_NEARLY_FREE = 1e-9
"""The weight of a runner whose price is 0, so that its time still orders the pieces."""
_STEPS = 400
"""Of the local search for each mix that misses the target. Dozens of mixes are tried."""
_MOST_SETS = 32
"""Every set of up to five runners is tried; of more runners, the largest sets."""


def cost_of(layout: MixedLayout, shards: Sequence[MixedShard]) -> float:
    prices = [layout.runners[shard.runner].price or 0.0 for shard in shards]
    return math.fsum(p * shard.time for p, shard in zip(prices, shards, strict=True)) / _HOUR


def cheapest_mix(layout: MixedLayout, most: Counts, target: int) -> list[MixedShard] | None:
    """`most` limits each runner's shards. None if no mix that was tried meets the target."""
    work = sum(min(piece.own for piece in atom.on.values()) for atom in layout.atoms)
    # Twice the shards that the work needs at least, since the cheap runners are the slow ones.
    expected = min(2 * math.ceil(work / target), sum(most)) or 1
    found = []
    for pieces in layout.cuttings(expected, _weights(layout)):
        search = _MixSearch(layout, pieces, most, target)
        found += [search.descend(search.grow(runners)) for runners in search.sets_of_runners()]
    return min(filter(None, found), key=partial(_rank, layout), default=None)


def _weights(layout: MixedLayout) -> list[float]:
    return [runner.price or _NEARLY_FREE for runner in layout.runners]


def _rank(layout: MixedLayout, shards: list[MixedShard]) -> tuple[float, int]:
    """Costs within rounding are equal, and then fewer shards are better."""
    return float(f"{cost_of(layout, shards):.5g}"), len(shards)


def _counts_of(layout: MixedLayout, shards: Sequence[MixedShard]) -> Counts:
    return tuple(sum(shard.runner == at for shard in shards) for at in range(len(layout.runners)))


def _changed(counts: Counts, runner: int, by: int) -> Counts:
    return (*counts[:runner], counts[runner] + by, *counts[runner + 1 :])


class _MixSearch:
    def __init__(
        self, layout: MixedLayout, pieces: list[MixedPiece], most: Counts, target: int
    ) -> None:
        self._layout, self._most, self._target = layout, most, target
        self._pieces, self._prices = pieces, _weights(layout)
        self._packed: dict[Counts, list[MixedShard]] = {}

    def sets_of_runners(self) -> list[tuple[int, ...]]:
        """Those that can do every piece in time."""
        layout = self._layout
        # Without the largest runner, nobody would notice the tests that only it collects or runs.
        required = {layout.runners.index(runner) for runner in largest(layout.runners)}
        options = {
            frozenset(at for at, floor in piece.floor.items() if floor <= self._target)
            for piece in self._pieces
        }
        sets = []
        for size in range(len(layout.runners), 0, -1):
            for runners in combinations(range(len(layout.runners)), size):
                if all(not wanted.isdisjoint(runners) for wanted in (required, *options)):
                    sets.append(runners)
                if len(sets) == _MOST_SETS:
                    return sets
        return sets

    def grow(self, runners: tuple[int, ...]) -> list[MixedShard] | None:
        """Add shards to the fewest that could do, until the target is met."""
        counts = self._fewest(runners)
        if counts is None:
            return None
        step = 1.0
        while slowest(shards := self._pack(counts)) > self._target:
            late = max(shards, key=lambda shard: shard.time).runner
            # A runner that is at its limit is relieved through the others, the cheapest first.
            by_price = sorted(runners, key=lambda at: (at != late, self._prices[at]))
            growing = next((at for at in by_price if counts[at] < self._most[at]), None)
            if growing is None:
                return None
            counts = _changed(
                counts, growing, min(int(step), self._most[growing] - counts[growing])
            )
            step *= 1.5
        return shards

    def descend(self, best: list[MixedShard] | None) -> list[MixedShard] | None:
        """Take a shard away or add one, for as long as that is cheaper."""
        while best is not None:
            tried = map(self._pack, self._neighbours(_counts_of(self._layout, best)))
            in_time = [shards for shards in tried if slowest(shards) <= self._target]
            cheapest = min([best, *in_time], key=partial(_rank, self._layout))
            if cheapest is best:
                break
            best = cheapest
        return best

    def _neighbours(self, counts: Counts) -> Iterator[Counts]:
        present = [at for at, count in enumerate(counts) if count]
        growing = [at for at in present if counts[at] < self._most[at]]
        for at in growing:
            yield _changed(counts, at, 1)
        for at in (at for at in present if counts[at] > 1):
            fewer = _changed(counts, at, -1)
            yield fewer
            yield from (_changed(fewer, other, 1) for other in growing if other != at)

    def _fewest(self, runners: tuple[int, ...]) -> Counts | None:
        """The shards that hold each piece on its cheapest runner, if they could be filled up."""
        layout, target = self._layout, self._target
        most = [count if at in runners else 0 for at, count in enumerate(self._most)]
        if mixed_bound(layout, most).load > target:
            return None
        work = {at: layout.cost(at, layout.imports[at]) for at in runners}
        for piece in self._pieces:
            in_time = [at for at in runners if piece.floor.get(at, math.inf) <= target]
            cheapest = min(in_time, key=lambda at: self._prices[at] * piece.on[at].own)
            work[cheapest] += piece.on[cheapest].own
        counts = [0] * len(most)
        for at in runners:
            room = max(target - layout.startup[at], 1)
            counts[at] = min(max(math.ceil(work[at] / room), 1), most[at])
        return tuple(counts)

    def _pack(self, counts: Counts) -> list[MixedShard]:
        if counts not in self._packed:
            packer = MixedPacker(self._layout, self._pieces, counts, self._prices)
            self._packed[counts] = improve_mix(packer.pack(self._target), self._target, _STEPS)
        return self._packed[counts]
