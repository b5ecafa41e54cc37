import importlib.util

import pytest

from shardctl.durations.store.store_file import load_store
from support.operator_files import NSYS_CSV, OPPERF

TRACE = """\
operator,model,args,count
aten.exp.default,ant,"((T([64, 64], f32),), {})",3
aten.exp.default,bee,"((T([64, 64], f32),), {})",1
aten.mul_.Tensor,bee,"((T([8], f32), T([8], f32)), {})",2
aten.randint_like.default,bee,"((T([8], i64), 5), {})",1
aten.unheard_of.default,bee,"((T([8], f32),), {})",1
"""
RECORDING = """
    import json, os

    def test_exp(record_property):
        row = {"operator": "exp", "inputs": "x", "forward_ms": float(os.environ["MS"])}
        record_property("op_measurement", json.dumps(row))

    def test_wrong(record_property):
        record_property("op_measurement", '{"operator": "log", "inputs": "x", "forward_ms": 1}')
        assert False
"""


def rows(project, *args):
    return project.shardctl("ops", *args, "--format", "json").json["rows"]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_measured_calls_reach_ops_through_a_shards_log_and_total_by_model(project):
    project.write("calls.csv", TRACE)
    measure = ("--kernels", "--op-trace", "calls.csv", "--", "--measure")
    project.shardctl("run", "--shard", "1/1", *measure, env={"OMP_NUM_THREADS": "1"})
    (project.root / ".shardctl").rename(project.aside / "artifacts")
    project.shardctl("merge", project.aside / "artifacts")

    exp, mul, randint = rows(project)
    assert (exp["operator"], exp["memory_bytes"]) == ("aten.exp.default", 64 * 64 * 4)
    assert min(exp["forward_ms"], exp["backward_ms"], mul["backward_ms"]) > 0
    assert (mul["memory_bytes"], randint["backward_ms"]) == (0, None)
    assert rows(project, project.aside / "artifacts") == [exp, mul, randint]
    models = {row["model"]: row["forward_ms"] for row in rows(project, "--by", "model")}
    bee = exp["forward_ms"] + 2 * mul["forward_ms"] + randint["forward_ms"]
    assert models == pytest.approx({"ant": 3 * exp["forward_ms"], "bee": bee}, abs=1e-5)
    assert all("Measured" in test for test in load_store(project.store).profile("cpu").tests)


def test_profiles_runs_and_imports_stay_apart_and_can_be_compared(project):
    project.write("test_a.py", RECORDING)
    for run, profile, ms in (("r1", "old", "4"), ("r2", "new", "1")):
        project.shardctl("run", "--run-id", run, "--profile", profile, env={"MS": ms}, code=1)
    project.write("theirs.md", OPPERF)
    project.shardctl("import", "theirs.md")

    assert [(row["operator"], row["forward_ms"]) for row in rows(project)] == [("exp", 1)]
    assert project.shardctl("ops", "theirs.md").out.startswith("Operators in theirs.md\n")
    (pair,) = rows(project, "--compare", "old", "new")
    assert (pair["forward_ms"], pair["other_forward_ms"], pair["forward_ratio"]) == (4, 1, 0.25)
    assert rows(project, "r1", "--compare", "r2") == [pair]


def test_a_comparison_pairs_inputs_in_any_order_and_keeps_the_unpaired(project):
    project.write("a.md", OPPERF)
    turned = OPPERF.replace("'data': (10, 10), 'axis': 0", "'axis': 0, 'data': (10, 10)")
    project.write("b.md", turned.replace("| 0.5", "| 1.0").replace("exp", "log"))
    found = {r["operator"]: r["forward_ratio"] for r in rows(project, "--compare", "a.md", "b.md")}
    assert found == {"argmax": 2, "exp": None, "log": None}


@pytest.mark.parametrize("output", ["json", "csv", "markdown"])
def test_what_ops_prints_it_reads_again(project, output):
    project.write("a.md", OPPERF)
    project.write("again", project.shardctl("ops", "a.md", "--format", output).out)
    exp, argmax = rows(project, "again")
    assert (exp["backward_ms"], argmax["backward_ms"], argmax["memory_bytes"]) == (2.25, None, 4)
    assert exp["memory_bytes"] == pytest.approx(4194304, rel=0.01 * (output == "markdown"))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["ops"], "--measure"),
        (["ops", "nowhere"], "is no file, and no profile"),
        (["ops", "a.md", "--by", "model"], "which models"),
        (["ops", "kernels.csv"], "profile --from"),
        (["import", "kernels.csv"], "profile TEST --from"),
    ],
)
def test_a_wrong_source_is_told_what_to_do(project, args, message):
    project.write("a.md", OPPERF)
    project.write("kernels.csv", NSYS_CSV)
    assert message in project.shardctl(*args, code=2).err
    assert not project.store.parent.exists()
