"""Packing pieces onto shards, longest first, with imports and fixtures loaded once a shard."""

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
"""Each try is a whole packing, and halves the range of capacities."""
_EXPENSIVE = WORTH_A_COST // 4
"""A piece prefers a shard that has loaded its import or fixture only if the piece is shorter than
this many times that cost. Nearer to `WORTH_A_COST`, the parts of a cut file would all rejoin."""


class Bin:
    """One shard while it is packed: its pieces, and their time with imports and fixtures."""

    def __init__(self, costs: dict[str, int], pieces: list[Piece] | None = None) -> None:
        self.costs = costs
        self.pieces: list[Piece] = []
        self.users: dict[str, int] = {}
        """For each import or fixture, how many of the pieces need it."""
        self.load = 0
        for piece in pieces or ():
            self.add(piece)

    def extra(self, piece: Piece) -> int:
        """The time of the piece's imports and fixtures that this shard has not loaded yet."""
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
        pieces = sorted(pieces, key=lambda piece: -layout.load_alone(piece))
    elif count > 1:
        pieces = sorted(pieces, key=lambda piece: -piece.own)
    best = _greedy(layout, pieces, count, capacity=0)
    if not layout.costs:
        return best
    # Sharing a cost helps only while the shard has room, so look for the least room that works.
    low, high = bound, longest(best)
    for _ in range(_CAPACITY_TRIES):
        if high - low <= high // 200:  # At most half a percent is left to gain.
            break
        capacity = (low + high) // 2
        bins = _greedy(layout, pieces, count, capacity)
        if longest(bins) < longest(best):
            best = bins
        if longest(bins) <= capacity:
            high = longest(bins)
        else:
            low = capacity
    return best


def longest(bins: list[Bin]) -> int:
    """The load of the slowest shard."""
    return max(shard.load for shard in bins)


def cut(layout: Layout, count: int, bound: int) -> list[Piece]:
    """The suite in pieces that are each worth the imports and fixtures that they need."""
    if count == 1:
        return layout.pieces
    share = layout.total // count
    finest = 0
    if len(layout.tests) > MOST_PARTS:
        finest = layout.total // max(MOST_PARTS, 8 * count)
    assumed = round(layout.suite.assumed_import * MICROSECONDS)
    users = Counter(key for piece in layout.pieces for key in piece.keys)
    pieces = []
    for piece in layout.pieces:
        if piece.own <= finest:
            pieces.append(piece)
            continue
        # What many files need, every shard loads anyway.
        private = layout.cost(key for key in piece.keys if users[key] <= count) + assumed
        size = max(finest, private * WORTH_A_COST)
        if layout.load_alone(piece) > bound:  # It fits no shard, and so is cut whatever that costs.
            size = min(size, share // 4)
        pieces += layout.split(piece, size)
    return pieces


def _greedy(layout: Layout, pieces: list[Piece], count: int, capacity: int) -> list[Bin]:
    """Give each piece to the lightest shard, or to one with room that has its expensive costs.

    The loop runs for every piece of every packing, which is why its steps are not functions.
    """
    bins = [Bin(layout.costs) for _ in range(count)]
    heap = [(0, index) for index in range(count)]
    shards_with: dict[str, set[int]] = defaultdict(set)
    swings = [[0] * len(SAMPLE_WEIGHTS) for _ in bins]
    for piece in pieces:
        # A load in the heap is brought up to date only when it comes to the top.
        load, chosen = heap[0]
        while load != bins[chosen].load:
            heapq.heapreplace(heap, (bins[chosen].load, chosen))
            load, chosen = heap[0]

        expensive: list[str] = []
        if piece.keys:
            expensive = [key for key in piece.keys if layout.costs[key] * _EXPENSIVE > piece.own]
            candidates = {chosen}
            for key in expensive:
                if chosen not in shards_with[key]:
                    candidates |= shards_with[key]
            if len(candidates) > 1:
                chosen = _best_of(candidates, bins, piece, capacity)

        if piece.swings:
            # Only shards that save the piece the same costs may take it instead.
            saving = [shards_with[key] for key in expensive if chosen in shards_with[key]]
            as_cheap = set(range(count)).intersection(*saving)
            _, chosen = min((_unevenness(bins[i], swings[i], piece), i) for i in as_cheap)
            for age, swing in enumerate(piece.swings):
                swings[chosen][age] += swing

        for key in piece.keys:
            shards_with[key].add(chosen)
        bins[chosen].add(piece)
    return bins


def _unevenness(shard: Bin, swings: list[int], piece: Piece) -> int:
    """Ranks shards by how much the piece would add to their squared loads, over all samples.

    So pieces that were slow in the same run go to different shards.
    """
    total = 0
    for weight, shard_swing, piece_swing in zip(SAMPLE_WEIGHTS, swings, piece.swings, strict=True):
        total += weight * (shard.load + shard_swing) * (piece.own + piece_swing)
    return total


def _best_of(candidates: set[int], bins: list[Bin], piece: Piece, capacity: int) -> int:
    """The shard with room that the piece costs least, or else the one that is done soonest."""
    ranks = []
    for index in candidates:
        shard = bins[index]
        extra = shard.extra(piece)
        load = shard.load + piece.own + extra
        # All shards with room tie on this, so that `extra` decides between them.
        overfull_load = load if load > capacity else capacity
        ranks.append((overfull_load, extra, shard.load, index))
    return min(ranks)[-1]
