"""From a suite to a plan. The result depends on the suite and the options, and on nothing else."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ...durations.errors import ShardctlError
from ...durations.estimates.suite import EstimatedSuite
from ...durations.ids import class_of, file_of, function_of
from ...durations.units import show_count, show_seconds
from ..digest import digest
from ..results.events import MAX_SHARDS, Lane
from .bounds import Bound, lower_bound, total_work
from .hedging import Samples, hedge
from .packing import Bin, longest, pack
from .pieces import MICROSECONDS, WHOLE_SUITE, WORTH_A_COST, Layout
from .plan import PLAIN_VERSION, VERSION, Guesses, Keep, PlannedShard, Rules, ShardPlan

SLOW_SECONDS = 60.0

_CLOSE = 1.0001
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
    room = round((seconds - suite.startup) * MICROSECONDS) + len(layout.tests)
    floor = lower_bound(layout, most)

    def meets(count: int) -> bool:
        return longest(planner.pack(count)) <= room

    if floor.load <= room:
        fewest = min(most, max(1, math.ceil(total_work(layout) / max(room, 1))))
        if count := _first(meets, fewest, most):
            return planner.plan(count, room)
    best = show_seconds(floor.load / MICROSECONDS + suite.startup)
    raise ShardctlError(
        f"no number of shards meets a target of {show_seconds(seconds)}: {floor.reason}",
        hint=f"give a target above {best}, or shorten that test",
    )


def _first(meets: Callable[[int], bool], low: int, most: int) -> int | None:
    high, step = low, 1
    while not meets(high):
        if high == most:
            return None
        low, high, step = high + 1, min(high + step, most), step * 2
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if meets(middle) else (middle + 1, high)
    return high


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
        self.lane = lane
        self.slow = _slow_tests(Layout(suite, keep), slow) if lane else frozenset()
        if lane == "slow" and not self.slow and len(suite.guessed) * 2 > len(suite.seconds):
            # The timings are lost, so any test may be slow. An empty lane would pass unchecked.
            self.slow = frozenset(suite.guessed)
        self.other_lane = len(suite.seconds)
        imports = suite.all_imports()
        if lane == "slow":
            suite = suite.part((test for test in suite.seconds if test in self.slow), ())
        elif lane == "fast":
            files = [*suite.files, *map(file_of, self.slow)]
            suite = suite.part((test for test in suite.seconds if test not in self.slow), files)
        self.other_lane -= len(suite.seconds)
        self.suite = suite
        if imports:  # One shard imports every file, and is given fewer tests for that.
            uses = {**suite.uses, WHOLE_SUITE: imports}
            suite = replace(suite, files={**suite.files, WHOLE_SUITE: 0.0}, uses=uses)
        self.layout = Layout(suite, keep)

    def pack(self, count: int, bound: int | None = None) -> list[Bin]:
        bound = bound or lower_bound(self.layout, count).load
        bins = pack(self.layout, count, bound)
        # Cheap imports are repeated on purpose, and the search would only undo that.
        even = min(sum(shard.load for shard in bins) // count, bound + bound // WORTH_A_COST)
        aim = max(bound, even) * _CLOSE_WITH_COSTS if self.layout.costs else bound * _CLOSE
        good_enough = math.ceil(aim)
        gap = longest(bins) - good_enough
        if gap > (_WORTH_A_SEARCH if self.layout.costs else 0):
            from .search import improve  # Importing numpy takes longer than most plans do.

            most_steps = gap // _WORTH_A_STEP if self.layout.costs else None
            bins = improve(self.layout, bins, good_enough, most_steps)
        return bins

    def forecast(self, count: int) -> Forecast:
        """The times of `plan`."""
        bound = lower_bound(self.layout, count)
        bins = self._final_bins(count, bound, None)
        return self._forecast([self._total(shard) for shard in bins], bound)

    def plan(self, count: int, room: int | None = None) -> ShardPlan:
        """`room` is the load that a target time allows."""
        suite, layout = self.suite, self.layout
        bound = lower_bound(layout, count)
        bins = self._final_bins(count, bound, room)
        bins.sort(key=lambda shard: not any(map(layout.is_whole_suite, shard.pieces)))
        places = [0] * len(layout.tests)
        for index, shard in enumerate(bins, 1):
            for start, end in (span for piece in shard.pieces for span in piece.ranges):
                places[start:end] = [index] * (end - start)
        place_of = dict(zip(layout.tests, places, strict=True))
        rules = _rules(layout, places, count)
        rules.files.pop(WHOLE_SUITE, None)
        rules.groups = {group: place_of[test] for test, group in suite.groups.items()}
        rules.lane, rules.slow = self.lane, self.slow
        shards = self._shards(bins, place_of)
        forecast = self._forecast([shard.seconds for shard in shards], bound)
        unseen = [seconds for seconds in suite.files.values() if seconds]
        guessed = math.fsum([*(suite.seconds[test] for test in suite.guessed), *unseen])
        return ShardPlan(
            version=VERSION if rules.spread_cases else PLAIN_VERSION,
            digest=digest(rules),
            profile=suite.profile,
            makespan=forecast.makespan,
            lower_bound=forecast.lower_bound,
            limit=forecast.limit,
            guessed=Guesses(len(suite.guessed), len(unseen), round(guessed, 6)),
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
        tests: list[list[str]] = [[] for _ in bins]
        for test in self.suite.seconds:
            tests[place_of[test] - 1].append(test)
        return [
            PlannedShard(at + 1, self._total(shard), round(self._overhead(shard), 6), tests[at])
            for at, shard in enumerate(bins)
        ]

    def _total(self, shard: Bin) -> float:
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
        tests = [test for start, end in atom.ranges for test in layout.tests[start:end]]
        known = [test for test in tests if test in suite.seconds and test not in suite.guessed]
        if any(suite.seconds[test] > threshold for test in known):
            slow.update(known)
    return frozenset(slow)


def _rules(layout: Layout, places: list[int], count: int) -> Rules:
    """Rules that put every known test where the packing did."""
    rules = Rules(count, keep=layout.keep)
    for start, end in layout.files:
        file = file_of(layout.tests[start])
        if places[start:end].count(places[start]) == end - start:
            rules.files[file] = places[start]
            continue
        rules.files[file] = _most_common(places[start:end])
        if file in layout.suite.files:
            rules.spread[file] = places[start:end]
            continue
        functions: dict[str, dict[str, int]] = defaultdict(dict)
        for test, place in zip(layout.tests[start:end], places[start:end], strict=True):
            function = function_of(test)
            functions[function][test[len(function) :]] = place
        rules.spread[file] = sorted(set(places[start:end]))
        for function, cases in functions.items():
            scope = (layout.keep == "class" and class_of(function)) or function
            rules.cuts[scope] = _most_common(list(cases.values()))
            if len(set(cases.values())) > 1:
                rules.cases[function] = cases
    rules.spread_cases = bool(rules.spread)
    return rules


def _most_common(places: list[int]) -> int:
    return places[0] if len(places) == 1 else Counter(places).most_common(1)[0][0]
