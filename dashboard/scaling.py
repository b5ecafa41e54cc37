"""What the planner predicts for each number of shards."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ..durations.suite import Suite
from ..scheduler.planning.bounds import lower_bound
from ..scheduler.planning.packing import Bin, longest, pack
from ..scheduler.planning.pieces import MICROSECONDS, Layout
from ..scheduler.planning.planner import make_plan

_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_FEW_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_LARGE_SUITE = 20_000
_SEARCHED_UP_TO = 100
"""Beyond this many tests the planner's search gains little, and takes long for dozens of plans."""
_WORTH_WAITING = 1.1
_LEAST_EFFICIENCY = 0.75


@dataclass
class Prediction:
    shards: int
    wall: float
    machine: float
    """All shards' time together: what CI bills."""
    bound: float
    limit: str


class Model:
    """One suite, laid out once for many predictions."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        self._layout = Layout(suite, None)
        self._bins: dict[int, list[Bin]] = {}

    def predict(self, shards: int) -> Prediction:
        if len(self.suite.seconds) <= _SEARCHED_UP_TO:
            plan = make_plan(self.suite, shards)
            machine = sum(shard.seconds for shard in plan.shards)
            return Prediction(shards, plan.makespan, machine, plan.lower_bound, plan.limit)
        bound = lower_bound(self._layout, shards)
        bins = self._bins[shards] = pack(self._layout, shards, bound.load)
        startup = self.suite.startup
        return Prediction(
            shards,
            wall=longest(bins) / MICROSECONDS + startup,
            machine=sum(each.load for each in bins) / MICROSECONDS + startup * shards,
            bound=bound.load / MICROSECONDS + startup,
            limit=bound.reason,
        )

    def saving(self, now: Prediction, changed: Suite) -> float:
        """How much sooner than `now`, one of this model's predictions, a changed suite is done."""
        if len(self.suite.seconds) <= _LARGE_SUITE:
            return now.wall - Model(changed).predict(now.shards).wall
        # Packing it again takes long, and its luck would outweigh a small saving. So go by the
        # bound, which counts each cost once, and add the further shards that pay it now.
        bound = lower_bound(Layout(changed, None), now.shards).load / MICROSECONDS
        payers = Counter(key for each in self._bins[now.shards] for key in each.users)
        repeats = sum((self.suite.costs[k] - changed.costs[k]) * (n - 1) for k, n in payers.items())
        return now.bound - bound - changed.startup + repeats / now.shards

    def curve(self, current: int) -> list[Prediction]:
        """Ends soon after more shards have stopped helping, but not before `current`."""
        counts = _FEW_COUNTS if len(self.suite.seconds) > _LARGE_SUITE else _COUNTS
        points: list[Prediction] = []
        for count in sorted({*counts, current}):
            if count > current and len(points) > 3 and points[-4].wall <= points[-1].wall * 1.01:
                break
            points.append(self.predict(count))
        return points


def sweet_spot(curve: list[Prediction]) -> Prediction:
    """The fewest shards that are nearly as fast as any that still use their machines well."""
    thrifty = [p for p in curve if p.wall * p.shards * _LEAST_EFFICIENCY <= curve[0].machine]
    fastest = min(point.wall for point in thrifty)
    return next(point for point in thrifty if point.wall <= fastest * _WORTH_WAITING)
