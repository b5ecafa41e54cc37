"""Plans that are even by the recent samples too, and not only by their medians."""

import pytest

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_tests
from shardctl.durations.store.contents import StoreContents, Timing
from shardctl.scheduler.planning.hedging import MOST_LOSS
from shardctl.scheduler.planning.planner import make_plan, plan_for_target

TESTS = [f"f{number:02}.py::t" for number in range(40)]
USUAL = dict.fromkeys(TESTS, 10.0)
# All of these are on the first of four shards by the estimates.
SLOWER = USUAL | dict.fromkeys(TESTS[:16:4], 40.0)


def suite_after(*runs, import_seconds=0.0):
    store = StoreContents()
    profile = store.profile("cpu")
    for serial, run in enumerate(runs):
        for test, seconds in run.items():
            profile.tests.setdefault(test, Timing()).add(seconds, serial)
            if import_seconds:
                file = test.partition("::")[0]
                profile.files.setdefault(file, Timing()).add(import_seconds, serial)
    return suite_of_tests(History.of(store), list(runs[-1]))


def slowest(plan, seconds):
    return max(sum(seconds[test] for test in shard.tests) for shard in plan.shards)


@pytest.mark.parametrize("runs", [(USUAL, USUAL, SLOWER), (SLOWER, USUAL, USUAL)])
def test_tests_that_were_slow_in_the_same_run_are_spread_at_no_cost(runs):
    plan = make_plan(suite_after(*runs), 4)
    assert (slowest(plan, USUAL), slowest(plan, SLOWER)) == (100, 130)
    assert plan.makespan == 100


def test_tests_that_were_slow_together_are_spread_where_imports_have_a_cost_too():
    plan = make_plan(suite_after(USUAL, USUAL, SLOWER, import_seconds=0.01), 4)
    assert slowest(plan, SLOWER) == 130


@pytest.mark.parametrize("outlier", [0.0, 25.0, 10_000.0])
def test_one_outlier_changes_no_plan(outlier):
    plan = make_plan(suite_after(USUAL, USUAL, USUAL | {TESTS[3]: outlier}), 4)
    assert plan == make_plan(suite_after(USUAL), 4)


@pytest.mark.parametrize("outlier", [60.0, 200.0, 10_000.0])
def test_several_outliers_cost_a_limited_time(outlier):
    plan = make_plan(suite_after(USUAL, USUAL, USUAL | dict.fromkeys(TESTS[:12:4], outlier)), 4)
    assert plan.makespan == slowest(plan, USUAL) <= 100 * MOST_LOSS


def test_a_target_is_still_met_by_the_estimates():
    suite = suite_after(USUAL, USUAL, USUAL | dict.fromkeys(TESTS[:8:4], 60.0))
    assert make_plan(suite, 4).makespan > 100
    plan = plan_for_target(suite, 100)
    assert (len(plan.shards), plan.makespan) == (4, 100)


def test_the_order_of_collection_changes_no_hedged_plan():
    backwards = dict(reversed(SLOWER.items()))
    plans = [make_plan(suite_after(USUAL, USUAL, last), 4) for last in (SLOWER, backwards)]
    assert plans[0].digest == plans[1].digest
