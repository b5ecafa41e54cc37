"""The options of a local run either work on a fleet, or are refused."""

import subprocess
import sys

import pytest

from shardctl.scheduler.results.runs import KEPT_LOCAL_RUNS

PLAIN = "def test_a(): pass\ndef test_b(): pass\n"
JOIN = ("--join", "--run-id=r")


def test_exitfirst_leaves_the_rest_unrun_and_ignores_the_quarantined(project, fleet):
    names = ["known", "new", *(f"later{n}" for n in range(9))]
    lines = [f"def test_{name}(): assert 'later' in '{name}'" for name in names]
    project.write("test_a.py", "\n".join(lines))
    project.write("flaky.txt", "test_a.py::test_known\n")
    verdict = fleet.run(*JOIN, "-x", "--quarantine=flaky.txt", code=1)
    assert verdict["counts"] == {"quarantined": 1, "failed": 1}
    assert len(verdict["not_run"]) == 9


def test_exitfirst_stops_at_a_file_that_cannot_be_imported(project, fleet):
    project.write("test_a.py", "import not_installed")
    project.write("test_b.py", PLAIN)
    verdict = fleet.run(*JOIN, "-x", code=1)
    assert [failure["test"] for failure in verdict["failures"]] == ["test_a.py"]
    assert project.ran() == []


@pytest.mark.parametrize(("option", "processes"), [("--isolate=file", 2), ("--recycle-after=3", 2)])
def test_processes_are_replaced_as_asked(project, fleet, option, processes):
    project.write("test_a.py", PLAIN)
    project.write("test_b.py", PLAIN)
    fleet.run(*JOIN, option)
    assert len({pid for pid, _ in project.witnessed()}) == processes


def test_lanes_and_suites_share_a_run_id_and_merge_checks_them_together(project, fleet):
    project.write("test_a.py", PLAIN)
    project.seed({"test_a.py::test_a": 100, "test_a.py::test_b": 1})
    fleet.run(*JOIN, "--suite=unit", "--lane=fast")
    assert project.ran() == ["test_a.py::test_b"]
    fleet.call("merge", "--run-id=r", "--both-lanes", "--no-update", code=3)
    fleet.run(*JOIN, "--suite=unit", "--lane=slow")
    assert project.ran() == ["test_a.py::test_a"]
    fleet.call("merge", "--run-id=r", "--both-lanes")


def test_a_test_that_needs_a_gpu_fails_where_no_worker_has_one(project, fleet):
    marked = "import pytest\n@pytest.mark.shardctl(gpus=1)\ndef test_gpu(): pass\n"
    project.write("test_a.py", marked + PLAIN)
    verdict = fleet.run(*JOIN, code=1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert verdict["counts"] == {"passed": 2, "error": 1}
    assert "needs 1 GPU" in verdict["failures"][0]["message"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shard=1/2"], "--shard does not go with --redis"),
        (["-j2"], "--jobs needs --join"),
        (["--gpus=0"], "--gpus needs --join"),
        (["--join"], "needs a --run-id"),
        (["--resume", "--run-id=never"], 'no run "never" to resume'),
        (["--", "--lf"], "--last-failed"),
        (["--", "-k", "\udcff"], "is not UTF-8"),
        (["--quarantine=list.json"], "list.json: is JSON"),
    ],
)
def test_what_cannot_work_is_refused(project, fleet, arguments, message):
    project.write("test_a.py", PLAIN)
    project.write("list.json", '["test_a.py"]')
    assert message in fleet.call("run", *arguments, code=2).err
    assert fleet.server.client.dbsize() == 0


def test_fleet_options_need_redis(project):
    assert "--join needs --redis" in project.shardctl("run", "--join", code=2).err


def test_a_local_run_needs_neither_redis_nor_rq(project):
    project.write("test_a.py", PLAIN)
    program = (
        "import sys; sys.modules.update(redis=None, rq=None);"
        "from shardctl.cli.main import main; main()"
    )

    env = {**project.env, "SHARDCTL_RUN_ID": "r"}

    def shardctl(*arguments):
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)

    assert [shardctl(word).returncode for word in ("run", "merge", "--help")] == [0, 0, 0]
    for word in ("run", "merge", "worker", "status", "cancel"):
        done = shardctl(word, f"--redis=unix://{project.root}/socket")
        assert (done.returncode, "pip install" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("by_flag", [True, False])
def test_the_logs_go_to_the_users_folder_and_nothing_is_pruned_there(project, fleet, by_flag):
    project.write("test_a.py", PLAIN)
    logs = project.aside / "logs"
    for number in range(KEPT_LOCAL_RUNS + 1):
        (logs / f"local-{number}").mkdir(parents=True)
    env = {"SHARDCTL_LOGS": str(logs)}
    if by_flag:
        fleet.run(*JOIN, f"--logs={logs}")
    else:
        fleet.run(*JOIN, env=env)
    assert not (project.root / ".shardctl").exists()
    assert len(list(logs.glob("local-*"))) == KEPT_LOCAL_RUNS + 1
    assert "2 passed" in project.shardctl("merge", env=env).out


def test_a_run_is_submitted_only_if_its_logs_can_be_kept(project, fleet):
    project.write("test_a.py", PLAIN)
    assert "--logs" in fleet.call("run", *JOIN, "--logs=test_a.py/logs", code=2).err
    assert fleet.server.client.dbsize() == 0
