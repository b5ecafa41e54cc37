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
from ..scheduler.planning.planner import Forecast
from .per_test_fixtures import PerTestFixture
from .rankings import rank_fixtures, rank_imports
from .regressions import Regression
from .repeated_setup import find_repeated_setup
from .scaling import Curve
from .wording import show_time

_MOST = 6
_LEAST_SHARE = 0.002
_LEAST_FIXTURE_SHARE = 0.05
"""Of the test time. Below it, a pause of the machine can make any fixture the slowest."""


@dataclass
class Advice:
    action: str
    subject: str
    """The name of a test, file, fixture or operator, if the advice is about one."""
    reason: str
    view: str
    """Where the page shows more, with `query` as that view's parameters."""
    query: dict[str, str]
    saves: float = 0.0


@dataclass
class _Idea:
    """Advice, and the seconds that following it takes off each thing."""

    advice: Advice
    tests: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    startup: float = 0.0

    def applied_to(self, suite: EstimatedSuite) -> EstimatedSuite:
        deviations = dict(suite.deviations)
        for test in self.tests.keys() & deviations.keys():
            left = 1 - self.tests[test] / (suite.seconds[test] or 1.0)
            deviations[test] = tuple(each * left for each in deviations[test])
        return replace(
            suite,
            seconds=suite.seconds | {t: suite.seconds[t] - cut for t, cut in self.tests.items()},
            deviations=deviations,
            costs=suite.costs | {key: suite.costs[key] - cut for key, cut in self.costs.items()},
            startup=suite.startup - self.startup,
        )


def advise(
    curve: Curve,
    profile: Profile,
    *,
    now: Forecast,
    regressions: list[Regression],
    operators: Mapping[str, OpName],
    fixtures: list[PerTestFixture],
) -> list[Advice]:
    """The savings are each against `now`, and do not add up."""
    suite = curve.planner.suite
    ideas = [
        *_undoing(suite, regressions),
        *_faster_tests(suite),
        *_faster_operator(suite, operators),
        *_faster_per_test_fixture(suite, fixtures),
        *_repeated_setup(suite, fixtures),
        *_cheaper_overheads(suite, profile),
    ]
    advice = [replace(idea.advice, saves=_saving(idea, curve, now)) for idea in ideas]
    worthwhile = [each for each in advice if each.saves > max(now.makespan * _LEAST_SHARE, 0.01)]
    return sorted(worthwhile, key=lambda each: -each.saves)[:_MOST]


def _saving(idea: _Idea, curve: Curve, now: Forecast) -> float:
    removed = math.fsum([*idea.tests.values(), *idea.costs.values(), idea.startup])
    if removed <= now.makespan * _LEAST_SHARE or removed == idea.startup:
        return removed  # Too little to be listed, or the same on every shard.
    changed = curve.options.planner(idea.applied_to(curve.suite))
    if not curve.is_large:
        # Any gain beyond the time removed is the luck of another packing.
        return min(now.makespan - changed.forecast(now.shards).makespan, removed)
    # Packing it again takes long. So go by the bound, which counts each cost once, and add the
    # further shards that need it.
    bound = lower_bound(changed.layout, now.shards).load / MICROSECONDS + curve.suite.startup
    saving = now.lower_bound - bound
    for key, cut in idea.costs.items():
        users = sum(key in piece.keys for piece in changed.layout.pieces)
        saving += cut * (min(users, now.shards) - 1) / now.shards
    return min(saving, removed)


def _undoing(suite: EstimatedSuite, regressions: list[Regression]) -> Iterator[_Idea]:
    slowed = [each for each in regressions if suite.seconds.get(each.test)]
    if not slowed:
        return
    added = show_time(sum(each.after - each.before for each in slowed))
    action = f"Undo {show_count(len(slowed), 'slow-down')}"
    advice = Advice(action, "", f"{added} of test time was added", "changes", {})
    yield _Idea(advice, {s.test: max(suite.seconds[s.test] - s.before, 0.0) for s in slowed})


def _faster_tests(suite: EstimatedSuite) -> Iterator[_Idea]:
    if not suite.seconds:
        return
    test = max(suite.seconds, key=suite.seconds.__getitem__)
    covered = suite.seconds[test]
    reason = f"takes {show_time(covered)}, and no plan can cut one test"
    advice = Advice("Halve the slowest test", test, reason, "test", {"id": test})
    yield _Idea(advice, {test: covered / 2})
    for noun, key in (("function", function_of), ("file", file_of)):
        groups = _groups(suite, key)
        name = max(groups, key=lambda name: sum(groups[name].values()))
        seconds = sum(groups[name].values())
        if len(groups) > 1 and len(groups[name]) > 1 and seconds > covered * 1.1:
            covered = seconds
            yield _halving(noun, name, groups[name])


def _faster_operator(suite: EstimatedSuite, operators: Mapping[str, OpName]) -> Iterator[_Idea]:
    if not operators:
        return
    groups = _groups(suite, lambda test: operators[test].operator if test in operators else OTHER)
    names = [name for name, tests in groups.items() if name != OTHER and len(tests) > 1]
    if names:
        name = max(names, key=lambda name: sum(groups[name].values()))
        yield _halving("operator", name, groups[name])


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
    """What the times alone suggest, where no run's log names a fixture that explains them."""
    found = find_repeated_setup(suite.seconds)
    if found is None:
        return
    tests = {test: suite.seconds[test] for test in found.tests}
    explained = sum(sum(fixture.seconds_in(tests).values()) for fixture in fixtures)
    if explained > found.seconds * len(tests) / 2:
        return
    whose = "its" if found.file else "all"
    reason = (
        f"{show_count(len(found.tests), 'test')} each take {show_time(found.seconds)} or more, "
        f"which is {found.share:.0%} of {whose} test time. That is usually a fixture that runs "
        "for every test: pytest --durations=0 shows it as setup or teardown"
    )
    query = {"least": repr(found.seconds), "planned": "yes"}
    if found.file:
        query["file"] = found.file
    advice = Advice("Halve what every test repeats", found.file, reason, "tests", query)
    yield _Idea(advice, dict.fromkeys(found.tests, found.seconds / 2))


def _cheaper_overheads(suite: EstimatedSuite, profile: Profile) -> Iterator[_Idea]:
    used = {key for keys in suite.uses.values() for key in keys}
    for noun, costs in (("fixture", rank_fixtures(profile)), ("import", rank_imports(profile))):
        if cost := next((each for each in costs if each.key in used), None):
            reason = f"takes {show_time(cost.seconds)} on every worker that needs it"
            advice = Advice(f"Halve the slowest {noun}", cost.name, reason, "where", {})
            yield _Idea(advice, costs={cost.key: cost.seconds / 2})
    if suite.startup:
        reason = f"every worker spends {show_time(suite.startup)} on plugins and conftest.py"
        advice = Advice("Halve the start-up", "", reason, "timeline", {})
        yield _Idea(advice, startup=suite.startup / 2)


def _groups(suite: EstimatedSuite, key: Callable[[str], str]) -> dict[str, dict[str, float]]:
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for test, seconds in suite.seconds.items():
        groups[key(test)][test] = seconds
    return groups


def _halving(noun: str, name: str, tests: dict[str, float]) -> _Idea:
    """`noun` is also the filter of the page's list that gives exactly these tests."""
    reason = f"{show_count(len(tests), 'test')} take {show_time(sum(tests.values()))}"
    query = {noun: name, "planned": "yes"}
    advice = Advice(f"Halve the slowest {noun}", name, reason, "tests", query)
    return _Idea(advice, {test: seconds / 2 for test, seconds in tests.items()})
