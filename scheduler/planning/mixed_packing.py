"""Packing pieces onto the shards of unlike runners.

First each piece gets a runner: the one where its weighted time is least, while there is room. Each
runner's pieces are then packed longest first. Last, a local search deals out the pieces of two
shards at a time, across runners too. The effort is counted in steps, so the plan is reproducible.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...durations.ids import file_of
from .dealing import DEALT, PARTNERS, SeededChoices, best_deal, subset_loads
from .mixed_pieces import MixedLayout, MixedPiece
from .packing import Bin
from .pieces import Piece

_CAPACITY_TRIES = 6
"""Each try is a whole packing, and halves the range of capacities."""
_MOST_EFFORT = 400_000
"""A step takes time by the pieces of its shards, and shards of many pieces are even already."""


class MixedShard:
    """One shard of one runner while it is packed. A runner's first shard imports every file."""

    def __init__(
        self, layout: MixedLayout, runner: int, *, is_first: bool, pieces: Iterable[MixedPiece] = ()
    ) -> None:
        self._layout = layout
        self.runner = runner
        self.is_first = is_first
        imports = layout.imports[runner] if is_first else frozenset()
        startup = Piece((), layout.startup[runner], imports)
        self.bin = Bin(layout.costs[runner], [startup])
        self.pieces: list[MixedPiece] = []
        self._floor = 0
        for piece in pieces:
            self.add(piece)

    @property
    def time(self) -> int:
        """The load as the workers share it, but no less than the longest unit, which one runs."""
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
    """Packs pieces onto `counts` shards of each runner, where `weights` price the runners' time.

    Every piece must have a runner whose count is not 0.
    """

    def __init__(
        self,
        layout: MixedLayout,
        pieces: list[MixedPiece],
        counts: Sequence[int],
        weights: Sequence[float],
    ) -> None:
        self._layout = layout
        self._pieces = pieces
        self._counts = counts
        self._weights = weights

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
        """Give each piece to its best runner with room, or else to the one that is least full."""
        layout = self._layout
        # One bin stands for all shards of a runner.
        pools = []
        for runner, count in enumerate(self._counts):
            startup = Piece((), count * layout.startup[runner], layout.imports[runner])
            pools.append(Bin(layout.costs[runner], [startup]))
        ranked = [(piece, self._choices(piece, capacity)) for piece in self._pieces]
        ranked.sort(key=lambda pair: self._urgency(*pair), reverse=True)

        pieces_by_runner: list[list[MixedPiece]] = [[] for _ in pools]
        for piece, choices in ranked:
            mean_loads = {}
            for runner in choices:
                pool = pools[runner]
                load = pool.load + piece.on[runner].own + pool.extra(piece.on[runner])
                mean_loads[runner] = load / self._counts[runner]
            with_room = [runner for runner in choices if mean_loads[runner] <= capacity]
            chosen = with_room[0] if with_room else min(choices, key=mean_loads.__getitem__)
            pools[chosen].add(piece.on[chosen])
            pieces_by_runner[chosen].append(piece)
        return pieces_by_runner

    def _choices(self, piece: MixedPiece, capacity: int) -> list[int]:
        """The runners on which a piece can be done in time, the best first."""
        startup = self._layout.startup
        time_alone = {}
        for runner, on_runner in piece.on.items():
            if self._counts[runner]:
                time_alone[runner] = max(piece.floor[runner], startup[runner] + on_runner.own)
        # A piece that is too long everywhere goes where it is shortest.
        limit = max(capacity, min(time_alone.values()))
        in_time = [runner for runner, time in time_alone.items() if time <= limit]
        return sorted(in_time, key=lambda runner: self._weights[runner] * piece.on[runner].own)

    def _urgency(self, piece: MixedPiece, choices: list[int]) -> tuple[float, int]:
        """The pieces that lose most on their second choice are served first."""
        own = piece.on[choices[0]].own
        if len(choices) == 1:
            return math.inf, own
        first, second = (self._weights[runner] * piece.on[runner].own for runner in choices[:2])
        # Rounded, so that pieces of nearly equal loss go longest first.
        return round(second / first, 2), own

    def _longest_first(self, runner: int, pieces: list[MixedPiece]) -> list[MixedShard]:
        shards = [
            MixedShard(self._layout, runner, is_first=number == 0)
            for number in range(self._counts[runner])
        ]
        loads = [shard.bin.load for shard in shards]
        importers: dict[str, set[int]] = defaultdict(set)
        for piece in sorted(pieces, key=lambda piece: -piece.on[runner].own):
            file = file_of(piece.tests[0])
            on_runner = piece.on[runner]
            # Besides the lightest shard, try those that import the file, as the first does.
            lightest = loads.index(min(loads))
            candidates = {0, lightest, *importers[file]}
            _, chosen = min((loads[i] + shards[i].bin.extra(on_runner), i) for i in candidates)
            shards[chosen].add(piece)
            loads[chosen] = shards[chosen].bin.load
            if on_runner.keys:
                importers[file].add(chosen)
        return shards


def improve_mix(shards: list[MixedShard], good_enough: int, steps: int) -> list[MixedShard]:
    """Search until the slowest shard is `good_enough`, or the steps are spent."""
    shards = list(shards)
    if len(shards) == 1:
        return shards
    choices = SeededChoices()
    pieces_a_shard = sum(len(shard.pieces) for shard in shards) // len(shards)
    steps = min(steps, _MOST_EFFORT // max(pieces_a_shard, 1))
    for step in range(steps):
        fastest_first = sorted(range(len(shards)), key=lambda index: shards[index].time)
        if shards[fastest_first[-1]].time <= good_enough:
            break
        slow_rank, fast_rank = _ranks_to_trade(step, len(shards), choices)
        slow = fastest_first[slow_rank]
        fast = fastest_first[fast_rank]
        new_pair = _deal(shards[slow], shards[fast], choices)
        if new_pair is not None:
            shards[slow], shards[fast] = new_pair
    return shards


def _ranks_to_trade(step: int, count: int, choices: SeededChoices) -> tuple[int, int]:
    """The places of a slower and a faster shard, among `count` that are sorted fastest first."""
    slow_rank = count - 1
    if step % 4 == 0:
        # Evening out two others gains nothing at once, but offers the slowest new trades.
        slow_rank = 1 + choices.below(count - 1)
    if step % 2 == 0:
        # The fastest shards may be on a runner that can take nothing, so others get a turn too.
        return slow_rank, choices.below(slow_rank)
    return slow_rank, choices.below(min(slow_rank, PARTNERS))


def _deal(
    slow: MixedShard, fast: MixedShard, choices: SeededChoices
) -> tuple[MixedShard, MixedShard] | None:
    """The two shards with some of their pieces dealt out again, if that is faster."""
    from_slow = choices.take(_movable(slow, fast.runner, slow.time), DEALT // 2 + 1)
    if not from_slow:
        return None
    from_fast = choices.take(_movable(fast, slow.runner, slow.time), DEALT - len(from_slow))
    dealt = from_slow + from_fast
    slow_times = _subset_times(slow, from_slow, dealt)
    fast_times = _subset_times(fast, from_fast, dealt)
    deal = best_deal(dealt, slow_times, fast_times, slow.time)
    if deal is None:
        return None
    for_slow, for_fast = deal
    slow_kept = [piece for piece in slow.pieces if piece not in from_slow]
    fast_kept = [piece for piece in fast.pieces if piece not in from_fast]
    return slow.with_pieces(slow_kept + for_slow), fast.with_pieces(fast_kept + for_fast)


def _movable(shard: MixedShard, runner: int, limit: int) -> list[MixedPiece]:
    """The shard's pieces that `runner` may have, and could finish in less than `limit`."""
    return [piece for piece in shard.pieces if piece.floor.get(runner, limit) < limit]


def _subset_times(
    shard: MixedShard, taken: list[MixedPiece], dealt: list[MixedPiece]
) -> NDArray[np.int64]:
    """The shard's time without `taken`, with every subset of `dealt`. See `dealing`."""
    runner = shard.runner
    leaving = [piece.on[runner] for piece in taken]
    coming = [piece.on[runner] for piece in dealt]
    loads = subset_loads(shard.bin, leaving, coming)
    floors = np.empty_like(loads)
    floors_of_kept = (piece.floor[runner] for piece in shard.pieces if piece not in taken)
    floors[0] = max(floors_of_kept, default=0)
    for i, piece in enumerate(dealt):
        bit = 1 << i
        np.maximum(floors[:bit], piece.floor[runner], out=floors[bit : 2 * bit])
    return np.maximum(loads, floors)
