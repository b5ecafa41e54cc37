"""Tests that are renamed with their operator."""

import json
import random

import pytest

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_tests
from shardctl.durations.files import read_bytes
from shardctl.durations.operators.namemap import read_name_map
from shardctl.durations.operators.respelling import Respeller
from shardctl.durations.store.store_file import load_store
from shardctl.scheduler.planning.planner import make_plan
from support.operator_files import PADDLE, source_of

NAMES = read_name_map(source_of(PADDLE)).names


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("test_elementwise_add_op", "test_add_op"),
        ("test_elementwise_add_grad_op (__main__.T)", "test_add_grad_op (__main__.T)"),
        ("t.py::test_reduce_sum", "t.py::test_sum"),
        ("t.py::test_quick_reduce_sum_cpu_int8", "t.py::test_quick_sum_cpu_int8"),
        ("t.py::test_reduce_sum_cpu_int8", "t.py::test_sum_cpu_int8"),
        ("t.py::test_all[reduce_sum-2]", "t.py::test_all[sum-2]"),
        (
            "a/test_elementwise_add_op_xpu.py::TestElementwiseAddOp_fp16::test_output",
            "a/test_add_op_xpu.py::TestAddOp_fp16::test_output",
        ),
    ],
)
def test_an_operator_is_renamed_wherever_it_stands_in_an_id(old, new):
    assert Respeller(NAMES).test(old) == new


@pytest.mark.parametrize(
    "test",
    [
        "test_sum_op",
        "test_fused_elementwise_add_op",
        "test_elementwise_add_relu_op.py::TestElementwiseAddReluOp::test_it[my_reduce_sum]",
    ],
)
def test_a_current_name_and_a_part_of_a_name_are_left_alone(test):
    assert Respeller(NAMES).test(test) == test


def test_a_test_that_still_exists_keeps_its_history_to_itself():
    history = History({"test_elementwise_add_op": 9.0, "test_relu_op": 1.0}, names=NAMES)
    suite = suite_of_tests(history, ["test_elementwise_add_op", "test_add_op"])
    assert suite.guessed == {"test_add_op"}


@pytest.mark.corpus
def test_a_suite_renamed_by_paddles_map_plans_as_well_as_before(data):
    names = read_name_map(source_of(read_bytes(data / "samples" / "op_compat.yaml"))).names
    chance, pattern = random.Random(8), "test_{0}_op.py::test_{0}_op".format
    seconds = {pattern(old): chance.lognormvariate(1, 1.5) for old in sorted(names.renames)}
    today = {pattern(new): seconds[pattern(old)] for old, new in names.renames.items()}

    def slowest_shard(history, actual):
        plan = make_plan(suite_of_tests(history, actual), 8)
        return max(sum(map(actual.get, shard.tests)) for shard in plan.shards)

    before = slowest_shard(History(seconds), seconds)
    assert len(today) == len(seconds) > 100
    assert slowest_shard(History(seconds, names=names), today) == pytest.approx(before, rel=0.005)
    assert slowest_shard(History(seconds), today) > 1.1 * before


def write_suite(project, add, total):
    project.write(f"test_{add}_op.py", f"def test_{add}_op(): pass")
    functions = (f"def test_{name}_op(): pass\n" for name in (total, "relu", "tanh", "exp"))
    project.write("test_more.py", "".join(functions))
    return f"test_{add}_op.py::test_{add}_op", f"test_more.py::test_{total}_op"


def test_renamed_tests_keep_their_shards_and_their_samples(project):
    old = write_suite(project, "elementwise_add", "reduce_sum")
    small = [f"test_more.py::test_{name}_op" for name in ("relu", "tanh", "exp")]
    project.seed({old[0]: 30, old[1]: 29, **dict.fromkeys(small, 9)})
    project.shardctl("import", "-", stdin=PADDLE)

    def planned():
        shards = project.shardctl("plan", "--shards", 3, "--no-collect", "--format", "json").json
        return sorted(sorted(shard["tests"]) for shard in shards["shards"])

    assert planned() == sorted([[old[0]], [old[1]], sorted(small)])
    (project.root / "test_elementwise_add_op.py").unlink()
    new = write_suite(project, "add", "sum")
    expected = sorted([[new[0]], [new[1]], sorted(small)])
    assert planned() == expected
    ran = []
    for index in (1, 2, 3):
        project.shardctl("run", "--shard", f"{index}/3")
        ran.append(project.ran())
    assert sorted(ran) == expected
    project.shardctl("merge")
    tests = load_store(project.store).profile("cpu").tests
    assert tests.keys() == {*new, *small}
    assert [(tests[test].seconds[0], len(tests[test].runs)) for test in new] == [(30, 2), (29, 2)]
    assert "!operator-names.json" in project.store.with_name(".gitignore").read_text()


def test_gradients_total_under_their_operator_as_its_backward_part(project):
    seconds = {"test_elementwise_add_op": 1, "test_add_op": 2, "test_add_grad_op": 4}
    project.write("t.json", json.dumps({**seconds, "test_sum_op": 3}))
    project.write("names.yaml", PADDLE)
    project.shardctl("import", "t.json", "names.yaml")
    rows = project.shardctl("slow", "--by", "op", "--format", "json").json["rows"]
    totals = [(row["name"], row["seconds"], row["backward_seconds"]) for row in rows]
    assert totals == [("add", 7, 4), ("sum", 3, None)]


def test_the_dashboard_follows_a_rename_in_logs_that_were_never_merged(project):
    write_suite(project, "elementwise_add", "reduce_sum")
    project.shardctl("run", "--shard=1/1")
    project.shardctl("import", "-", "--store", project.aside / "other.json", stdin=PADDLE)
    (project.root / "test_elementwise_add_op.py").unlink()
    new = write_suite(project, "add", "sum")
    page = project.shardctl("dashboard", "--out=-").out
    assert all(test in page for test in new)


def test_pytest_finds_the_map_although_a_conftest_leaves_the_project(project):
    project.seed({"test_elementwise_add_op.py::test_elementwise_add_op": 1234})
    project.shardctl("import", "-", stdin=PADDLE)
    write_suite(project, "add", "sum")
    project.write("conftest.py", f"import os; os.chdir({str(project.aside)!r})")
    project.pytest("--shardctl-shard=1/2", project.root, code=None)
    first = project.ran()
    project.pytest("--shardctl-shard=2/2", project.root, code=None)
    (plan,) = project.root.glob(".shardctl/runs/*/plan-*.json")
    assert len({*first, *project.ran()}) == 5
    assert any(s["seconds"] == 1234 for s in json.loads(plan.read_text())["shards"])


def test_another_tools_timing_file_follows_a_rename_too(project):
    old = write_suite(project, "elementwise_add", "reduce_sum")
    project.write("t.json", json.dumps({old[1]: 3}))
    project.shardctl("import", "-", stdin=PADDLE)
    new = write_suite(project, "add", "sum")
    assert project.shardctl("export", "--durations=t.json").json == {new[1]: 3}
