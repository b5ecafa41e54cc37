"""The example pipelines, the action and the project's own workflow, played on this machine."""

import json

import pytest

from shardctl.durations.backends import open_store
from shardctl.durations.store.location import parse_location
from support import gpus
from support.github_player import GitHub
from support.pipelines import ROOT, Build, Buildkite, GitLab

PLAYERS = {"github": GitHub, "gitlab": GitLab, "buildkite": Buildkite}
TESTS = [f"test_{name}.py::test_it" for name in "abcd"]


@pytest.fixture(autouse=True)
def suite(project):
    for name in "abcd":
        project.write(
            f"test_{name}.py",
            f"import os\ndef test_it(): assert os.environ.get('BROKEN') != '{name}'",
        )
    # Twenty minutes in all, which a target of ten divides in two.
    project.seed(dict.fromkeys(TESTS, 290))


def give_shards_something_to_compile(project):
    """The plan job does not import this module, and Python's own bytecode is kept on any pytest."""
    project.write("late.py", "")
    project.write("conftest.py", "def pytest_runtest_setup(): import late")


def example(project, system, name="tests"):
    return PLAYERS[system](project, ROOT / "examples" / system / f"{name}.yml")


@pytest.mark.parametrize("system", PLAYERS)
def test_rerunning_failed_jobs_keeps_the_plan_and_turns_green(project, system):
    give_shards_something_to_compile(project)
    player = example(project, system)
    project.env["BROKEN"] = "a"
    build = player.play(Build("101", "main"))
    assert not build.green
    assert "FAILED test_a.py::test_it" in build.gate_log, build.log
    assert project.ran() == TESTS
    # The saved store is now quite unlike the one that was planned from.
    (saved,) = player.saved_stores().values()
    assert list(json.loads(saved)["profiles"]["cpu"]["tests"]) == TESTS
    assert b'"101"' in saved
    if system == "github":
        shards = [passed for (job, _), passed in build.passed.items() if job == "test"]
        assert any(player.saved.rglob("durations.trend"))
        assert len(list(player.saved.glob("shardctl-compiled*--all-[0-9]*"))) == shards.count(True)

    del project.env["BROKEN"]
    assert player.play(build).green, build.log
    again = project.ran()
    assert "test_a.py::test_it" in again
    assert len(again) <= 2
    assert ("4 passed, 1 flaky" in build.gate_log) == (system != "gitlab")


@pytest.mark.parametrize("system", PLAYERS)
def test_a_dead_shard_fails_the_gate_and_a_branch_saves_no_store(project, system):
    player = example(project, system)
    build = player.play(Build("102", "feature", lost={2}))
    assert not build.green
    assert "is missing: it left no log" in build.gate_log, build.log
    build.lost.clear()
    assert player.play(build).green, build.log
    assert project.ran() == TESTS
    assert not player.saved_stores()
    assert not any(player.saved.rglob("compiled.zip"))


@pytest.mark.parametrize("system", PLAYERS)
def test_a_gpu_pipeline_starts_without_a_store_and_restores_what_it_saved(project, system):
    gpus.install(project, gpus.card(0, "Stand-in"))
    project.store.unlink()
    give_shards_something_to_compile(project)
    player = example(project, system, "gpu")
    build = player.play(Build("103", "main"))
    assert build.green, build.log
    assert project.ran() == TESTS
    assert any("[gpu" in install for install in player.installs())
    assert any(player.saved.rglob("compiled.zip")) == (system != "buildkite")

    del project.env["FAKE_GPUS"]
    build = player.play(Build("104", "feature", lost={1, 2}))
    assert "this machine is unlike cuda:Stand-in" in build.log
    assert not build.green


@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_with_a_bucket_only_the_main_branch_writes_and_an_outage_fails_no_build(
    project, s3, system
):
    player, url = example(project, system, "bucket"), s3.new_url()
    if system == "github":
        player.pipeline["env"]["STORE"] = url
        for job in player.pipeline["jobs"].values():
            job["steps"] = [each for each in job["steps"] if "with" in each]
            job["steps"][-1]["with"]["cache"] = "false"
    else:
        player.pipeline["variables"]["SHARDCTL_STORE"] = f"{url}/tests"
        player.pipeline["plan"]["script"][-1] += " --shards 1"
        player.pipeline["test"]["parallel"] = 1
    assert player.play(Build("130", "main")).green, player.build.log
    assert all("[cloud]" in each for each in player.installs() if "--editable" not in each)
    store = open_store(parse_location(f"{url}/tests")).read()
    assert (sorted(store.tests()), player.saved_stores()) == (TESTS, {})

    objects = s3.objects(url)
    assert player.play(Build("131", "feature")).green, player.build.log
    assert s3.objects(url) == objects

    project.env["AWS_SECRET_ACCESS_KEY"] = "no longer valid"
    assert player.play(Build("132", "main")).green, player.build.log
    assert "PLANNING WITHOUT THE STORE" in player.build.log
    assert project.ran() == sorted(TESTS * 3)


def test_the_target_sets_the_number_of_jobs_and_the_action_installs_its_own_folder(project):
    project.seed(dict.fromkeys(TESTS, 400))
    player = example(project, "github")
    build = player.play(Build("105", "feature", lost={1, 2, 3, 4}))
    assert [shard for job, shard in build.passed if job == "test"] == [1, 2, 3, 4]
    assert f"-m pip install --quiet {ROOT}" in player.installs()
    assert 'no log of the run "105"' in build.gate_log


def test_a_plan_that_fails_does_not_skip_the_gate(project):
    project.seed(dict.fromkeys(TESTS, 900))
    build = example(project, "github").play(Build("106", "feature"))
    assert "no number of shards meets a target" in build.log
    assert not build.green


def test_the_action_runs_both_lanes_and_executes_nothing_in_its_arguments(project):
    project.seed({**dict.fromkeys(TESTS, 1), TESTS[0]: 90})
    player = example(project, "github")

    def use(step, args, **more):
        return {"uses": "./", "with": {"step": step, "args": args, **more}}

    lanes = ("fast", "slow")
    keyword = "-- -k 'not test_d' -o 'junit_suite_name=$(exit 1);`false`'"
    player.pipeline["jobs"] = {
        "plan": {"steps": [use("plan", "--shards 1 --no-collect", lane=lane) for lane in lanes]},
        **{lane: {"steps": [use("run", keyword, lane=lane, shard="1/1")]} for lane in lanes},
        "merge": {"steps": [use("merge", "--both-lanes")]},
    }
    build = player.play(Build("107", "feature"))
    assert build.green, build.log
    assert project.ran() == TESTS[:3]
    logs = player.artifacts.glob("shardctl-logs*/*/*.jsonl")
    assert all("$(exit 1);`false`" in log.read_text() for log in logs)


def test_only_the_main_branch_saves_compiled_code_and_its_next_job_compiles_nothing(project):
    # Plays Inductor's part: it makes a kernel where it finds none.
    project.write(
        "test_kernel.py",
        """
        import os, pathlib
        def test_it():
            kernel = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "ab", "cab.py")
            if not kernel.exists():
                print("compiling")
                kernel.parent.mkdir(parents=True)
                kernel.write_text("kernel")
        """,
    )
    (project.aside / "site-packages" / "torch").mkdir(parents=True)
    (project.aside / "site-packages" / "torch" / "__init__.py").touch()
    project.env["PYTHONPATH"] += f":{project.aside / 'site-packages'}"
    project.env["TORCHINDUCTOR_CACHE_DIR"] = project.aside / "service" / "tmp" / "chosen"
    player = example(project, "github")
    run = {"step": "run", "shard": "1/1", "args": "-- -s"}
    plan = {"step": "plan", "args": "--shards 1 --no-collect"}
    player.pipeline["jobs"] = {"test": {"steps": [{"uses": "./", "with": w} for w in (plan, run)]}}

    def play(build):
        assert player.play(build).passed["test", 0], build.log
        return "compiling" in build.log, len(list(player.saved.iterdir()))

    player.pipeline[True]["pull_request_target"] = None
    assert play(Build("110", "main", event="pull_request_target")) == (True, 0)
    assert play(Build("111", "main")) == (True, 1)
    assert play(Build("112", "main")) == (False, 1)
    assert "bytecode files, 1 kernel" in player.build.log
    project.write("test_new.py", "def test_it(): pass")
    assert play(Build("113", "feature")) == (False, 1)
    run["cache-size"] = "no size"
    assert play(Build("114", "main")) == (False, 1)
    run["cache"] = "false"
    assert play(Build("115", "main")) == (True, 1)


def test_the_action_hands_what_main_has_learned_to_a_pull_request(project):
    project.write("lib.py", "def value(): return 1")
    project.write("test_d.py", "import lib\ndef test_it(): assert lib.value() == 1")
    project.commit()
    player = example(project, "github")
    steps = {
        "plan": {"args": "--shards 1 --no-collect"},
        "run": {"args": "--failures-first -x", "shard": "1/1"},
        "merge": {},
    }
    player.pipeline["jobs"] = {
        step: {"steps": [{"uses": "./", "with": {"step": step, "cache": "false", **given}}]}
        for step, given in steps.items()
    }
    assert player.play(Build("120", "main")).green, player.build.log
    assert project.ran() == TESTS
    project.write("lib.py", "def value(): return 20")
    assert not player.play(Build("121", "feature")).green
    assert project.ran() == TESTS[-1:]


def test_the_projects_own_workflow_runs_every_test_once(project):
    project.write("scripts/lib.sh", "use_venv() { :; }\nuse_programs() { :; }\n")
    player = GitHub(project, ROOT / ".github" / "workflows" / "ci.yml")
    del player.pipeline["jobs"]["lint"]
    del player.pipeline["jobs"]["core"]
    build = player.play(Build("108", "main"))
    assert build.green, build.log
    assert project.ran() == TESTS
    assert player.saved_stores()
