"""The best packing of a few pieces that share no costs, by branch and bound.

Few, long tests are where local search gets stuck. Shards are filled one at a time: each takes the
longest piece left and a subset of the others that wastes no more room than there is to spare.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

MOST_PIECES = 30
"""The subsets of half of the pieces are tabled, so each two further pieces double the tables."""
_STEPS = 2500.0
"""The effort of a search, where filling one shard is a step. Steps keep the plan reproducible.
More steps solve more of the hard cases, and delay every plan whose search does not finish."""
_STEPS_A_SUBSET = 0.02
"""Looking at a subset is far cheaper than filling a shard. It must still count, or one shard with
very many subsets could take any time."""


def best_packing(sizes: list[int], count: int, to_beat: int, good_enough: int) -> list[int] | None:
    """For each shard a bit mask of its `sizes` (longest first); None if nothing better is found."""
    search = _ExactSearch(sizes, to_beat - 1, good_enough)
    search.fill(list(range(len(sizes))), count, [], 0)
    return search.best


class _ExactSearch:
    """A piece is an index into `sizes`, and a set of pieces is a bit mask."""

    def __init__(self, sizes: list[int], capacity: int, good_enough: int) -> None:
        self.sizes = sizes
        self.capacity = capacity
        """The highest load that would improve on the best packing so far."""
        self.good_enough = good_enough
        self.steps = _STEPS
        self.best: list[int] | None = None

    def fill(self, left: list[int], count: int, filled: list[int], longest: int) -> None:
        """Pack the pieces `left` onto `count` shards. The slowest of `filled` takes `longest`."""
        total = sum(self.sizes[piece] for piece in left)
        if count == 1 or not left:
            slowest = max(longest, total)
            if slowest <= self.capacity:
                last_shard = sum(1 << piece for piece in left)
                empty_shards = [0] * (count - 1)
                self.best = [*filled, last_shard, *empty_shards]
                self.capacity = slowest - 1
            return
        self.steps -= 1
        for load, mask in self._subsets(left, total - (count - 1) * self.capacity):
            if self.steps <= 0 or self.capacity < max(self.good_enough, longest):
                return
            # The capacity may have shrunk since the subsets were chosen.
            least = total - (count - 1) * self.capacity
            if least <= load <= self.capacity:
                rest = [piece for piece in left if not mask & (1 << piece)]
                self.fill(rest, count - 1, [*filled, mask], max(longest, load))

    def _subsets(self, left: list[int], least: int) -> Iterator[tuple[int, int]]:
        """Subsets with the first piece and a load from `least` to the capacity.

        The other pieces are parted into two halves. For each subset of one half, a binary search
        finds the subsets of the other that fit with it.
        """
        first = left[0]
        loads, masks = self._all_subsets(left[1::2], self.sizes[first], 1 << first)
        other_loads, other_masks = self._all_subsets(left[2::2], 0, 0)
        order = np.argsort(other_loads, kind="stable")
        other_loads = other_loads[order]
        other_masks = other_masks[order]
        starts = np.searchsorted(other_loads, least - loads)
        ends = np.searchsorted(other_loads, self.capacity - loads, side="right")
        for i in np.flatnonzero(starts < ends):
            for j in reversed(range(starts[i], ends[i])):  # The fullest first.
                self.steps -= _STEPS_A_SUBSET
                yield int(loads[i] + other_loads[j]), int(masks[i] | other_masks[j])

    def _all_subsets(
        self, pieces: list[int], load: int, mask: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The load and the mask of every subset of `pieces`, on top of `load` and `mask`."""
        table = np.empty((1 << len(pieces), 2), dtype=np.int64)
        table[0] = load, mask
        for i, piece in enumerate(pieces):
            # Each piece doubles the rows: those so far, and the same with this piece.
            rows = 1 << i
            np.add(table[:rows], (self.sizes[piece], 1 << piece), out=table[rows : 2 * rows])
        return table[:, 0], table[:, 1]
