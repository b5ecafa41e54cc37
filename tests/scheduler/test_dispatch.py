"""The dispatch policy, stepped by hand and in the simulator."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardctl.durations.history import History
from shardctl.durations.suite import Suite
from shardctl.scheduler.engine.dispatch import Dispatcher, Task
from shardctl.scheduler.engine.simulation import pool_seconds, static_seconds
from shardctl.scheduler.engine.tasks import TaskMaker
from shardctl.scheduler.planning.planner import make_plan
from shardctl.scheduler.results.events import Collected


def task(name, seconds, *costs, **more):
    return Task((name,), seconds, (name[0],), costs, **more)


def dispatcher(costs=None, speeds=None, **queues):
    made = Dispatcher(speeds or dict.fromkeys(queues, 1.0), costs or {})
    for worker, tasks in queues.items():
        made.add(worker, tasks)
    made.arrange()
    return made


def names(batch):
    return [each.tests[0] for each in batch]


def test_long_work_goes_first_unless_it_would_repeat_a_dear_fixture():
    tasks = [task("a1", 0.01), task("b1", 5, "module:b"), task("a2", 1), task("a3", 9)]
    pool = dispatcher({"module:b": 3}, one=tasks, two=[])
    assert [names(pool.take("one", 0))[0] for _ in tasks] == ["a3", "a2", "a1", "b1"]


def test_a_lone_worker_gets_everything_in_the_suites_order():
    assert names(dispatcher(one=[task("a1", 1), task("a2", 9)]).take("one", 0)) == ["a1", "a2"]


def test_an_idle_worker_takes_from_whoever_would_finish_last():
    pool = dispatcher(
        idle=[], short=[task("a1", 5), task("a2", 4)], long=[task("b1", 50), task("b2", 1)]
    )
    pool.take("short", 0)
    pool.take("long", 0)
    assert names(pool.take("idle", 1)) == ["b2"]


def test_work_is_left_alone_until_taking_it_beats_the_import():
    tasks = [task("a1", 2, "import:a"), task("a2", 1, "import:a")]
    pool = dispatcher({"import:a": 10}, idle=[], busy=tasks)
    pool.has_paid("busy", ["import:a"])
    pool.take("busy", 0)
    assert pool.take("idle", 1) == []
    assert names(pool.take("idle", 60)) == ["a2"], "a1 is long overdue by now"


@pytest.mark.parametrize(("isolate", "taken"), [(None, []), ("test", ["a.py::t2"])])
def test_an_import_keeps_no_test_from_moving_that_would_pay_it_anyway(isolate, taken):
    tests = ["a.py::t1", "a.py::t2"]
    maker = TaskMaker(Suite(dict.fromkeys(tests, 1.0)), History(), keep=None, isolate=isolate)
    maker.learn([Collected(file="a.py", seconds=10, tests=tests)])
    pool = dispatcher(maker.costs, idle=[], busy=[maker.task([test]) for test in tests])
    pool.has_paid("busy", maker.imports_of(["a.py"]))
    pool.take("busy", 0)
    assert names(pool.take("idle", 0)) == taken


def test_a_slow_device_leaves_work_that_a_fast_one_ends_sooner():
    tasks = [task("a1", 10), task("a2", 10)]
    pool = dispatcher(speeds={"fast": 1.0, "slow": 0.1}, fast=tasks, slow=[])
    pool.take("fast", 0)
    assert pool.take("slow", 0) == []


def test_a_task_goes_only_to_a_worker_that_may_run_it():
    pool = dispatcher(one=[task("a1", 9), task("a2", 5, allowed=frozenset(["one"]))], two=[])
    pool.take("one", 0)
    assert pool.take("two", 0) == []


def test_rebalancing_makes_up_for_wrong_estimates():
    suite = Suite({f"a::t{n}": 1.0 for n in range(40)})
    plan = make_plan(suite, 4)
    actual = {**suite.seconds, **dict.fromkeys(plan.shards[0].tests, 5.0)}
    assert static_seconds(plan, actual) == 50
    assert 20 <= pool_seconds(plan, suite, actual) <= 25


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.tuples(st.floats(0, 9), st.floats(0, 9)), min_size=1, max_size=60),
    st.integers(1, 5),
)
def test_whatever_the_estimates_all_work_gets_done(pairs, workers):
    suite = Suite({f"f{n % 3}::t{n}": guess for n, (guess, _) in enumerate(pairs)})
    actual = dict(zip(suite.seconds, (seconds for _, seconds in pairs), strict=True))
    total = sum(actual.values())
    seconds = pool_seconds(make_plan(suite, workers), suite, actual)
    assert max(total / workers, *actual.values()) - 1e-9 <= seconds <= total + 1e-9
