"""The move of both local searches: deal a few pieces out again between two shards.

Every way to deal them is tried at once, in an array with an entry for each subset of the pieces.
Bit i of an index says that piece i is in the subset.
"""

from __future__ import annotations

import random
from collections import Counter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .packing import Bin
from .pieces import Piece

DEALT = 11
"""All 2**11 ways to deal out this many pieces take well under a millisecond."""
PARTNERS = 8
"""A slow shard trades mainly with this many of the fastest, which have the most room."""

_T = TypeVar("_T")


class SeededChoices:
    """Random choices that are the same on every machine, as a plan must be."""

    def __init__(self) -> None:
        # Only random() is promised to give the same numbers in every Python version.
        self._random = random.Random(0).random

    def below(self, count: int) -> int:
        return int(self._random() * count)

    def take(self, items: list[_T], most: int) -> list[_T]:
        """Remove up to `most` items from the list, and return them."""
        return [items.pop(self.below(len(items))) for _ in range(min(most, len(items)))]


def subset_loads(shard: Bin, taken: list[Piece], dealt: list[Piece]) -> NDArray[np.int64]:
    """The shard's load without `taken`, with every subset of `dealt`."""
    leaving = Counter(key for piece in taken for key in piece.keys)
    freed = {key for key, count in leaving.items() if shard.users[key] == count}
    loads = np.empty(1 << len(dealt), dtype=np.int64)
    loads[0] = shard.load - sum(piece.own for piece in taken)
    loads[0] -= sum(shard.costs[key] for key in freed)

    # For each import or fixture that the shard lacks, a mask of the pieces that need it.
    needed_by: Counter[str] = Counter()
    for i, piece in enumerate(dealt):
        # Each piece doubles the entries: those so far, and the same with this piece.
        bit = 1 << i
        np.add(loads[:bit], piece.own, out=loads[bit : 2 * bit])
        for key in piece.keys:
            if key in freed or key not in shard.users:
                needed_by[key] |= bit

    # Costs that the same pieces need are added in one pass over the array.
    cost_by_mask: Counter[int] = Counter()
    for key, mask in needed_by.items():
        cost_by_mask[mask] += shard.costs[key]
    for mask, cost in cost_by_mask.items():
        needs_it = (np.arange(len(loads)) & mask) != 0
        loads[needs_it] += cost
    return loads


def best_deal(
    dealt: list[_T], slow_loads: NDArray[np.int64], fast_loads: NDArray[np.int64], to_beat: int
) -> tuple[list[_T], list[_T]] | None:
    """The pieces for the slow shard and those for the fast one; None if no deal beats `to_beat`.

    Each array has one shard's load with every subset of `dealt`.
    """
    # The fast shard gets what the slow one does not. Reversing the array inverts each index.
    fast_loads = fast_loads[::-1]
    slower = np.maximum(slow_loads, fast_loads)
    faster = np.minimum(slow_loads, fast_loads)
    # The faster shard counts a little too, so that a deal does not repeat imports for no gain.
    best = int(np.argmin(slower * 4 + faster))
    if slower[best] >= to_beat:
        return None
    for_slow = []
    for_fast = []
    for i, piece in enumerate(dealt):
        if best & (1 << i):
            for_slow.append(piece)
        else:
            for_fast.append(piece)
    return for_slow, for_fast
