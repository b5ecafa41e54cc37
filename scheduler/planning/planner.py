"""From a suite to a plan. The result depends on the suite and the options, and on nothing else."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ...durations.errors import ShardctlError
from ...durations.estimates.suite import EstimatedSuite
from ...durations.ids import file_of
from ...durations.units import show_count, show_seconds
from ..digest import digest
from ..results.events import MAX_SHARDS, Lane
from .bounds import Bound, lower_bound, total_work
from .hedging import Samples, hedge
from .packing import Bin, longest, pack
from .pieces import MICROSECONDS, WHOLE_SUITE, WORTH_A_COST, Layout
from .plan import PLAIN_VERSION, VERSION, Guesses, Keep, PlannedShard, ShardPlan
from .rule_making import rules_for

SLOW_SECONDS = 60.0
"""By default, a test that takes longer belongs to the slow lane."""

_CLOSE = 1.0001
"""The search ends once the slowest shard is within this factor of the lower bound."""
_CLOSE_WITH_COSTS = 1.005
"""Measured imports and fixtures vary by far more than this; a closer search gains nothing."""

_WORTH_A_SEARCH = MICROSECONDS // 4
_WORTH_A_STEP = MICROSECONDS // 100
"""Every shard plans for itself, so the search must cost less than it can win. Loading it takes a
tenth of a second, and with imports and fixtures a step takes about a millisecond."""


def make_plan(
    suite: EstimatedSuite,
    shards: int,
    *,
    keep: Keep | None = None,
    lane: Lane | None = None,
    slow_threshold: float = SLOW_SECONDS,
) -> ShardPlan:
    """Divide a suite so that the slowest shard, imports and fixtures included, is soonest done."""
    if not 1 <= shards <= MAX_SHARDS:
        raise ShardctlError(
            f"cannot plan {shards} shards", hint=f"give a number from 1 to {MAX_SHARDS:,}"
        )
    return Planner(suite, keep, lane, slow_threshold).plan(shards)


def plan_for_target(
    suite: EstimatedSuite,
    seconds: float,
    *,
    keep: Keep | None = None,
    lane: Lane | None = None,
    slow_threshold: float = SLOW_SECONDS,
) -> ShardPlan:
    """The plan with the fewest shards that meets a target time."""
    planner = Planner(suite, keep, lane, slow_threshold)
    layout = planner.layout
    most = max(1, min(len(layout.tests), MAX_SHARDS))
    # Rounding may have added up to a microsecond to each test.
    room = round((seconds - suite.startup) * MICROSECONDS) + len(layout.tests)
    floor = lower_bound(layout, most)

    def meets(count: int) -> bool:
        return longest(planner.pack(count)) <= room

    if floor.load <= room:
        fewest = min(most, max(1, math.ceil(total_work(layout) / max(room, 1))))
        count = _fewest_shards(meets, fewest, most)
        if count is not None:
            return planner.plan(count, room)
    best = show_seconds(floor.load / MICROSECONDS + suite.startup)
    raise ShardctlError(
        f"no number of shards meets a target of {show_seconds(seconds)}: {floor.reason}",
        hint=f"give a target above {best}, or shorten that test",
    )


def _fewest_shards(meets: Callable[[int], bool], low: int, most: int) -> int | None:
    """The first count from `low` to `most` that meets the target.

    Each question costs a packing, and the answer is mostly near `low`. So the search goes up in
    doubling steps, and then bisects the last step.
    """
    high = low
    step = 1
    while not meets(high):
        if high == most:
            return None
        low = high + 1
        high = min(high + step, most)
        step *= 2
    return bisect_left(range(high), True, lo=low, key=meets)


@dataclass(frozen=True)
class Forecast:
    """A plan's times, without the work of writing its rules."""

    shards: int
    makespan: float
    machine_seconds: float
    """All shards' time together, which CI bills."""
    lower_bound: float
    limit: str


class Planner:
    """One suite, laid out once for plans of any number of shards."""

    def __init__(
        self, suite: EstimatedSuite, keep: Keep | None, lane: Lane | None, slow: float
    ) -> None:
        """`slow` is the seconds from which a test belongs to the slow lane."""
        self.lane = lane
        self.slow = _slow_tests(Layout(suite, keep), slow) if lane else frozenset()
        is_mostly_guessed = len(suite.guessed) * 2 > len(suite.seconds)
        if lane == "slow" and not self.slow and is_mostly_guessed:
            # The timings are lost, so any test may be slow. An empty lane would pass unchecked.
            self.slow = frozenset(suite.guessed)
        self.suite = _part_for_lane(suite, lane, self.slow)
        self.other_lane = len(suite.seconds) - len(self.suite.seconds)
        self.layout = Layout(_with_import_of_all_files(self.suite, suite.all_imports()), keep)

    def pack(self, count: int, bound: int | None = None) -> list[Bin]:
        """A greedy packing, which the local search improves if that is worth its time."""
        bound = bound or lower_bound(self.layout, count).load
        bins = pack(self.layout, count, bound)
        if self.layout.costs:
            # Cheap imports are repeated on purpose, and the search would only undo that.
            mean_load = sum(shard.load for shard in bins) // count
            with_repeats = min(mean_load, bound + bound // WORTH_A_COST)
            good_enough = math.ceil(max(bound, with_repeats) * _CLOSE_WITH_COSTS)
            gap = longest(bins) - good_enough
            is_worth_a_search = gap > _WORTH_A_SEARCH
            most_steps = gap // _WORTH_A_STEP
        else:
            good_enough = math.ceil(bound * _CLOSE)
            is_worth_a_search = longest(bins) > good_enough
            most_steps = None
        if not is_worth_a_search:
            return bins
        from .search import improve  # Importing numpy takes longer than most plans do.

        return improve(self.layout, bins, good_enough, most_steps)

    def forecast(self, count: int) -> Forecast:
        """The times of `plan`."""
        bound = lower_bound(self.layout, count)
        bins = self._final_bins(count, bound, None)
        return self._forecast([self._total(shard) for shard in bins], bound)

    def plan(self, count: int, room: int | None = None) -> ShardPlan:
        """The plan for `count` shards. `room` is the load that a target time allows."""
        suite = self.suite
        layout = self.layout
        bound = lower_bound(layout, count)
        bins = self._final_bins(count, bound, room)
        # The shard that imports all files must be shard 1.
        bins.sort(key=lambda shard: not any(map(layout.is_whole_suite, shard.pieces)))
        places = [0] * len(layout.tests)
        for index, shard in enumerate(bins, 1):
            for piece in shard.pieces:
                for start, end in piece.ranges:
                    places[start:end] = [index] * (end - start)
        place_of = dict(zip(layout.tests, places, strict=True))
        rules = rules_for(layout, places, count)
        rules.groups = {group: place_of[test] for test, group in suite.groups.items()}
        rules.lane = self.lane
        rules.slow = self.slow
        shards = self._shards(bins, place_of)
        forecast = self._forecast([shard.seconds for shard in shards], bound)
        return ShardPlan(
            version=VERSION if rules.spread_cases else PLAIN_VERSION,
            digest=digest(rules),
            profile=suite.profile,
            makespan=forecast.makespan,
            lower_bound=forecast.lower_bound,
            limit=forecast.limit,
            guessed=_guesses(suite),
            other_lane=self.other_lane,
            entangled=suite.entangled,
            shards=shards,
            rules=rules,
        )

    def _final_bins(self, count: int, bound: Bound, room: int | None) -> list[Bin]:
        bins = self.pack(count, bound.load)
        if count == 1 or not self.suite.deviations:
            return bins
        return hedge(self._samples, bins, bound.load, room)

    def _forecast(self, totals: list[float], bound: Bound) -> Forecast:
        makespan = max(totals)
        least = round(bound.load / MICROSECONDS + self.suite.startup, 6)
        return Forecast(
            shards=len(totals),
            makespan=makespan,
            machine_seconds=round(math.fsum(totals), 6),
            lower_bound=min(makespan, least),
            limit=bound.reason if self.layout.tests else f"{show_count(0, 'test')} to run",
        )

    def _shards(self, bins: list[Bin], place_of: dict[str, int]) -> list[PlannedShard]:
        tests_by_shard: dict[int, list[str]] = defaultdict(list)
        for test in self.suite.seconds:  # In the suite's order, which the layout does not keep.
            tests_by_shard[place_of[test]].append(test)
        shards = []
        for index, shard in enumerate(bins, 1):
            overhead = round(self._overhead(shard), 6)
            shards.append(PlannedShard(index, self._total(shard), overhead, tests_by_shard[index]))
        return shards

    def _total(self, shard: Bin) -> float:
        """A shard's seconds, from the estimates as they were before rounding."""
        seconds: list[float] = []
        for piece in shard.pieces:
            for start, end in piece.ranges:
                seconds += self.layout.seconds[start:end]
        return round(math.fsum(seconds) + self._overhead(shard), 6)

    def _overhead(self, shard: Bin) -> float:
        return math.fsum([self.suite.startup, *(self.suite.costs[key] for key in shard.users)])

    @cached_property
    def _samples(self) -> Samples:
        return Samples(self.layout)


def _slow_tests(layout: Layout, threshold: float) -> frozenset[str]:
    """Tests known to be over the threshold, with those that they must not be parted from."""
    suite = layout.suite
    slow: set[str] = set()
    for atom in layout.long_atoms(round(threshold * MICROSECONDS)):
        tests = layout.tests_of(atom)
        known = [test for test in tests if test in suite.seconds and test not in suite.guessed]
        if any(suite.seconds[test] > threshold for test in known):
            slow.update(known)
    return frozenset(slow)


def _part_for_lane(
    suite: EstimatedSuite, lane: Lane | None, slow: frozenset[str]
) -> EstimatedSuite:
    if lane == "slow":
        return suite.part([test for test in suite.seconds if test in slow], ())
    if lane == "fast":
        # The fast lane runs every new test, and so imports the files of the slow tests too.
        files = [*suite.files, *map(file_of, slow)]
        return suite.part([test for test in suite.seconds if test not in slow], files)
    return suite


def _with_import_of_all_files(suite: EstimatedSuite, imports: tuple[str, ...]) -> EstimatedSuite:
    """One shard imports every file. Packing that like a file gives the shard fewer tests."""
    if not imports:
        return suite
    files = {**suite.files, WHOLE_SUITE: 0.0}
    uses = {**suite.uses, WHOLE_SUITE: imports}
    return replace(suite, files=files, uses=uses)


def _guesses(suite: EstimatedSuite) -> Guesses:
    of_tests = [suite.seconds[test] for test in suite.guessed]
    of_files = [seconds for seconds in suite.files.values() if seconds]
    return Guesses(len(of_tests), len(of_files), round(math.fsum(of_tests + of_files), 6))
