"""Improving a packing by a deterministic local search.

One move covers all others: take some pieces of two shards and try every way to deal them out
again. When that stalls, the slowest shard's pieces are cut finer, and then shaken loose.
The effort is counted in steps, never in time, so that every machine finds the same plan.
"""

from __future__ import annotations

from itertools import combinations

from . import exact
from .dealing import DEALT, PARTNERS, SeededChoices, best_deal, subset_loads
from .packing import Bin, longest
from .pieces import Layout

_MOST_SWAPS = 8
"""How many random swaps one shake may make. With fewer, the search tends to return to the packing
at which it was stuck. With more, it loses what was good in that packing."""

# The search's effort, set by judgement: more steps may even out the shards a little further, and
# every shard that plans for itself waits for them. Steps, unlike seconds, give each the same plan.
# Few, long pieces are the hard case. With many, the greedy packing is nearly even already.
_FEW_PIECES = 64
_STEPS_FOR_FEW = 2000
_STEPS_FOR_MANY = 400
_FURTHER_STEPS_A_SHARD = 4
"""With more shards, more of them take a turn at being the slowest."""

_FINEST = 400
"""The slowest shard's pieces are not cut below its load divided by this. A finer cut could gain
only a quarter of a percent, and each further piece slows the search."""


def improve(
    layout: Layout, bins: list[Bin], good_enough: int, most_steps: int | None = None
) -> list[Bin]:
    """Search until the slowest shard is `good_enough`, or the steps are spent."""
    has_few_pieces = sum(len(shard.pieces) for shard in bins) <= _FEW_PIECES
    if has_few_pieces:
        steps = _STEPS_FOR_FEW
    else:
        steps = _STEPS_FOR_MANY + _FURTHER_STEPS_A_SHARD * len(bins)
    if most_steps is not None:
        steps = min(steps, most_steps)
    search = _LocalSearch(layout, bins, steps)
    best = list(bins)
    while search.steps > 0 and longest(best) > good_enough:
        has_moved = search.relieve_slowest()
        if not has_moved and has_few_pieces:
            has_moved = search.even_out_others()
        if has_moved:
            if longest(search.bins) < longest(best):
                best = list(search.bins)
        elif not search.cut_slowest():
            search.shake()
    if longest(best) <= good_enough:
        return best
    return _solve_exactly(best, good_enough)


def _solve_exactly(bins: list[Bin], good_enough: int) -> list[Bin]:
    """A better packing by the exact search, if these pieces suit it and it finds one."""
    pieces = [piece for shard in bins for piece in shard.pieces]
    if len(pieces) > exact.MOST_PIECES or any(piece.keys for piece in pieces):
        return bins
    pieces.sort(key=lambda piece: -piece.own)
    sizes = [piece.own for piece in pieces]
    masks = exact.best_packing(sizes, len(bins), longest(bins), good_enough)
    if masks is None:
        return bins
    solved = []
    for mask in masks:
        chosen = [piece for i, piece in enumerate(pieces) if mask & (1 << i)]
        solved.append(Bin({}, chosen))
    return solved


class _LocalSearch:
    """A packing and the moves on it. A move makes new bins, so a copy of `bins` stays as it is."""

    def __init__(self, layout: Layout, bins: list[Bin], steps: int) -> None:
        self.bins = list(bins)
        self.steps = steps
        """How many are left."""
        self._layout = layout
        self._settled: set[tuple[Bin, Bin]] = set()
        """The pairs for which every deal of all their pieces has been tried."""
        self._choices = SeededChoices()

    def relieve_slowest(self) -> bool:
        """Trade between the slowest shard and a fast one. Says whether that has helped."""
        *others, slowest = self._by_load()
        return any(self._even_out(slowest, other) for other in others[:PARTNERS])

    def even_out_others(self) -> bool:
        """Gain nothing at once, but offer the slowest shard other trades."""
        *others, _ = self._by_load()
        pairs = combinations(others[:PARTNERS], 2)
        return any(self._even_out(slow, fast) for fast, slow in pairs)

    def cut_slowest(self) -> bool:
        """Cut the slowest shard's pieces into thirds. Says whether any could be cut."""
        slowest = self._by_load()[-1]
        shard = self.bins[slowest]
        finest = shard.load // _FINEST
        parts = []
        for piece in shard.pieces:
            parts += self._layout.split(piece, max(piece.own // 3, finest))
        self.bins[slowest] = Bin(shard.costs, parts)
        return len(parts) > len(shard.pieces)

    def shake(self) -> None:
        """Swap a few pieces at random, even for the worse."""
        self.steps -= 1
        for _ in range(1 + self._choices.below(_MOST_SWAPS)):
            self._swap()

    def _swap(self) -> None:
        count = len(self.bins)
        first = self._choices.below(count)
        second = (first + 1 + self._choices.below(count - 1)) % count  # Any but the first.
        first_pieces = list(self.bins[first].pieces)
        second_pieces = list(self.bins[second].pieces)
        from_first = self._choices.take(first_pieces, 1)
        from_second = self._choices.take(second_pieces, 1)
        self.bins[first] = Bin(self._layout.costs, first_pieces + from_second)
        self.bins[second] = Bin(self._layout.costs, second_pieces + from_first)

    def _even_out(self, slow: int, fast: int) -> bool:
        pair = self.bins[slow], self.bins[fast]
        if pair in self._settled:
            return False
        self.steps -= 1
        new_pair = self._deal(*pair)
        if new_pair is not None:
            self.bins[slow], self.bins[fast] = new_pair
        if sum(len(shard.pieces) for shard in pair) <= DEALT:
            self._settled.add(new_pair or pair)
        return new_pair is not None

    def _by_load(self) -> list[int]:
        """The shards' indices, the fastest first."""
        return sorted(range(len(self.bins)), key=lambda index: self.bins[index].load)

    def _deal(self, slow: Bin, fast: Bin) -> tuple[Bin, Bin] | None:
        """The two shards with some of their pieces dealt out again, if that is faster."""
        slow_kept = list(slow.pieces)
        fast_kept = list(fast.pieces)
        # The slow shard gives the larger half, and more if the fast one has too few.
        from_slow = self._choices.take(slow_kept, max(DEALT - len(fast.pieces), DEALT // 2 + 1))
        from_fast = self._choices.take(fast_kept, DEALT - len(from_slow))
        dealt = from_slow + from_fast
        slow_loads = subset_loads(slow, from_slow, dealt)
        fast_loads = subset_loads(fast, from_fast, dealt)
        deal = best_deal(dealt, slow_loads, fast_loads, slow.load)
        if deal is None:
            return None
        for_slow, for_fast = deal
        return Bin(slow.costs, slow_kept + for_slow), Bin(fast.costs, fast_kept + for_fast)
