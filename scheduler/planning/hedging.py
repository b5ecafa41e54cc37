"""Packing so that the shards are even by each of the last three samples, not only by the estimates.

An estimate is a median, so it follows a change one run late. Where many tests have changed, the
next run is more like the last one, and a packing that is even by the medians alone does badly.
"""

from __future__ import annotations

import heapq
from itertools import accumulate

from .packing import SAMPLE_WEIGHTS, Bin, cut, longest, pack_pieces
from .pieces import MICROSECONDS, Layout, Piece

MOST_LOSS = 1.5
"""If all those changes were outliers, the slowest shard takes at most this many times as long.
A tighter limit gives up much of the gain where single tests swing by most of a shard's time."""

_LEAST_GAIN = MICROSECONDS // 20
_LEAST_GAIN_IN = 200
"""A gain under 50 ms, or under one part in this many, is jitter, and not worth a second packing."""

_DAMPINGS = (1, 2, 4)
"""Where the changes at full size would lose too much, they are divided by the next of these."""

_MOST_COMPARISONS = 8_000
"""Each swinging piece is held against every shard. This many take about 15 ms."""


def hedge(samples: Samples, bins: list[Bin], bound: int, room: int | None = None) -> list[Bin]:
    """`bins`, or a packing that the recent samples favour. No load is raised above `room`."""
    layout = samples.layout
    slowest = samples.slowest(bins)
    worthwhile = slowest - max(_LEAST_GAIN, slowest // _LEAST_GAIN_IN)
    if samples.even(bins) >= worthwhile:
        return bins
    ceiling = round(longest(bins) * MOST_LOSS)
    if room is not None:
        ceiling = min(ceiling, room)
    pieces = cut(layout, len(bins), bound)
    for damping in _DAMPINGS:
        hedged = _pack(samples, pieces, len(bins), bound, damping)
        if longest(hedged) <= ceiling:
            return hedged if samples.slowest(hedged) < worthwhile else bins
    return bins


class Samples:
    """How far the recent samples of any range of tests are from their estimates."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._deviation_before: list[list[int]] = []
        """For each sample and position, the sum of the deviations of all tests before it."""
        deviations = layout.suite.deviations
        for age in range(len(SAMPLE_WEIGHTS)):
            column = [0] * len(layout.tests)
            for position, test in enumerate(layout.tests):
                if test in deviations:
                    deviation = round(deviations[test][age] * MICROSECONDS)
                    # No test can take less than no time.
                    column[position] = max(deviation, -layout.own[position])
            self._deviation_before.append([0, *accumulate(_without_outlier(column))])

    def deviations(self, pieces: list[Piece]) -> list[int]:
        """For each sample, the deviation of all these pieces together."""
        totals = [0] * len(self._deviation_before)
        for piece in pieces:
            for start, end in piece.ranges:
                for age, before in enumerate(self._deviation_before):
                    totals[age] += before[end] - before[start]
        return totals

    def slowest(self, bins: list[Bin]) -> int:
        """The slowest shard's load by each sample, averaged."""
        loads_by_shard = []
        for shard in bins:
            deviations = self.deviations(shard.pieces)
            loads_by_shard.append([shard.load + deviation for deviation in deviations])
        loads_by_sample = zip(*loads_by_shard, strict=True)
        return _average([max(loads) for loads in loads_by_sample])

    def even(self, bins: list[Bin]) -> int:
        """What `slowest` would be if all shards were alike."""
        deviation = _average([before[-1] for before in self._deviation_before])
        return (sum(shard.load for shard in bins) + deviation) // len(bins)


def _without_outlier(deviations: list[int]) -> list[int]:
    """The largest counts only as far as the second goes, so one outlier changes no plan."""
    limit = heapq.nlargest(2, [0, *map(abs, deviations)])[-1]
    limited = list(deviations)
    for position, deviation in enumerate(deviations):
        if deviation > limit:
            limited[position] = limit
        elif deviation < -limit:
            limited[position] = -limit
    return limited


def _average(by_sample: list[int]) -> int:
    weighted = sum(weight * value for weight, value in zip(SAMPLE_WEIGHTS, by_sample, strict=True))
    return weighted // sum(SAMPLE_WEIGHTS)


def _pack(samples: Samples, pieces: list[Piece], count: int, bound: int, damping: int) -> list[Bin]:
    """Pack by the samples' average. The bins that are returned count the estimates again."""
    layout = samples.layout
    averaged = [_averaged(piece, samples.deviations([piece]), damping) for piece in pieces]
    swinging = [piece for piece in averaged if piece.swings]
    swinging.sort(key=lambda piece: -max(map(abs, piece.swings)))
    # Those that swing least are packed by their average alone.
    for piece in swinging[_MOST_COMPARISONS // count :]:
        piece.swings = ()
    growth = sum(piece.own for piece in averaged) - layout.total
    packed = pack_pieces(layout, averaged, count, bound + growth // count)
    originals = {piece.ranges: piece for piece in pieces}
    bins = []
    for shard in packed:
        bins.append(Bin(layout.costs, [originals[piece.ranges] for piece in shard.pieces]))
    return bins


def _averaged(piece: Piece, deviations: list[int], damping: int) -> Piece:
    """A copy of the piece that takes the samples' average time, and knows how each differs."""
    if not any(deviations):
        return piece
    average = _average(deviations)
    own = max(piece.own + average // damping, 1)
    swings = tuple((deviation - average) // damping for deviation in deviations)
    return Piece(piece.ranges, own, piece.keys, piece.tied, swings)
