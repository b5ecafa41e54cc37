"""What would shorten CI most. Each idea is applied to the suite, which is then planned again."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..durations.estimates.suite import EstimatedSuite
from ..durations.ids import file_of, function_of
from ..durations.operators.opnames import OTHER, OpName
from ..durations.store.contents import Profile
from ..durations.units import show_count
from ..scheduler.planning.bounds import lower_bound
from ..scheduler.planning.pieces import MICROSECONDS
from ..scheduler.planning.planner import Forecast, Planner
from .per_test_fixtures import PerTestFixture
from .rankings import rank_fixtures, rank_imports
from .regressions import Regression
from .repeated_setup import find_repeated_setup
from .scaling import ScalingCurve
from .time_text import show_time

_MOST_PIECES_OF_ADVICE = 6
_LEAST_SAVED_SHARE = 0.002
_LEAST_SAVED_SECONDS = 0.01
"""Advice is listed only if it saves more than that share of the wait, and more than this."""
_LEAST_FIXTURE_SHARE = 0.05
"""Below this share of the test time, one pause of the machine can make any fixture the slowest."""
_LEAST_GROWTH = 1.1
"""A function or a file gets advice only if it takes this many times as long as the test or
function before it. Otherwise both pieces of advice would be about the same time."""


@dataclass
class Advice:
    """One entry in the overview's list of what would shorten CI."""

    action: str
    subject: str
    """The name of a test, file, fixture or operator, if the advice is about one."""
    reason: str
    view: str
    """The view of the page that shows more, with `query` as its parameters."""
    query: dict[str, str]
    saves: float = 0.0
    """The seconds by which the wait would shrink."""


@dataclass
class _Idea:
    """A piece of advice, and the seconds that following it would remove from the suite."""

    advice: Advice
    from_tests: dict[str, float] = field(default_factory=dict)
    from_costs: dict[str, float] = field(default_factory=dict)
    """By the key of an import or a shared fixture in `EstimatedSuite.costs`."""
    from_startup: float = 0.0

    def applied_to(self, suite: EstimatedSuite) -> EstimatedSuite:
        seconds = dict(suite.seconds)
        deviations = dict(suite.deviations)
        for test, removed in self.from_tests.items():
            seconds[test] -= removed
            if test in deviations:  # A shorter test varies less, in proportion.
                share_left = 1 - removed / (suite.seconds[test] or 1.0)
                deviations[test] = tuple(deviation * share_left for deviation in deviations[test])
        costs = dict(suite.costs)
        for key, removed in self.from_costs.items():
            costs[key] -= removed
        startup = suite.startup - self.from_startup
        return replace(suite, seconds=seconds, deviations=deviations, costs=costs, startup=startup)


def advise(
    curve: ScalingCurve,
    profile: Profile,
    *,
    now: Forecast,
    regressions: list[Regression],
    operators: Mapping[str, OpName],
    fixtures: list[PerTestFixture],
) -> list[Advice]:
    """Return the advice that saves most. Each saving is against `now`, so they do not add up."""
    suite = curve.planner.suite
    ideas = [
        *_undo_slowdowns(suite, regressions),
        *_faster_tests(suite),
        *_faster_operator(suite, operators),
        *_faster_per_test_fixture(suite, fixtures),
        *_repeated_setup(suite, fixtures),
        *_cheaper_overheads(suite, profile),
    ]
    least_saving = max(now.makespan * _LEAST_SAVED_SHARE, _LEAST_SAVED_SECONDS)
    worthwhile = []
    for idea in ideas:
        saving = _saving(idea, curve, now)
        if saving > least_saving:
            worthwhile.append(replace(idea.advice, saves=saving))
    worthwhile.sort(key=lambda advice: -advice.saves)
    return worthwhile[:_MOST_PIECES_OF_ADVICE]


def _saving(idea: _Idea, curve: ScalingCurve, now: Forecast) -> float:
    """Return the seconds by which the idea shortens the wait."""
    removed = math.fsum([*idea.from_tests.values(), *idea.from_costs.values(), idea.from_startup])
    if removed <= now.makespan * _LEAST_SAVED_SHARE:  # This is too little to be listed.
        return removed
    if removed == idea.from_startup:  # Every shard saves all of it, so no new plan is needed.
        return removed
    planner = curve.options.planner(idea.applied_to(curve.suite))
    if curve.is_large:
        saving = _estimated_saving(idea, planner, curve, now)
    else:
        saving = now.makespan - planner.forecast(now.shards).makespan
    # Any gain beyond the time removed only means that the new plan was luckier.
    return min(saving, removed)


def _estimated_saving(idea: _Idea, planner: Planner, curve: ScalingCurve, now: Forecast) -> float:
    """Estimate the saving from the lower bound, because planning a large suite takes long."""
    bound = lower_bound(planner.layout, now.shards).load / MICROSECONDS + curve.suite.startup
    saving = now.lower_bound - bound
    # The bound counts each import and fixture once, but every shard that needs one saves on it.
    for key, removed in idea.from_costs.items():
        users = sum(key in piece.keys for piece in planner.layout.pieces)
        further_shards = min(users, now.shards) - 1
        saving += removed * further_shards / now.shards
    return saving


def _undo_slowdowns(suite: EstimatedSuite, regressions: list[Regression]) -> Iterator[_Idea]:
    planned = [regression for regression in regressions if suite.seconds.get(regression.test)]
    if not planned:
        return
    added = show_time(sum(regression.after - regression.before for regression in planned))
    action = f"Undo {show_count(len(planned), 'slow-down')}"
    advice = Advice(action, "", f"{added} of test time was added", "changes", {})
    removed = {}
    for regression in planned:
        removed[regression.test] = max(suite.seconds[regression.test] - regression.before, 0.0)
    yield _Idea(advice, removed)


def _faster_tests(suite: EstimatedSuite) -> Iterator[_Idea]:
    """Suggest halving the slowest test, the slowest function and the slowest file."""
    if not suite.seconds:
        return
    test = max(suite.seconds, key=suite.seconds.__getitem__)
    seconds_advised_on = suite.seconds[test]
    reason = f"takes {show_time(suite.seconds[test])}, and no plan can cut one test"
    advice = Advice("Halve the slowest test", test, reason, "test", {"id": test})
    yield _Idea(advice, {test: suite.seconds[test] / 2})
    for noun, key in (("function", function_of), ("file", file_of)):
        groups = _groups(suite, key)
        slowest = max(groups, key=lambda name: sum(groups[name].values()))
        tests = groups[slowest]
        seconds = sum(tests.values())
        if len(groups) > 1 and len(tests) > 1 and seconds > seconds_advised_on * _LEAST_GROWTH:
            seconds_advised_on = seconds
            yield _halve_group(noun, slowest, tests)


def _faster_operator(suite: EstimatedSuite, operators: Mapping[str, OpName]) -> Iterator[_Idea]:
    if not operators:
        return
    groups = _groups(suite, lambda test: operators[test].operator if test in operators else OTHER)
    names = [name for name, tests in groups.items() if name != OTHER and len(tests) > 1]
    if names:
        slowest = max(names, key=lambda name: sum(groups[name].values()))
        yield _halve_group("operator", slowest, groups[slowest])


def _faster_per_test_fixture(
    suite: EstimatedSuite, fixtures: list[PerTestFixture]
) -> Iterator[_Idea]:
    if not fixtures or fixtures[0].share < _LEAST_FIXTURE_SHARE:
        return
    fixture = fixtures[0]
    reason = (
        f"takes {show_time(fixture.seconds)} in {show_count(fixture.setups, 'set-up')}, which is "
        f"{fixture.share:.0%} of all test time. With a wider scope, tests would share it"
    )
    advice = Advice("Halve the slowest per-test fixture", fixture.name, reason, "where", {})
    spent = fixture.seconds_in(suite.seconds)
    yield _Idea(advice, {test: seconds / 2 for test, seconds in spent.items()})


def _repeated_setup(suite: EstimatedSuite, fixtures: list[PerTestFixture]) -> Iterator[_Idea]:
    """Suggest a per-test fixture that the times alone point to, unless a run's log names it."""
    setup = find_repeated_setup(suite.seconds)
    if setup is None:
        return
    tests = {test: suite.seconds[test] for test in setup.tests}
    explained = 0.0
    for fixture in fixtures:
        explained += sum(fixture.seconds_in(tests).values())
    if explained > setup.seconds * len(tests) / 2:
        return
    whose = "its" if setup.file else "all"
    reason = (
        f"{show_count(len(setup.tests), 'test')} each take {show_time(setup.seconds)} or more, "
        f"which is {setup.share:.0%} of {whose} test time. That is usually a fixture that runs "
        "for every test: pytest --durations=0 shows it as setup or teardown"
    )
    query = {"least": repr(setup.seconds), "planned": "yes"}
    if setup.file:
        query["file"] = setup.file
    advice = Advice("Halve what every test repeats", setup.file, reason, "tests", query)
    yield _Idea(advice, dict.fromkeys(setup.tests, setup.seconds / 2))


def _cheaper_overheads(suite: EstimatedSuite, profile: Profile) -> Iterator[_Idea]:
    used: set[str] = set()
    for keys in suite.uses.values():
        used.update(keys)
    for noun, costs in (("fixture", rank_fixtures(profile)), ("import", rank_imports(profile))):
        cost = next((cost for cost in costs if cost.key in used), None)
        if cost is not None:
            reason = f"takes {show_time(cost.seconds)} on every worker that needs it"
            advice = Advice(f"Halve the slowest {noun}", cost.name, reason, "where", {})
            yield _Idea(advice, from_costs={cost.key: cost.seconds / 2})
    if suite.startup:
        reason = f"every worker spends {show_time(suite.startup)} on plugins and conftest.py"
        advice = Advice("Halve the start-up", "", reason, "timeline", {})
        yield _Idea(advice, from_startup=suite.startup / 2)


def _groups(suite: EstimatedSuite, key: Callable[[str], str]) -> dict[str, dict[str, float]]:
    """Group the tests by `key`. Each group holds the seconds of its tests."""
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for test, seconds in suite.seconds.items():
        groups[key(test)][test] = seconds
    return groups


def _halve_group(noun: str, name: str, tests: dict[str, float]) -> _Idea:
    """`noun` is also the name of the filter by which the page lists exactly these tests."""
    reason = f"{show_count(len(tests), 'test')} take {show_time(sum(tests.values()))}"
    query = {noun: name, "planned": "yes"}
    advice = Advice(f"Halve the slowest {noun}", name, reason, "tests", query)
    return _Idea(advice, {test: seconds / 2 for test, seconds in tests.items()})
