"""Packing pieces onto shards, longest first, with imports and fixtures paid once a shard."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict

from .pieces import MICROSECONDS, WORTH_A_COST, Layout, Piece

MOST_PARTS = 20_000
"""Files that are cheap to import are cut up, into single tests if that makes no more parts than
this. A file's tests tend to drift together, and spread over the shards that drift costs less."""

SAMPLE_WEIGHTS = (4, 1, 1)
"""Of a test's last three samples, the latest first. Real histories resemble their latest run most,
and any weight from a half to four fifths for it does as well."""

_CAPACITY_TRIES = 5
_DEAR = WORTH_A_COST // 4
"""A piece seeks a shard that already pays a cost only if it is under this many times that cost.
Well below `WORTH_A_COST`, or the parts of a file that was cut would all find together again."""


class Bin:
    """One shard's pieces and their real time."""

    def __init__(self, costs: dict[str, int], pieces: list[Piece] | None = None) -> None:
        self.costs = costs
        self.pieces: list[Piece] = []
        self.users: dict[str, int] = {}
        self.load = 0
        for piece in pieces or ():
            self.add(piece)

    def extra(self, piece: Piece) -> int:
        """What a piece needs that is not paid for here yet."""
        extra = 0
        for key in piece.keys:  # As in `add`, a plain loop halves the time of a packing.
            if key not in self.users:
                extra += self.costs[key]
        return extra

    def add(self, piece: Piece) -> None:
        self.pieces.append(piece)
        self.load += piece.own
        for key in piece.keys:
            users = self.users.get(key, 0)
            if not users:
                self.load += self.costs[key]
            self.users[key] = users + 1


def pack(layout: Layout, count: int, bound: int) -> list[Bin]:
    """The best of a few greedy packings. `bound` is a load that none can stay below."""
    return pack_pieces(layout, cut(layout, count, bound), count, bound)


def pack_pieces(layout: Layout, pieces: list[Piece], count: int, bound: int) -> list[Bin]:
    """`pack`, for pieces that are cut already."""
    if count > 1 and layout.costs:
        pieces = sorted(pieces, key=lambda piece: -piece.own - layout.cost(piece.keys))
    elif count > 1:
        pieces = sorted(pieces, key=lambda piece: -piece.own)
    best = _greedy(layout, pieces, count, capacity=0)
    if not layout.costs:
        return best
    # Sharing a cost pays only while the shard has room, so look for the least room that works.
    low, high = bound, longest(best)
    for _ in range(_CAPACITY_TRIES):
        if high - low <= high // 200:
            break
        capacity = (low + high) // 2
        bins = _greedy(layout, pieces, count, capacity)
        if longest(bins) < longest(best):
            best = bins
        low, high = (low, longest(bins)) if longest(bins) <= capacity else (capacity, high)
    return best


def longest(bins: list[Bin]) -> int:
    return max(shard.load for shard in bins)


def cut(layout: Layout, count: int, bound: int) -> list[Piece]:
    """The suite in pieces that are each worth the imports and fixtures that they need."""
    if count == 1:
        return layout.pieces
    share = layout.before[-1] // count
    finest = (
        layout.before[-1] // max(MOST_PARTS, 8 * count) if len(layout.tests) > MOST_PARTS else 0
    )
    assumed = round(layout.suite.assumed_import * MICROSECONDS)
    users = Counter(key for piece in layout.pieces for key in piece.keys)
    pieces = []
    for piece in layout.pieces:
        if piece.own <= finest:
            pieces.append(piece)
            continue
        # What many files need, every shard pays for anyway.
        private = layout.cost(key for key in piece.keys if users[key] <= count) + assumed
        size = max(finest, private * WORTH_A_COST)
        room = bound - layout.cost(piece.keys)
        pieces += layout.split(piece, size if piece.own <= room else min(size, share // 4))
    return pieces


def _greedy(layout: Layout, pieces: list[Piece], count: int, capacity: int) -> list[Bin]:
    """Each piece goes to the lightest shard, or to one with room that saves it a dear cost."""
    bins = [Bin(layout.costs) for _ in range(count)]
    heap = [(0, index) for index in range(count)]
    payers: dict[str, set[int]] = defaultdict(set)
    swings = [[0] * len(SAMPLE_WEIGHTS) for _ in bins]
    for piece in pieces:
        while heap[0][0] != bins[heap[0][1]].load:
            heapq.heapreplace(heap, (bins[heap[0][1]].load, heap[0][1]))
        chosen = heap[0][1]
        dear: list[str] = []
        if piece.keys:
            dear = [key for key in piece.keys if layout.costs[key] * _DEAR > piece.own]
            rivals = {chosen}
            for key in dear:
                if chosen not in payers[key]:
                    rivals |= payers[key]
            if len(rivals) > 1:
                chosen = _best_of(rivals, bins, piece, capacity)
        if piece.swings:
            saved = [payers[key] for key in dear if chosen in payers[key]]
            as_cheap = set(range(count)).intersection(*saved)
            chosen = min((_unevenness(bins[i], swings[i], piece), i) for i in as_cheap)[-1]
            for age, swing in enumerate(piece.swings):
                swings[chosen][age] += swing
        for key in piece.keys:
            payers[key].add(chosen)
        bins[chosen].add(piece)
    return bins


def _unevenness(shard: Bin, swings: list[int], piece: Piece) -> int:
    """Ranks shards by how much the piece would add to their squared loads, over all samples.

    So pieces that were slow in the same run go to different shards.
    """
    total = 0
    for weight, ours, its in zip(SAMPLE_WEIGHTS, swings, piece.swings, strict=True):
        total += weight * (shard.load + ours) * (piece.own + its)
    return total


def _best_of(rivals: set[int], bins: list[Bin], piece: Piece, capacity: int) -> int:
    """The shard with room that the piece costs least, or else the one that is done soonest."""
    ranks = []
    for index in rivals:
        shard = bins[index]
        extra = shard.extra(piece)
        load = shard.load + piece.own + extra
        ranks.append((load if load > capacity else capacity, extra, shard.load, index))
    return min(ranks)[-1]
