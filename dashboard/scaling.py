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
from .wording import show_time

_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_FEW_COUNTS = (1, 4, 16, 64)
_LARGE_SUITE = 20_000
"""From here on each plan takes a good part of a second, so fewer are made."""

_NO_GAIN = 1.01
_NEARLY_AS_FAST = 1.05
_LEAST_EFFICIENCY = 0.75


@dataclass(frozen=True)
class PlanOptions:
    """Those of ``shardctl plan``."""

    keep: Keep | None = None
    lane: Lane | None = None
    slow_threshold: float = SLOW_SECONDS

    def planner(self, suite: EstimatedSuite) -> Planner:
        return Planner(suite, self.keep, self.lane, self.slow_threshold)


@dataclass(frozen=True)
class Recommendation:
    shards: int
    action: str
    reason: str


class Curve:
    """One suite's forecasts, each made once."""

    def __init__(self, suite: EstimatedSuite, options: PlanOptions) -> None:
        self.suite, self.options = suite, options
        self.planner = options.planner(suite)
        self.is_large = len(suite.seconds) > _LARGE_SUITE
        self._forecasts: dict[int, Forecast] = {}
        self._bound = lower_bound(self.planner.layout, _COUNTS[-1])
        self.survey = self._survey()
        """The same whatever number the suite runs on now, so that following the advice settles."""

    def at(self, shards: int) -> Forecast:
        if shards not in self._forecasts:
            self._forecasts[shards] = self.planner.forecast(shards)
        return self._forecasts[shards]

    @property
    def plateau(self) -> float:
        """A wait up to this is as good as the shortest."""
        fastest = min(point.makespan for point in self.survey)
        # Where the planner says that more shards gain nothing, they may still pack a little better.
        at_limit = [p.makespan for p in self.survey if p.shards == self._bound.enough]
        close = [seconds for seconds in at_limit if seconds <= fastest * _NEARLY_AS_FAST]
        return max([fastest * _NO_GAIN, *close])

    def fewest_within(self, seconds: float) -> Forecast | None:
        found = next((point for point in self.survey if point.makespan <= seconds), None)
        if found is None or self.is_large:
            return found
        before = [point.shards for point in self.survey if point.shards < found.shards]
        between = range(max(before, default=0) + 1, found.shards)
        passed = bisect_left(between, True, key=lambda count: self.at(count).makespan <= seconds)
        return self.at(between.start + passed)

    def _survey(self) -> list[Forecast]:
        """It ends soon after more shards have stopped helping."""
        counts = set(_FEW_COUNTS if self.is_large else _COUNTS)
        bound = self._bound
        floor = bound.load / MICROSECONDS + self.suite.startup
        if bound.enough is not None and bound.enough < max(counts):
            counts.add(bound.enough)
        points: list[Forecast] = []
        # A few points beyond the last gain show that the curve is flat, where they are cheap.
        flat_points = 1 if self.is_large else 4
        for count in sorted(counts):
            points.append(self.at(count))
            flat = sum(point.makespan <= floor * _NO_GAIN for point in points)
            if flat >= flat_points and len(points) > 1:
                break
        # The recommendation lies where efficiency runs out, so the wide steps are halved there.
        double = 2 * _efficient(points)[-1].shards
        if self.is_large and double < points[-1].shards and double not in counts:
            points.append(self.at(double))
        return sorted(points, key=lambda point: point.shards)


def recommend(curve: Curve, now: Forecast | None) -> Recommendation:
    """The fewest shards that are nearly as fast as any that use their machines well.

    Whoever runs on more than that today is told to use fewer only where those are as fast.
    """
    target = min(point.makespan for point in _efficient(curve.survey)) * _NEARLY_AS_FAST
    fastest = min(curve.survey, key=lambda point: point.makespan)
    if now is None:
        best = curve.fewest_within(target) or fastest
    else:
        target = min(target, max(now.makespan, curve.plateau))
        best = curve.fewest_within(target) or now
        is_as_good = now.shards < best.shards and now.makespan <= target
        is_beyond_survey = now.makespan * _NEARLY_AS_FAST < fastest.makespan
        if is_as_good or is_beyond_survey:
            best = now
    reason = f"{_effect(best, now)} {_why_no_more(best, curve.survey)}"
    return Recommendation(best.shards, _action(best, now), reason)


def _efficient(survey: list[Forecast]) -> list[Forecast]:
    alone = survey[0].makespan
    return [p for p in survey if p.makespan * p.shards * _LEAST_EFFICIENCY <= alone]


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
        return f"The wait is {wait}{', and fewer shards lengthen it' if best.shards > 1 else ''}."
    before = show_time(now.makespan)
    change = f"stays at {wait}" if wait == before else f"goes from {before} to {wait}"
    extra = best.machine_seconds / now.machine_seconds - 1 if now.machine_seconds else 0.0
    cost = "the same"
    if round(extra, 2):
        cost = f"{abs(extra):.0%} {'more' if extra > 0 else 'less'}"
    return f"The wait {change}, for {cost} machine time."


def _why_no_more(best: Forecast, survey: list[Forecast]) -> str:
    last = survey[-1]
    fastest = min(survey, key=lambda point: point.makespan)
    if best.shards >= last.shards == _COUNTS[-1]:
        return "More shards were not tried."
    if best.makespan <= fastest.makespan * _NO_GAIN:
        return "More shards gain nothing."
    gain = 1 - fastest.makespan / best.makespan
    if best.makespan <= fastest.makespan * _NEARLY_AS_FAST:
        return f"More shards would save at most {gain:.0%}."
    # Had the fastest used their machines well, the recommendation would be nearly as fast.
    return (
        f"{show_count(fastest.shards, 'shard')} would save {gain:.0%} more, "
        "but spend over a quarter of their time idle or repeating work."
    )
