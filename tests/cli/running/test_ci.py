"""Runs and merges under a CI system's variables, and the ways in which they could pass wrongly."""

import json
import shutil

import pytest

from support.waiting import wait_until


def github(run="7", attempt=1, **more):
    return {"GITHUB_RUN_ID": run, "GITHUB_RUN_ATTEMPT": str(attempt), **more}


@pytest.fixture(autouse=True)
def suite(project):
    project.write("test_a.py", "import os\ndef test_a(): assert 'BROKEN' not in os.environ")
    project.write("test_b.py", "def test_b(): pass")


def test_shard_auto_says_what_it_found_and_merge_finds_the_same_run(project):
    env = {"BUILDKITE_BUILD_ID": "b1", "BUILDKITE_RETRY_COUNT": "1"}
    job = {**env, "BUILDKITE_PARALLEL_JOB_COUNT": "2"}
    done = project.shardctl("run", "--shard", "auto", env={**job, "BUILDKITE_PARALLEL_JOB": "0"})
    assert "Buildkite: shard 1/2 of run b1, attempt 2" in done.err
    project.pytest("--shardctl-shard", "auto", env={**job, "BUILDKITE_PARALLEL_JOB": "1"})
    assert "2 passed" in project.shardctl("merge", env=env).out


def test_shard_auto_outside_ci_runs_nothing(project):
    assert "--shard I/N" in project.shardctl("run", "--shard", "auto", code=2).err
    assert project.ran() == []


def test_another_pipelines_logs_do_not_pass_for_this_ones(project):
    project.run_shards(1, env=github("7"))
    shutil.move(project.root / ".shardctl" / "runs", project.root / "fetched")
    done = project.shardctl("merge", "fetched", env=github("8"), code=3)
    assert 'no log of the run "8", only of "7"' in done.err
    project.shardctl("merge", "fetched", "--run-id", "7", env=github("8"))


@pytest.mark.parametrize("env", [github(), {}], ids=["in CI", "with derived run ids"])
def test_a_passing_suite_does_not_hide_a_failing_one(project, env):
    project.run_shards(1, "--suite", "old", env={**env, "BROKEN": "1"}, code=1)
    project.run_shards(1, "--suite", "new", env=env)
    suites = project.shardctl("merge", "--format", "json", env=env, code=1).json["suites"]
    assert {each["suite"]: each["verdict"] for each in suites} == {"old": "failed", "new": "passed"}


def test_a_suite_that_left_no_log_is_missed_when_it_is_expected(project):
    project.run_shards(1, "--suite", "cpu", env=github())
    project.shardctl("merge", "--expect-suite", "cpu", env=github())
    done = project.shardctl("merge", "--expect-suite", "gpu", env=github(), code=3)
    assert 'the suite "gpu" is missing' in done.out
    project.shardctl("merge", "--suite", "gpu", env=github(), code=3)


def test_a_rerun_that_plans_fewer_shards_replaces_the_first_attempt(project):
    project.run_shards(2, env=github(BROKEN="1"), code=None)
    project.run_shards(1, env=github(attempt=2))
    assert "2 passed" in project.shardctl("merge", env=github(attempt=2)).out


def test_a_rerun_of_one_job_with_another_shard_count_is_incomplete(project):
    project.run_shards(1, env=github())
    project.shardctl("run", "--shard", "2/2", env=github(attempt=2))
    assert "plans differ" in project.shardctl("merge", env=github(attempt=2), code=3).out


def test_a_matrix_job_without_a_suite_is_no_retry_of_one_that_ran_beside_it(project):
    project.write(
        "test_b.py",
        """
        import os, pathlib, time
        def test_b():
            pathlib.Path("waiting").touch()
            while "BROKEN" in os.environ and not os.path.exists("go"):
                time.sleep(0.02)
        """,
    )
    with project.start("shardctl", "run", "--shard", "1/1", env=github(BROKEN="1")) as failing:
        try:
            wait_until((project.root / "waiting").exists)
            project.run_shards(1, env=github())
        finally:
            project.write("go", "")
        failing.communicate()
    assert "its own --suite" in project.shardctl("merge", env=github(), code=1).out


def test_the_matrix_has_as_many_jobs_as_the_target_needs(project):
    project.seed({f"test_a.py::test_{n}": 290 for n in range(6)})
    plan = "plan", "--no-collect", "--format", "github-matrix"
    (line,) = project.shardctl(*plan, "--target", "10m").out.splitlines()
    assert json.loads(line) == {"include": [{"shard": n, "shards": 3} for n in (1, 2, 3)]}
    assert "256 jobs" in project.shardctl(*plan, "--shards", "257", code=2).err
