"""The order in which ``--failures-first`` runs risky tests."""

from hypothesis import given
from hypothesis import strategies as st

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import EstimatedSuite
from shardctl.scheduler.engine.catalog import Catalog, GroupingRules
from shardctl.scheduler.engine.process_view import ProcessView
from shardctl.scheduler.engine.queues import arrange
from shardctl.scheduler.results.events import Collected
from shardctl.scheduler.risks import Risks


def tasks_of(suite, risks, tiers=()):
    tests = list(suite.seconds)
    collections = [Collected(file="t.py", tests=tests)]
    view = ProcessView("1", collections, tests, ordered=bool(tiers), tiers=tiers)
    catalog = Catalog(suite, History(), GroupingRules(), Risks(orders=True, by_test=risks))
    catalog.add(view)
    return catalog.tasks(view)


def names(tasks):
    return [test.partition("::")[2] for task in tasks for test in task.tests]


def suite_of(**seconds):
    return EstimatedSuite({f"t.py::{name}": value for name, value in seconds.items()})


def test_of_two_equally_risky_tests_the_shorter_starts_first():
    suite = suite_of(a=100, b=2, c=1)
    assert names(tasks_of(suite, {"t.py::b": 1, "t.py::c": 1})) == ["c", "b", "a"]


def test_a_test_leaves_its_neighbours_only_if_their_fixture_is_cheap():
    for cost, expected in ((0.1, ["c", "a", "b"]), (20.0, ["c", "b", "a"])):
        suite = suite_of(a=100, b=1, c=1)
        suite.costs = {"module:t.py::db": cost}
        suite.uses = dict.fromkeys(["t.py::b", "t.py::c"], ("module:t.py::db",))
        assert names(tasks_of(suite, {"t.py::c": 1})) == expected


def test_the_longest_test_of_a_pool_does_not_wait_for_all_the_risky_ones():
    suite = suite_of(**{f"t{number}": 1 for number in range(100)}, long=100)
    risks = {test: 1 for test in suite.seconds if test != "t.py::long"}
    assert names(arrange(tasks_of(suite, risks), workers=2)).index("long") == 2


@given(st.lists(st.tuples(st.floats(0, 9), st.floats(0, 1), st.integers(0, 3)), min_size=1))
def test_every_test_stays_and_none_leaves_its_tier(rows):
    tests = [f"t.py::{number}" for number in range(len(rows))]
    seconds, risks, tiers = zip(*rows, strict=True)
    suite = EstimatedSuite(dict(zip(tests, seconds, strict=True)))
    tiers = sorted(tiers)
    tasks = tasks_of(suite, dict(zip(tests, risks, strict=True)), tiers)
    assert [tiers[int(name)] for name in names(tasks)] == tiers
    assert sorted(map(int, names(arrange(tasks, workers=3)))) == list(range(len(rows)))
