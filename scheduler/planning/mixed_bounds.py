"""What no plan on unlike runners can beat.

Give each runner's time any weight. A plan whose slowest shard takes T has at most
``T * sum(weight * shards)`` of weighted time, and must spend every runner's fixed costs and each
test's least weighted time. That bounds T whatever the weights are. The best weights give the
optimum for tests that may be divided at will, and say which runner each test belongs on.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...durations.units import show_count
from .mixed_pieces import MixedLayout
from .pieces import show_microseconds

_STEPS = 150
_SHRINK = 0.94
"""The steps can change a weight by a factor of 100,000 in all, and the last by 0.01%."""
_NEGLIGIBLE = 0.02
"""A runner with less than this share of the weighted time is not what limits the plan."""


@dataclass(frozen=True)
class MixedBound:
    """A time that the slowest shard of any plan takes at least, and the reason in words."""

    load: int
    """In microseconds, with start-up."""
    reason: str
    weights: list[float]
    """For each runner, the weight of its time that gave the best bound."""


def mixed_bound(layout: MixedLayout, counts: Sequence[int], reached: float = np.inf) -> MixedBound:
    """The highest bound for `counts` shards of each runner. Each atom must have a runner there.

    `reached` is the time of some plan. No better one has a test where that alone takes longer.
    """
    load, weights = _divided_work(layout, counts, reached)
    bound = MixedBound(load, _reason_for_weights(layout, counts, weights), weights)
    for index, runner in enumerate(layout.runners):
        first_shard = layout.startup[index] + layout.cost_of_all_imports(index)
        if counts[index] and first_shard > bound.load:
            takes = show_microseconds(first_shard)
            reason = f"the first {runner.name} shard takes {takes} to import all files"
            bound = MixedBound(first_shard, reason, weights)
        crowded = _crowded(layout, counts, index, reached)
        if crowded > bound.load:
            reason = f"the longest tests that need {runner.name} leave none of its shards free"
            bound = MixedBound(crowded, reason, weights)
    for atom in layout.atoms:
        alone, fastest = min((floor, index) for index, floor in atom.floor.items() if counts[index])
        if alone > bound.load:
            what = "one test" if len(atom.tests) == 1 else "a set of tests that stay together"
            where = layout.runners[fastest].name
            reason = (
                f"{what} takes {show_microseconds(alone)} at best, on {where} ({atom.tests[0]})"
            )
            bound = MixedBound(alone, reason, weights)
    return bound


def _reason_for_weights(layout: MixedLayout, counts: Sequence[int], weights: list[float]) -> str:
    shares = [weight * count for weight, count in zip(weights, counts, strict=True)]
    limiting = []
    for runner, count, share in zip(layout.runners, counts, shares, strict=True):
        if share > _NEGLIGIBLE * sum(shares):
            limiting.append(show_count(count, f"{runner.name} shard"))
    return f"the work, shared in the best way by {' and '.join(limiting)}"


def _crowded(layout: MixedLayout, counts: Sequence[int], runner: int, reached: float) -> int:
    """A bound from the tests that only this runner can have.

    Of its N longest on its N shards, either two share a shard, or the first shard has one beside
    its imports.
    """
    count = counts[runner]
    times = []
    for atom in layout.atoms:
        able = [index for index, floor in atom.floor.items() if counts[index] and floor <= reached]
        if able == [runner]:
            times.append(atom.on[runner].own)
    if count < 2 or len(times) < count:
        return 0
    *_, second_shortest, shortest = heapq.nlargest(count, times)
    imports = layout.cost_of_all_imports(runner)
    return layout.startup[runner] + shortest + min(imports, second_shortest)


def _divided_work(
    layout: MixedLayout, counts: Sequence[int], reached: float
) -> tuple[int, list[float]]:
    """The bound that the module's docstring explains, with the best weights that were found."""
    # A row for each atom and a column for each runner, with infinity where it cannot run.
    times = np.full((len(layout.atoms), len(counts)), np.inf)
    for row, atom in enumerate(layout.atoms):
        for runner, piece in atom.on.items():
            if counts[runner] and atom.floor[runner] <= reached:
                times[row, runner] = piece.own
    shards = np.array(counts, dtype=float)
    fixed = np.zeros(len(counts))
    for runner, count in enumerate(counts):
        if count:
            fixed[runner] = count * layout.startup[runner] + layout.cost_of_all_imports(runner)

    rows = np.arange(len(times))
    weights = np.ones(len(counts))
    step = 1.0
    best = 0.0
    best_weights = weights
    for _ in range(_STEPS):
        cheapest_runners = np.argmin(times * weights, axis=1)
        chosen_times = times[rows, cheapest_runners]
        work = fixed + np.bincount(cheapest_runners, chosen_times, minlength=len(counts))
        bound = float((weights * work).sum() / (weights * shards).sum())
        if bound > best:
            best = bound
            best_weights = weights
        # The time of a runner that is overloaded at these weights is worth more.
        is_overloaded = work > bound * shards
        weights = np.where(is_overloaded, weights * (1 + step), weights)
        step *= _SHRINK
    return int(best), best_weights.tolist()
