"""Plans for unlike runners, run by real processes. Only some shards get the stand-in GPU."""

import json

import pytest

from support import gpus

RUNNERS = """
[tool.shardctl.runners.gpu]
gpus = 1
gpu-memory = "10GB"
[tool.shardctl.runners.cpu]
gpus = 0
"""
HEAD = 'import os, uuid, pytest\nGPU = "FAKE_GPUS" in os.environ\n'
ON_GPU = "@pytest.mark.shardctl(gpus=1)\n"
WITH_GPU = {"FAKE_GPUS": json.dumps([gpus.card(0)])}
LONG = "test_long.py::test_long"


@pytest.fixture
def mixed(project):
    """A long GPU test fills the gpu shard, so all else goes to the CPU if it may."""
    gpus.install(project)
    project.write("pyproject.toml", RUNNERS)
    write(project, "test_long.py", f"{ON_GPU}def test_long(): assert GPU")
    return project


def write(project, name, *lines):
    project.write(name, HEAD + "\n".join(lines) + "\n")


def seed(project, *tests):
    project.seed({LONG: 1000, **dict.fromkeys(tests, 10)})


def plan(project, runners="gpu=1,cpu=1"):
    return project.shardctl("plan", "--runners", runners, "--out=plan.json", "--format=json").json


def run(project, *, plugin=True):
    """The tests that each runner has started."""
    shards = json.loads((project.root / "plan.json").read_text())["shards"]
    ran = {}
    for shard in shards:
        which = f"{shard['index']}/{len(shards)}"
        options = {"env": WITH_GPU if shard["runner"] == "gpu" else {}, "code": None}
        if plugin:
            project.pytest("--shardctl-plan=plan.json", f"--shardctl-shard={which}", **options)
        else:
            project.shardctl("run", "--plan=plan.json", "--shard", which, "--gpus=auto", **options)
        names = [test.partition("::")[2] for test in project.ran()]
        ran[shard["runner"]] = sorted(ran.get(shard["runner"], []) + names)
    return ran


def test_one_merge_proves_a_suite_that_each_runner_sees_differently(mixed):
    mixed.write("conftest.py", HEAD + 'collect_ignore = [] if GPU else ["test_hidden.py"]')
    write(mixed, "test_hidden.py", "def test_hidden(): pass")
    write(
        mixed,
        "test_module.py",
        'if not GPU: pytest.skip("no GPU", allow_module_level=True)',
        "def test_module(): pass",
    )
    write(
        mixed,
        "test_a.py",
        '@pytest.mark.parametrize("on", ["cpu", "cuda"][: 1 + GPU])\ndef test_on(on): pass',
        '@pytest.mark.skipif(not GPU, reason="no GPU")\ndef test_skipif(): pass',
        '@pytest.mark.skip(reason="everywhere")\ndef test_never(): pass',
        '@pytest.mark.parametrize("_", [str(uuid.uuid4())])\ndef test_uuid(_): pass',
    )
    write(mixed, "test_b.py", "def test_b(): pass")
    seed(mixed, "test_a.py::test_on[cpu]", "test_a.py::test_skipif", "test_b.py::test_b")
    assert plan(mixed, "cpu=2,gpu=1")["version"] == 2
    ran = run(mixed, plugin=False)
    assert ran["cpu"] == ["test_b", "test_on[cpu]"]
    on_gpu = ["test_hidden", "test_long", "test_module", "test_on[cuda]", "test_skipif"]
    assert ran["gpu"][:-1] == on_gpu
    assert mixed.shardctl("merge", "--format=json").json["suites"][0]["counts"] == {
        "passed": 8,
        "skipped": 1,
    }
    assert "test_hidden" in gpus.recorded(mixed)["gpu"]
    # The planning machine cannot collect it, and the next plan weighs it all the same.
    assert "test_hidden.py::test_hidden" in plan(mixed)["shards"][0]["tests"]


def test_tests_that_came_or_changed_after_planning_run_once_where_they_can(mixed):
    grouped = '@pytest.mark.shardctl(group="g")\n'
    tests = ["def test_same(): pass", f"{grouped}def test_mate(): pass"]
    write(mixed, "test_a.py", *tests, f"{grouped}def test_member(): pass", "def test_changed(): 0")
    seed(mixed, *(f"test_a.py::test_{name}" for name in ("same", "mate", "member", "changed")))
    assert plan(mixed)["shards"][0]["tests"] == [LONG]
    changed = [f"{ON_GPU}{grouped}def test_member(): pass", f"{ON_GPU}def test_changed(): pass"]
    write(mixed, "test_a.py", *tests, *changed, "def test_added(): pass")
    write(mixed, "test_new.py", f"{ON_GPU}def test_new(): assert GPU")
    on_gpu = ["test_added", "test_changed", "test_long", "test_mate", "test_member", "test_new"]
    assert run(mixed) == {"gpu": on_gpu, "cpu": ["test_same"]}
    mixed.shardctl("merge")


def test_what_a_smaller_runner_hides_is_incomplete_and_then_runs_on_the_larger(mixed):
    write(
        mixed,
        "test_a.py",
        'def test_inside():\n  if not GPU: pytest.skip("later")\n  assert False',
        '@pytest.mark.skipif("not GPU", reason="text")\ndef test_text(): assert False',
        '@pytest.mark.parametrize("at", [["cuda"]] * GPU + [["cpu"]])',
        'def test_shifted(at): assert at == ["cpu"]',
        '@pytest.mark.xfail(not GPU and "PLAN" not in os.environ, reason="marker")',
        "def test_xfail(): assert False",
    )
    hidden = [f"test_a.py::test_{name}" for name in ("inside", "shifted[at0]", "text", "xfail")]
    seed(mixed, *hidden)
    mixed.shardctl("plan", "--runners=gpu=1,cpu=1", "--out=plan.json", env={"PLAN": "1"})
    run(mixed)
    said = mixed.shardctl("merge", code=3).text
    assert "4 tests may have been given to the wrong runner" in said
    assert "test_inside: skipped on cpu as it ran (later), and gpu might run it" in said
    plan(mixed)
    run(mixed)
    verdict = mixed.shardctl("merge", "--format=json", code=1).json["suites"][0]
    assert verdict["counts"] == {"passed": 2, "failed": 4}
    assert verdict["problems"] == []


def test_a_runner_can_be_told_to_trust_its_skips_but_not_those_of_unmet_needs(mixed):
    mixed.write("pyproject.toml", RUNNERS + "trust-skips = true")
    write(mixed, "test_a.py", 'def test_a(): pytest.skip("offline")')
    seed(mixed, "test_a.py::test_a")
    plan(mixed)
    write(mixed, "test_b.py", "@pytest.mark.skip\n@pytest.mark.shardctl(gpus=2)\ndef test_b(): 0")
    assert run(mixed)["cpu"] == ["test_a"]
    said = mixed.shardctl("merge", code=3).text
    assert "1 test may have been given" in said
    assert "test_b: skipped on gpu, and it needs 2 GPUs" in said


def test_a_machine_without_the_runners_gpus_refuses_the_shard(mixed):
    plan(mixed)
    shard = "--plan=plan.json", "--shard=1/2"
    assert "is for the runner gpu: it needs 1 GPU" in mixed.shardctl("run", *shard, code=2).err
    small = {"FAKE_GPUS": json.dumps([gpus.card(0, gigabytes=8)])}
    done = mixed.pytest("--shardctl-plan=plan.json", "--shardctl-shard=1/2", env=small, code=4)
    assert "with 10.0 GB, and this run has Fake A (8.0 GB)" in done.err
    assert mixed.ran() == []
    mixed.shardctl("run", *shard, env=WITH_GPU)
    assert "is for the runner gpu" in mixed.shardctl("run", "--shard=1/2", "--resume", code=2).err


def test_a_runners_workers_and_profile_are_its_shards(mixed):
    mixed.write("pyproject.toml", RUNNERS + 'workers = 2\nprofile = "wide"')
    write(mixed, "test_a.py", "def test_a(worker_id): assert worker_id != 'master'")
    mixed.plugins.append("xdist.plugin")
    seed(mixed, "test_a.py::test_a")
    plan(mixed)
    assert run(mixed, plugin=False) == {"gpu": ["test_long"], "cpu": ["test_a"]}
    mixed.shardctl("merge")
    assert list(gpus.recorded(mixed)["wide"]) == ["test_a"]


def test_a_test_that_no_runner_can_serve_is_an_error_at_planning(mixed):
    err = mixed.shardctl("plan", "--runners=cpu=2", "--out=plan.json", code=2).err
    assert f"no runner can serve {LONG}, which needs 1 GPU\nhint: cpu has no GPU." in err
    assert not (mixed.root / "plan.json").exists()


def test_the_matrix_and_the_text_name_each_shards_runner(project):
    tables = "runners.big_box = { price = 9 }\nrunners.small = { price = 1 }"
    project.write("pyproject.toml", f"[tool.shardctl]\n{tables}")
    project.seed({f"a.py::test_{n}": 60 for n in range(4)})
    matrix = project.shardctl(
        "plan", "--no-collect", "--runners=big_box=1,small=1", "--format=github-matrix"
    ).json
    assert matrix["include"] == [
        {"shard": 1, "shards": 2, "runner": "big_box"},
        {"shard": 2, "shards": 2, "runner": "small"},
    ]
    text = project.shardctl("plan", "--no-collect", "--target=2m").out
    assert "shard 2  small" in text
    assert "Runners       small=2\nCost          0.06667 a run" in text
