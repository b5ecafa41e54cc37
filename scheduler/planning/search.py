"""Improving a packing by a deterministic local search.

One move covers all others: take some pieces of two shards and try every way to deal them out
again. When that stalls, the slowest shard's pieces are cut finer, and then shaken loose.
The effort is counted in steps, never in time, so that every machine finds the same plan.
"""

from __future__ import annotations

import random
from collections import Counter
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from . import exact
from .packing import Bin, longest
from .pieces import Layout, Piece

_DEALT = 11
_PARTNERS = 8
_SWAPS = 8
_FEW_PIECES = 64
_STEPS_FOR_FEW = 2000
_STEPS_FOR_MANY = 400
_FINEST = 400


def improve(
    layout: Layout, bins: list[Bin], good_enough: int, most_steps: int | None = None
) -> list[Bin]:
    """Search until the slowest shard is `good_enough`, or the steps are spent."""
    few = sum(len(shard.pieces) for shard in bins) <= _FEW_PIECES
    steps = _STEPS_FOR_FEW if few else _STEPS_FOR_MANY + 4 * len(bins)
    search = _LocalSearch(layout, bins, steps if most_steps is None else min(steps, most_steps))
    best = list(bins)
    while search.steps > 0 and longest(best) > good_enough:
        if search.relieve_slowest() or (few and search.even_out_others()):
            if longest(search.bins) < longest(best):
                best = list(search.bins)
        elif not search.cut_slowest():
            search.shake()
    return _solve(layout, best, good_enough) if longest(best) > good_enough else best


def _solve(layout: Layout, bins: list[Bin], good_enough: int) -> list[Bin]:
    pieces = sorted((piece for shard in bins for piece in shard.pieces), key=lambda p: -p.own)
    if len(pieces) > exact.MOST_PIECES or any(piece.keys for piece in pieces):
        return bins
    masks = exact.best_packing([p.own for p in pieces], len(bins), longest(bins), good_enough)
    if masks is None:
        return bins
    return [Bin({}, [p for i, p in enumerate(pieces) if mask >> i & 1]) for mask in masks]


class _LocalSearch:
    def __init__(self, layout: Layout, bins: list[Bin], steps: int) -> None:
        self.layout = layout
        self.bins = list(bins)
        self.steps = steps
        self.settled: set[tuple[Bin, Bin]] = set()
        # Only random() is promised to give the same numbers in every Python version.
        self.random = random.Random(0).random

    def relieve_slowest(self) -> bool:
        *others, slowest = self._by_load()
        return any(self._even_out(slowest, other) for other in others[:_PARTNERS])

    def even_out_others(self) -> bool:
        """Gain nothing at once, but offer the slowest shard other trades."""
        pairs = combinations(self._by_load()[:-1][:_PARTNERS], 2)
        return any(self._even_out(slow, fast) for fast, slow in pairs)

    def cut_slowest(self) -> bool:
        slowest = self._by_load()[-1]
        shard = self.bins[slowest]
        finest = shard.load // _FINEST
        parts = [
            part
            for piece in shard.pieces
            for part in self.layout.split(piece, max(piece.own // 3, finest))
        ]
        self.bins[slowest] = Bin(shard.costs, parts)
        return len(parts) > len(shard.pieces)

    def shake(self) -> None:
        """Swap a few pieces at random, even for the worse."""
        self.steps -= 1
        for _ in range(1 + int(self.random() * _SWAPS)):
            self._swap()

    def _swap(self) -> None:
        first = int(self.random() * len(self.bins))
        second = (first + 1 + int(self.random() * (len(self.bins) - 1))) % len(self.bins)
        (ours, rest), (theirs, other) = (self._pick(self.bins[i], 1) for i in (first, second))
        self.bins[first] = Bin(self.layout.costs, rest + theirs)
        self.bins[second] = Bin(self.layout.costs, other + ours)

    def _even_out(self, slow: int, fast: int) -> bool:
        pair = self.bins[slow], self.bins[fast]
        if pair in self.settled:
            return False
        self.steps -= 1
        dealt = self._deal(*pair)
        if dealt is not None:
            self.bins[slow], self.bins[fast] = dealt
        if sum(len(shard.pieces) for shard in pair) <= _DEALT:
            self.settled.add(dealt or pair)
        return dealt is not None

    def _by_load(self) -> list[int]:
        return sorted(range(len(self.bins)), key=lambda index: self.bins[index].load)

    def _pick(self, shard: Bin, count: int) -> tuple[list[Piece], list[Piece]]:
        rest = list(shard.pieces)
        picked = [rest.pop(int(self.random() * len(rest))) for _ in range(min(count, len(rest)))]
        return picked, rest

    def _deal(self, slow: Bin, fast: Bin) -> tuple[Bin, Bin] | None:
        ours, ours_kept = self._pick(slow, max(_DEALT - len(fast.pieces), _DEALT // 2 + 1))
        theirs, theirs_kept = self._pick(fast, _DEALT - len(ours))
        dealt = ours + theirs
        # Bit i of an index says that piece i goes to the slow shard; reversed, to the fast one.
        slow_loads = subset_loads(slow, ours, dealt)
        fast_loads = subset_loads(fast, theirs, dealt)[::-1]
        worse = np.maximum(slow_loads, fast_loads)
        best = int(np.argmin(worse * 4 + np.minimum(slow_loads, fast_loads)))
        if worse[best] >= slow.load:
            return None
        for i, piece in enumerate(dealt):
            (ours_kept if best >> i & 1 else theirs_kept).append(piece)
        return Bin(slow.costs, ours_kept), Bin(fast.costs, theirs_kept)


def subset_loads(shard: Bin, taken: list[Piece], dealt: list[Piece]) -> NDArray[np.int64]:
    """The shard's load without `taken`, with every subset of `dealt`."""
    leaving = Counter(key for piece in taken for key in piece.keys)
    freed = {key for key, count in leaving.items() if shard.users[key] == count}
    loads = np.empty(1 << len(dealt), dtype=np.int64)
    loads[0] = shard.load - sum(piece.own for piece in taken)
    loads[0] -= sum(shard.costs[key] for key in freed)
    needed_by: Counter[str] = Counter()
    for i, piece in enumerate(dealt):
        np.add(loads[: 1 << i], piece.own, out=loads[1 << i : 2 << i])
        for key in piece.keys:
            if key in freed or key not in shard.users:
                needed_by[key] |= 1 << i
    costs: Counter[int] = Counter()
    for key, mask in needed_by.items():
        costs[mask] += shard.costs[key]
    for mask, cost in costs.items():
        loads[np.arange(len(loads)) & mask != 0] += cost
    return loads
