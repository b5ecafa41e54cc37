"""The planner's forecast for each number of shards, and which number to use."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass

from ..durations.estimates.suite import EstimatedSuite
from ..durations.units import show_count
from ..scheduler.planning.bounds import lower_bound
from ..scheduler.planning.pieces import MICROSECONDS
from ..scheduler.planning.plan import Keep
from ..scheduler.planning.planner import SLOW_SECONDS, Forecast, Planner
from ..scheduler.results.events import Lane
from .time_text import show_time

_SHARD_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_SHARD_COUNTS_OF_LARGE_SUITE = (1, 4, 16, 64)
_LARGE_SUITE = 20_000
"""With more tests than this, each plan takes a good part of a second, so fewer are made."""

# Both are ratios of one wait to a shorter one.
_NO_GAIN = 1.01
_NEARLY_AS_FAST = 1.05
_LEAST_EFFICIENCY = 0.75
"""Efficiency is the time on one shard, divided by the wait times the number of shards."""


@dataclass(frozen=True)
class PlanOptions:
    """The options of ``shardctl plan`` that change a forecast."""

    keep: Keep | None = None
    lane: Lane | None = None
    slow_threshold: float = SLOW_SECONDS

    def planner(self, suite: EstimatedSuite) -> Planner:
        return Planner(suite, self.keep, self.lane, self.slow_threshold)


@dataclass(frozen=True)
class Recommendation:
    """The number of shards to use, and the page's sentences about it."""

    shards: int
    action: str
    reason: str


class ScalingCurve:
    """One suite's forecast for each number of shards. Each forecast is made only once."""

    def __init__(self, suite: EstimatedSuite, options: PlanOptions) -> None:
        self.suite = suite
        self.options = options
        self.planner = options.planner(suite)
        self.is_large = len(suite.seconds) > _LARGE_SUITE
        self._forecasts: dict[int, Forecast] = {}
        self._bound = lower_bound(self.planner.layout, _SHARD_COUNTS[-1])
        self.points = self._make_points()
        """The forecasts that a recommendation chooses from, by rising number of shards.

        They do not depend on the number in use now, so following a recommendation cannot change it.
        """

    def at(self, shards: int) -> Forecast:
        if shards not in self._forecasts:
            self._forecasts[shards] = self.planner.forecast(shards)
        return self._forecasts[shards]

    @property
    def plateau(self) -> float:
        """The longest wait that still counts as being as good as the shortest."""
        fastest = min(point.makespan for point in self.points)
        plateau = fastest * _NO_GAIN
        # The planner names a number beyond which more shards gain nothing. They may still pack
        # a little better, which is no reason to recommend them.
        for point in self.points:
            if point.shards == self._bound.enough and point.makespan <= fastest * _NEARLY_AS_FAST:
                plateau = max(plateau, point.makespan)
        return plateau

    def fewest_within(self, seconds: float) -> Forecast | None:
        """Return the forecast with the fewest shards whose wait is at most `seconds`."""
        first = next((point for point in self.points if point.makespan <= seconds), None)
        if first is None or self.is_large:
            return first
        # A number between that point and the one before may also be fast enough.
        too_few = [point.shards for point in self.points if point.shards < first.shards]
        between = range(max(too_few, default=0) + 1, first.shards)
        index = bisect_left(between, True, key=lambda count: self.at(count).makespan <= seconds)
        return self.at(between.start + index)

    def _make_points(self) -> list[Forecast]:
        """Plan for more and more shards, and stop soon after they no longer help."""
        counts = set(_SHARD_COUNTS_OF_LARGE_SUITE if self.is_large else _SHARD_COUNTS)
        bound = self._bound
        shortest_possible = bound.load / MICROSECONDS + self.suite.startup
        if bound.enough is not None and bound.enough < max(counts):
            counts.add(bound.enough)
        points: list[Forecast] = []
        # Where plans are cheap, a few points beyond the last gain show that the curve is flat.
        flat_points_wanted = 1 if self.is_large else 4
        for count in sorted(counts):
            points.append(self.at(count))
            flat_points = sum(point.makespan <= shortest_possible * _NO_GAIN for point in points)
            if flat_points >= flat_points_wanted and len(points) > 1:
                break
        # A large suite's points are far apart. Add one just past the last efficient point,
        # because the recommendation lies there.
        doubled = 2 * _efficient(points)[-1].shards
        if self.is_large and doubled < points[-1].shards and doubled not in counts:
            points.append(self.at(doubled))
        return sorted(points, key=lambda point: point.shards)


def recommend(curve: ScalingCurve, now: Forecast | None) -> Recommendation:
    """Recommend the fewest shards that are nearly as fast as the fastest efficient number.

    A suite that runs on more shards `now` is told to use fewer only if those are as fast.
    """
    target = min(point.makespan for point in _efficient(curve.points)) * _NEARLY_AS_FAST
    fastest = min(curve.points, key=lambda point: point.makespan)
    if now is None:
        best = curve.fewest_within(target) or fastest
    else:
        target = min(target, max(now.makespan, curve.plateau))
        best = curve.fewest_within(target) or now
        is_as_good = now.shards < best.shards and now.makespan <= target
        beats_all_points = now.makespan * _NEARLY_AS_FAST < fastest.makespan
        if is_as_good or beats_all_points:
            best = now
    reason = f"{_effect(best, now)} {_why_no_more(best, curve.points)}"
    return Recommendation(best.shards, _action(best, now), reason)


def _efficient(points: list[Forecast]) -> list[Forecast]:
    """Return the points that use their machines well. The first point is for one shard."""
    on_one_shard = points[0].makespan
    return [
        point
        for point in points
        if point.makespan * point.shards * _LEAST_EFFICIENCY <= on_one_shard
    ]


def _action(best: Forecast, now: Forecast | None) -> str:
    shards = show_count(best.shards, "shard")
    if now is None:
        return f"Use {shards}"
    if best.shards == now.shards:
        return f"Stay on {shards}"
    direction = "more" if best.shards > now.shards else "fewer"
    return f"Use {direction} shards: {best.shards:,}, not {now.shards:,}"


def _effect(best: Forecast, now: Forecast | None) -> str:
    wait = show_time(best.makespan)
    if now is None or now.shards == best.shards:
        if best.shards == 1:
            return f"The wait is {wait}."
        return f"The wait is {wait}, and fewer shards lengthen it."
    before = show_time(now.makespan)
    change = f"stays at {wait}" if wait == before else f"goes from {before} to {wait}"
    extra = best.machine_seconds / now.machine_seconds - 1 if now.machine_seconds else 0.0
    if round(extra, 2) == 0:
        cost = "the same"
    elif extra > 0:
        cost = f"{extra:.0%} more"
    else:
        cost = f"{-extra:.0%} less"
    return f"The wait {change}, for {cost} machine time."


def _why_no_more(best: Forecast, points: list[Forecast]) -> str:
    last = points[-1]
    fastest = min(points, key=lambda point: point.makespan)
    if best.shards >= last.shards == _SHARD_COUNTS[-1]:
        return "More shards were not tried."
    if best.makespan <= fastest.makespan * _NO_GAIN:
        return "More shards gain nothing."
    gain = 1 - fastest.makespan / best.makespan
    if best.makespan <= fastest.makespan * _NEARLY_AS_FAST:
        return f"More shards would save at most {gain:.0%}."
    # The fastest point must be inefficient, or the recommendation would be nearly as fast as it.
    return (
        f"{show_count(fastest.shards, 'shard')} would save {gain:.0%} more, "
        "but spend over a quarter of their time idle or repeating work."
    )
