"""From a suite to a plan whose shards are on unlike runners."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from ...durations.errors import ShardctlError
from ...durations.ids import file_of
from ...durations.settings.runners import Runner
from ...durations.units import show_seconds
from ..digest import digest
from ..results.events import MAX_SHARDS
from .cheapest_mix import cheapest_mix, cost_of, counts_of
from .eligibility import MixedSuite, eligible_units
from .mix import Mix
from .mixed_bounds import MixedBound, mixed_bound
from .mixed_packing import MixedPacker, MixedShard, improve_mix, slowest
from .mixed_pieces import MixedLayout
from .pieces import MICROSECONDS, show_microseconds
from .plan import MIXED_VERSION, Guesses, PlannedShard, PlanRules, ShardPlan
from .rule_making import most_common
from .units import Keep

_CLOSE = 1.002
"""Measured times vary by far more than this; a closer search gains nothing."""
_STEPS = 3000
"""Of the local search: a second or two, which a mixed plan spends once and not in every shard."""


def make_mixed_plan(
    mixed: MixedSuite, counts: Mapping[Runner, int], *, keep: Keep | None = None
) -> ShardPlan:
    """Divide a suite among so many shards of each runner that the slowest is soonest done."""
    if sum(counts.values()) > MAX_SHARDS:
        raise ShardctlError(
            f"cannot plan {sum(counts.values())} shards", hint=f"give at most {MAX_SHARDS:,} in all"
        )
    layout = MixedLayout(mixed, eligible_units(mixed, keep))
    numbers = [counts[runner] for runner in layout.runners]
    shards, bound = _fastest(layout, numbers, mixed_bound(layout, numbers))
    return _plan(layout, shards, bound, keep)


def plan_cheapest_mix(
    mixed: MixedSuite,
    most: Mapping[Runner, int | None],
    seconds: float,
    *,
    keep: Keep | None = None,
) -> ShardPlan:
    """The cheapest plan found that meets a target time, with at `most` so many of each runner."""
    layout = MixedLayout(mixed, eligible_units(mixed, keep))
    # More shards than atoms would stay empty.
    useful = min(max(len(layout.atoms), 1), MAX_SHARDS // len(layout.runners))
    limits = tuple(min(most[runner] or useful, useful) for runner in layout.runners)
    target = max(round(seconds * MICROSECONDS), 1)
    bound = mixed_bound(layout, limits)
    shards = cheapest_mix(layout, limits, target)
    if shards is None and bound.load <= target:
        # The search by price can miss a target that only the fastest packing meets.
        shards, bound = _fastest(layout, list(limits), bound)
    if shards is None or slowest(shards) > target:
        best = show_microseconds(slowest(shards) if shards else bound.load)
        raise ShardctlError(
            f"no mix of these runners meets a target of {show_seconds(seconds)}: {bound.reason}",
            hint=f"give a target above {best}, or allow more or faster runners",
        )
    numbers = counts_of(layout, shards)
    bound = mixed_bound(layout, numbers, reached=slowest(shards))
    return _plan(layout, shards, bound, keep)


def _fastest(
    layout: MixedLayout, counts: list[int], bound: MixedBound
) -> tuple[list[MixedShard], MixedBound]:
    """The best packing found, and the bound as far as that packing raises it."""
    shards = _packed(layout, counts, bound)
    if slowest(shards) > bound.load * _CLOSE:
        closer = mixed_bound(layout, counts, reached=slowest(shards))
        if closer.load > bound.load:  # Its weights know that some tests are too long for a runner.
            bound = closer
            shards = min(shards, _packed(layout, counts, closer), key=slowest)
    return shards, bound


def _packed(layout: MixedLayout, counts: list[int], bound: MixedBound) -> list[MixedShard]:
    """Pack each way to cut the suite, and improve the best packing."""
    packings = []
    for pieces in layout.cuttings(sum(counts), bound.weights):
        packer = MixedPacker(layout, pieces, counts, bound.weights)
        packings.append(packer.fastest(bound.load))
    good_enough = math.ceil(bound.load * _CLOSE)
    return improve_mix(min(packings, key=slowest), good_enough, _STEPS)


def _plan(
    layout: MixedLayout, packed: list[MixedShard], bound: MixedBound, keep: Keep | None
) -> ShardPlan:
    shards = [_planned_shard(layout, index, shard) for index, shard in enumerate(packed, 1)]
    rules = _rules(layout, packed, shards, keep)
    assert rules.mix is not None
    guesses = []
    for shard, described in zip(packed, shards, strict=True):
        suite = layout.suites[shard.runner]
        workers = layout.runners[shard.runner].workers
        guessed_tests = [test for test in described.tests if test in suite.guessed]
        guesses += [suite.seconds[test] / workers for test in guessed_tests]
    makespan = max(shard.seconds for shard in shards)
    plan = ShardPlan(
        version=MIXED_VERSION,
        digest=digest(rules),
        profile=", ".join(dict.fromkeys(runner.profile for runner in rules.mix.runners)),
        makespan=makespan,
        lower_bound=min(makespan, bound.load / MICROSECONDS),
        limit=bound.reason,
        guessed=Guesses(len(guesses), 0, round(math.fsum(guesses), 6)),
        entangled=layout.suites[0].entangled,
        shards=shards,
        rules=rules,
    )
    if all(runner.price is not None for runner in rules.mix.runners):
        plan.cost = round(cost_of(layout, packed), 6)
    return plan


def _planned_shard(layout: MixedLayout, index: int, shard: MixedShard) -> PlannedShard:
    overhead = layout.startup[shard.runner] + layout.cost(shard.runner, frozenset(shard.bin.users))
    tests = sorted(test for piece in shard.pieces for test in piece.tests)
    name = layout.runners[shard.runner].name
    return PlannedShard(index, shard.time / MICROSECONDS, overhead / MICROSECONDS, tests, name)


def _rules(
    layout: MixedLayout, packed: list[MixedShard], shards: list[PlannedShard], keep: Keep | None
) -> PlanRules:
    """Rules that list every known test with its shard."""
    counts = Counter(shard.runner for shard in packed)
    mix = Mix([layout.runners[runner] for runner in counts], list(counts.values()))
    rules = PlanRules(len(shards), keep=keep, mix=mix)
    groups = {test: group for suite in layout.suites for test, group in suite.groups.items()}
    for shard in shards:
        for test in shard.tests:
            file = file_of(test)
            mix.tests.setdefault(file, {})[test.removeprefix(file)] = shard.index
            if test in groups:
                rules.groups[groups[test]] = shard.index
    # A file's new tests go to a shard of the largest runner that imports the file in any case.
    for file, places in mix.tests.items():
        importers = [shard for shard in places.values() if shard in mix.default_shards]
        rules.files[file] = most_common(importers) if importers else mix.default_shards[0]
    return rules
