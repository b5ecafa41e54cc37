"""Packing pieces onto the shards of unlike runners.

First each piece gets a runner: the one where its weighted time is least, while there is room. Each
runner's pieces are then packed longest first. Last, a local search deals out the pieces of two
shards at a time, across runners too. The effort is counted in steps, so the plan is reproducible.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...durations.ids import file_of
from .mixed_pieces import MixedLayout, MixedPiece
from .packing import Bin
from .pieces import Piece
from .search import subset_loads

_CAPACITY_TRIES = 6
_DEALT = 11
"""All 2**11 ways to deal out this many pieces take well under a millisecond."""
_PARTNERS = 8
_MOST_EFFORT = 400_000
"""A step takes time by the pieces of its shards, and shards of many pieces are even already."""


class MixedShard:
    def __init__(
        self, layout: MixedLayout, runner: int, *, is_first: bool, pieces: Iterable[MixedPiece] = ()
    ) -> None:
        self._layout, self.runner, self.is_first = layout, runner, is_first
        imports = layout.imports[runner] if is_first else frozenset()
        self.bin = Bin(layout.costs[runner], [Piece((), layout.startup[runner], imports)])
        self.pieces: list[MixedPiece] = []
        self._floor = 0
        for piece in pieces:
            self.add(piece)

    @property
    def time(self) -> int:
        return max(self.bin.load, self._floor)

    def add(self, piece: MixedPiece) -> None:
        self.pieces.append(piece)
        self.bin.add(piece.on[self.runner])
        self._floor = max(self._floor, piece.floor[self.runner])

    def with_pieces(self, pieces: Iterable[MixedPiece]) -> MixedShard:
        return MixedShard(self._layout, self.runner, is_first=self.is_first, pieces=pieces)


def slowest(shards: Sequence[MixedShard]) -> int:
    return max(shard.time for shard in shards)


class MixedPacker:
    """Every piece must have a runner whose count is not 0."""

    def __init__(
        self,
        layout: MixedLayout,
        pieces: list[MixedPiece],
        counts: Sequence[int],
        weights: Sequence[float],
    ) -> None:
        self._layout, self._pieces, self._counts, self._weights = layout, pieces, counts, weights

    def fastest(self, bound: int) -> list[MixedShard]:
        """The best of a few packings. `bound` is a time that none can stay below."""
        best = self.pack(bound)
        low, high = bound, slowest(best)
        for _ in range(_CAPACITY_TRIES):
            capacity = (low + high) // 2
            shards = self.pack(capacity)
            if slowest(shards) < slowest(best):
                best = shards
            if slowest(shards) <= capacity:
                high = capacity
            else:
                low = capacity
        return best

    def pack(self, capacity: int) -> list[MixedShard]:
        """Aim at shards of `capacity`. What does not fit is packed all the same."""
        shards = []
        for runner, pieces in enumerate(self._by_runner(capacity)):
            if self._counts[runner]:
                shards += self._longest_first(runner, pieces)
        return shards

    def _by_runner(self, capacity: int) -> list[list[MixedPiece]]:
        layout, counts = self._layout, self._counts
        # One bin stands for all shards of a runner.
        pools = [
            Bin(layout.costs[at], [Piece((), count * layout.startup[at], layout.imports[at])])
            for at, count in enumerate(counts)
        ]
        ranked = [(piece, self._choices(piece, capacity)) for piece in self._pieces]
        ranked.sort(key=lambda pair: self._urgency(*pair), reverse=True)
        chosen: list[list[MixedPiece]] = [[] for _ in counts]
        for piece, choices in ranked:
            means = {
                at: (pools[at].load + piece.on[at].own + pools[at].extra(piece.on[at])) / counts[at]
                for at in choices
            }
            with_room = (at for at in choices if means[at] <= capacity)
            runner = next(with_room, min(choices, key=means.__getitem__))
            pools[runner].add(piece.on[runner])
            chosen[runner].append(piece)
        return chosen

    def _choices(self, piece: MixedPiece, capacity: int) -> list[int]:
        """The runners on which a piece can be done in time, the best first."""
        present = [at for at in piece.on if self._counts[at]]
        startup = self._layout.startup
        alone = {at: max(piece.floor[at], startup[at] + piece.on[at].own) for at in present}
        limit = max(capacity, min(alone.values()))
        in_time = [at for at in present if alone[at] <= limit]
        return sorted(in_time, key=lambda at: self._weights[at] * piece.on[at].own)

    def _urgency(self, piece: MixedPiece, choices: list[int]) -> tuple[float, int]:
        """The pieces that lose most on their second choice are served first."""
        own = piece.on[choices[0]].own
        if len(choices) == 1:
            return math.inf, own
        first, second = (self._weights[at] * piece.on[at].own for at in choices[:2])
        # Rounded, so that pieces of nearly equal loss go longest first.
        return round(second / first, 2), own

    def _longest_first(self, runner: int, pieces: list[MixedPiece]) -> list[MixedShard]:
        shards = [
            MixedShard(self._layout, runner, is_first=number == 0)
            for number in range(self._counts[runner])
        ]
        loads = [shard.bin.load for shard in shards]
        importers: dict[str, set[int]] = defaultdict(set)
        for piece in sorted(pieces, key=lambda each: -each.on[runner].own):
            file = file_of(piece.tests[0])
            candidates = {0, loads.index(min(loads)), *importers[file]}
            _, at = min((loads[i] + shards[i].bin.extra(piece.on[runner]), i) for i in candidates)
            shards[at].add(piece)
            loads[at] = shards[at].bin.load
            if piece.on[runner].keys:
                importers[file].add(at)
        return shards


def improve_mix(shards: list[MixedShard], good_enough: int, steps: int) -> list[MixedShard]:
    """Search until the slowest shard is `good_enough`, or the steps are spent."""
    shards = list(shards)
    search = _MixedLocalSearch()
    pieces_a_shard = sum(len(shard.pieces) for shard in shards) // len(shards)
    steps = min(steps, _MOST_EFFORT // max(pieces_a_shard, 1))
    for step in range(steps if len(shards) > 1 else 0):
        order = sorted(range(len(shards)), key=lambda at: shards[at].time)
        if shards[order[-1]].time <= good_enough:
            break
        # The fastest shards may be on a runner that can take nothing, so others get a turn too.
        # Evening out two others gains nothing at once, but offers the slowest new trades.
        rank = len(order) - 1 if step % 4 else 1 + search.below(len(order) - 1)
        partner = search.below(min(rank, _PARTNERS) if step % 2 else rank)
        slow, fast = order[rank], order[partner]
        if dealt := search.deal(shards[slow], shards[fast]):
            shards[slow], shards[fast] = dealt
    return shards


class _MixedLocalSearch:
    def __init__(self) -> None:
        # Only random() is promised to give the same numbers in every Python version.
        self._random = random.Random(0).random

    def below(self, count: int) -> int:
        return int(self._random() * count)

    def deal(self, slow: MixedShard, fast: MixedShard) -> tuple[MixedShard, MixedShard] | None:
        """The two shards with some of their pieces dealt out again, if that is faster."""
        ours = self._movable(slow, fast, _DEALT // 2 + 1, slow.time)
        if not ours:
            return None
        theirs = self._movable(fast, slow, _DEALT - len(ours), slow.time)
        dealt = ours + theirs
        # Bit i of an index says that piece i goes to the slow shard; reversed, to the fast one.
        slow_times = _times(slow, ours, dealt)
        fast_times = _times(fast, theirs, dealt)[::-1]
        worse = np.maximum(slow_times, fast_times)
        best = int(np.argmin(worse * 4 + np.minimum(slow_times, fast_times)))
        if worse[best] >= slow.time:
            return None
        slow_pieces = [piece for piece in slow.pieces if piece not in ours]
        fast_pieces = [piece for piece in fast.pieces if piece not in theirs]
        for i, piece in enumerate(dealt):
            (slow_pieces if best >> i & 1 else fast_pieces).append(piece)
        return slow.with_pieces(slow_pieces), fast.with_pieces(fast_pieces)

    def _movable(
        self, shard: MixedShard, to: MixedShard, most: int, limit: int
    ) -> list[MixedPiece]:
        movable = [piece for piece in shard.pieces if piece.floor.get(to.runner, limit) < limit]
        return [movable.pop(self.below(len(movable))) for _ in range(min(most, len(movable)))]


def _times(
    shard: MixedShard, taken: list[MixedPiece], dealt: list[MixedPiece]
) -> NDArray[np.int64]:
    """The shard's time without `taken`, with every subset of `dealt`."""
    runner = shard.runner
    leaving = [piece.on[runner] for piece in taken]
    loads = subset_loads(shard.bin, leaving, [piece.on[runner] for piece in dealt])
    floors = np.empty_like(loads)
    floors[0] = max((p.floor[runner] for p in shard.pieces if p not in taken), default=0)
    for i, piece in enumerate(dealt):
        np.maximum(floors[: 1 << i], piece.floor[runner], out=floors[1 << i : 2 << i])
    return np.maximum(loads, floors)
