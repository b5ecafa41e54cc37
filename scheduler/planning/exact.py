"""The best packing of a few pieces that share no costs, by branch and bound.

Few, long tests are where local search gets stuck. Shards are filled one at a time: each takes the
longest piece left and a subset of the others that wastes no more room than there is to spare.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

MOST_PIECES = 30
_STEPS = 2500.0


def best_packing(sizes: list[int], count: int, to_beat: int, good_enough: int) -> list[int] | None:
    """For each shard a bit mask of its `sizes` (longest first); None if nothing better is found."""
    search = _ExactSearch(sizes, to_beat - 1, good_enough)
    search.fill(list(range(len(sizes))), count, [], 0)
    return search.best


class _ExactSearch:
    def __init__(self, sizes: list[int], capacity: int, good_enough: int) -> None:
        self.sizes = sizes
        self.capacity = capacity
        self.good_enough = good_enough
        self.steps = _STEPS
        self.best: list[int] | None = None

    def fill(self, left: list[int], count: int, filled: list[int], longest: int) -> None:
        total = sum(self.sizes[i] for i in left)
        if count == 1 or not left:
            if max(longest, total) <= self.capacity:
                self.best = [*filled, sum(1 << i for i in left), *[0] * (count - 1)]
                self.capacity = max(longest, total) - 1
            return
        self.steps -= 1
        for load, mask in self._subsets(left, total - (count - 1) * self.capacity):
            if self.steps <= 0 or self.capacity < max(self.good_enough, longest):
                return
            if total - (count - 1) * self.capacity <= load <= self.capacity:
                rest = [i for i in left if not mask >> i & 1]
                self.fill(rest, count - 1, [*filled, mask], max(longest, load))

    def _subsets(self, left: list[int], least: int) -> Iterator[tuple[int, int]]:
        """Subsets with the first piece and a load from `least` to the capacity."""
        loads, masks = self._all(left[1::2], self.sizes[left[0]], 1 << left[0])
        other_loads, other_masks = self._all(left[2::2], 0, 0)
        order = np.argsort(other_loads, kind="stable")
        other_loads, other_masks = other_loads[order], other_masks[order]
        starts = np.searchsorted(other_loads, least - loads)
        ends = np.searchsorted(other_loads, self.capacity - loads, side="right")
        for i in np.flatnonzero(starts < ends):
            for j in range(ends[i] - 1, starts[i] - 1, -1):
                self.steps -= 0.02
                yield int(loads[i] + other_loads[j]), int(masks[i] | other_masks[j])

    def _all(
        self, pieces: list[int], load: int, mask: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        table = np.empty((1 << len(pieces), 2), dtype=np.int64)
        table[0] = load, mask
        for i, piece in enumerate(pieces):
            np.add(table[: 1 << i], (self.sizes[piece], 1 << piece), out=table[1 << i : 2 << i])
        return table[:, 0], table[:, 1]
