"""Plans for shards that are alike: that they lose no test, and how even they are."""

import itertools
import json
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardctl.durations.errors import ShardctlError
from shardctl.durations.estimates.suite import EstimatedSuite
from shardctl.durations.ids import class_of, file_of
from shardctl.scheduler.planning.plan import load_plan
from shardctl.scheduler.planning.planner import make_plan, plan_for_target

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
ids = st.builds(
    "{}.py::{}test_{}{}".format,
    st.sampled_from(["a", "a_b", "d/a", "ü [x]"]),
    st.sampled_from(["", "TestA::", "TestA::Inner::", "TestAB::"]),
    st.sampled_from(["f", "f_g", "g"]),
    st.sampled_from(["[1]", "[2]", "[a::b]"]),
)
keeps = st.sampled_from([None, "class", "file"])


@st.composite
def suites(draw):
    seconds = draw(st.dictionaries(ids, st.floats(0, 100), min_size=1, max_size=25))
    tests = st.sampled_from(sorted(seconds))
    costs = {f"import:{file_of(test)}": draw(st.floats(0, 5)) for test in sorted(seconds)}
    uses = {key.removeprefix("import:"): (key,) for key in costs}
    uses |= dict.fromkeys(draw(st.lists(tests)), ("session:::db",))
    groups = draw(st.dictionaries(tests, st.sampled_from("xy"), max_size=4))
    return EstimatedSuite(seconds, costs={**costs, "session:::db": 20}, uses=uses, groups=groups)


def run_by_each_shard(plan, tests, groups):
    """As shards do it: each imports the files that it holds, and takes its tests from them."""
    files = defaultdict(list)
    for test in tests:
        files[file_of(test)].append(test)
    ran = []
    for file, holders in plan.rules.holders(files).items():
        own_groups = {test: group for test, group in groups.items() if file_of(test) == file}
        places = plan.rules.place(files[file], holders=holders, groups=own_groups)
        ran += [(test, shard) for test, shard in places.items() if shard in holders]
    return ran


@seeded
@given(
    suites(), st.integers(1, 6), keeps, st.sets(ids), st.dictionaries(ids, st.sampled_from("xz"))
)
def test_any_plan_runs_any_later_suite_exactly_once(suite, shards, keep, later, groups):
    ran = run_by_each_shard(make_plan(suite, shards, keep=keep), later, groups)
    assert Counter(test for test, _ in ran) == Counter(later)
    assert all(1 <= shard <= shards for _, shard in ran)


@seeded
@given(suites(), st.integers(1, 6), keeps)
def test_a_plan_lists_what_its_rules_do_and_costs_what_it_says(suite, shards, keep):
    plan = make_plan(suite, shards, keep=keep)
    listed = {test: shard.index for shard in plan.shards for test in shard.tests}
    assert dict(run_by_each_shard(plan, suite.seconds, suite.groups)) == listed
    for shard in plan.shards:
        keys = {key for test in shard.tests for key in suite.costs_of(test)}
        keys.update(suite.all_imports() if shard.index == 1 else ())
        real = sum(suite.seconds[t] for t in shard.tests) + sum(suite.costs[key] for key in keys)
        assert shard.seconds == pytest.approx(real, abs=1e-5)
        assert shard.tests == [test for test in suite.seconds if test in shard.tests]
    unit_of = {"file": file_of, "class": class_of, None: lambda _: None}[keep]
    for key_of in (unit_of, suite.groups.get):
        homes = {(key_of(test), shard) for test, shard in listed.items() if key_of(test)}
        assert len(homes) == len(dict(homes))


@seeded
@given(suites(), st.integers(2, 6), st.randoms())
def test_collection_order_does_not_change_the_plan(suite, shards, random):
    digest = make_plan(suite, shards).digest
    suite.seconds = dict(random.sample(sorted(suite.seconds.items()), len(suite.seconds)))
    assert make_plan(suite, shards).digest == digest


@seeded
@given(st.lists(st.integers(0, 100), min_size=1, max_size=7), st.integers(2, 3))
def test_small_suites_are_packed_optimally_and_the_lower_bound_holds(seconds, shards):
    def slowest(places):
        loads = [0] * shards
        for test_seconds, shard in zip(seconds, places, strict=True):
            loads[shard] += test_seconds
        return max(loads)

    best = min(map(slowest, itertools.product(range(shards), repeat=len(seconds))))
    plan = make_plan(EstimatedSuite({f"t{n}": value for n, value in enumerate(seconds)}), shards)
    assert plan.lower_bound <= plan.makespan == best


@pytest.mark.parametrize(
    ("seconds", "shards", "loads"),
    [([1, 1, 100], 2, [2, 100]), ([1, 1, 0], 2, [1, 1]), ([1, 2], 4, [0, 0, 1, 2])],
)
def test_lopsided_suites_give_valid_plans(seconds, shards, loads):
    plan = make_plan(
        EstimatedSuite({f"a.py::t{n}": value for n, value in enumerate(seconds)}), shards
    )
    assert sorted(shard.seconds for shard in plan.shards) == loads


@pytest.mark.parametrize(("import_seconds", "files_a_shard"), [(10, 1), (0.01, 2)])
def test_a_file_is_cut_only_where_its_import_is_cheap(import_seconds, files_a_shard):
    seconds = {f"{file}::t{n}": each for file, each in [("a", 1.0), ("b", 2.0)] for n in range(8)}
    costs = dict.fromkeys("ab", import_seconds)
    plan = make_plan(EstimatedSuite(seconds, costs=costs, uses={"a": ("a",), "b": ("b",)}), 2)
    assert max(len(set(map(file_of, shard.tests))) for shard in plan.shards) == files_a_shard


def test_the_users_of_an_expensive_fixture_share_a_shard():
    seconds = {f"f{file}::t{n}": 10.0 for file in range(10) for n in range(7)}
    users = dict.fromkeys([f"f{file}::t0" for file in range(10)], ("db",))
    plan = make_plan(EstimatedSuite(seconds, costs={"db": 100}, uses=users), 4)
    assert plan.makespan == plan.lower_bound == 200


def test_the_bound_counts_a_library_that_every_file_needs_in_every_shard():
    seconds = {f"f{file}::t": 1.0 for file in range(8)}
    uses = dict.fromkeys(map(file_of, seconds), ("library:x",))
    plan = make_plan(EstimatedSuite(seconds, costs={"library:x": 10}, uses=uses), 4)
    assert plan.makespan == plan.lower_bound == 12


@pytest.mark.parametrize(("unit", "makespan"), [(1, 6), (0.01, 7)])
def test_a_plan_is_searched_only_where_that_can_win_more_time_than_it_takes(unit, makespan):
    seconds = {f"f{file}::t": unit * each for file, each in enumerate([3, 3, 2, 2, 2])}
    plan = make_plan(EstimatedSuite(seconds, costs={"db": 0}, uses={"f0": ("db",)}), 2)
    assert plan.makespan == pytest.approx(unit * makespan)


def test_a_target_finds_the_fewest_shards():
    suite = EstimatedSuite({f"t{n}": 40.0 for n in range(10)}, startup=5)
    counts = [len(plan_for_target(suite, target).shards) for target in (405, 125, 124, 45)]
    assert counts == [1, 4, 5, 10]
    with pytest.raises(ShardctlError, match=r"one test takes 40\.0 s"):
        plan_for_target(suite, 44)


@pytest.mark.corpus
def test_few_long_tests_are_packed_as_well_as_is_known(data):
    suite = EstimatedSuite(json.loads((data / "samples/pytorch-slow-tests.json").read_text()))
    best = [1244.848, 829.904, 622.467, 498.016, 424.656, 367.179, 367.179]
    for shards, seconds in enumerate(best, 2):
        assert make_plan(suite, shards).makespan <= seconds * 1.0005
    assert "one test takes 367 s: more than 7 shards gain nothing" in make_plan(suite, 8).limit


def test_a_plan_reads_back_unless_it_was_tampered_with(tmp_path):
    path = tmp_path / "plan.json"
    plan = make_plan(EstimatedSuite({"a.py::t": 1, "b.py::t": 2}), 2)
    plan.save(path)
    assert load_plan(path) == plan
    path.write_text(path.read_text().replace('"a.py": 2', '"a.py": 3'))
    with pytest.raises(ShardctlError, match="changed"):
        load_plan(path)


def test_the_parts_of_a_cut_file_do_not_find_together_again():
    """Tests of one file tend to drift together, so a plan that gathers them is brittle."""
    seconds = {f"f{file}::t{n}": 1.0 for file in range(4) for n in range(16)}
    costs = {f"f{file}": 0.2 for file in range(4)}
    plan = make_plan(
        EstimatedSuite(seconds, costs=costs, uses={file: (file,) for file in costs}), 4
    )
    assert [len(set(map(file_of, shard.tests))) for shard in plan.shards] == [4] * 4
