import pytest

from shardctl.dashboard.payload import history_sections
from shardctl.durations.operators.names import OperatorNames
from support.stores import store_with, timing_of


def planning(store, shards):
    return history_sections(store, "cpu", shards, OperatorNames())["planning"]


def savings(store, shards):
    return {each.action: each.saves for each in planning(store, shards)["advice"]}


def test_a_dominant_test_saves_only_until_the_next_limit():
    store = store_with({"a.py::long": [100], "b.py::next": [80], "c.py::short": [1]})
    assert savings(store, 4) == {"Halve the slowest test": pytest.approx(20)}


def test_a_saving_is_shared_among_the_shards():
    store = store_with({f"f{n}.py::t": [1] for n in range(400)} | {"slower": [2, 2, 2, 42, 42]})
    assert savings(store, 4)["Undo 1 slow-down"] == pytest.approx(10, abs=1)


@pytest.mark.parametrize("tests", [1, 5001])
def test_a_fixture_that_every_shard_pays_for_saves_on_each(tests):
    store = store_with({f"f{f}.py::t{n}": [100 / tests] for f in range(4) for n in range(tests)})
    profile = store.profiles["cpu"]
    profile.shared["session:conftest.py::db"] = timing_of([10])
    for timing in profile.tests.values():
        timing.uses = ("session:conftest.py::db",)
    assert savings(store, 4)["Halve the dearest fixture"] == pytest.approx(5)


@pytest.mark.parametrize("tests", [64, 640])
def test_more_shards_shorten_the_wall_and_repeat_the_start_up(tests):
    store = store_with({f"f{n}.py::t": [640 / tests] for n in range(tests)})
    store.profiles["cpu"].startup = timing_of([20])
    result = planning(store, 1)
    curve = {point.shards: (point.wall, point.machine) for point in result["curve"]}
    assert (curve[1], curve[8], curve[64]) == ((660, 660), (100, 800), (30, 1920))
    assert 8 <= result["best"].shards <= 12
