"""Standing workers, and the submitters that they serve."""

import contextlib
import json
import os
import pty
import signal
import xml.etree.ElementTree as ElementTree

from shardctl.durations.store.store_file import load_store
from support.redis_fleet import GATE
from support.waiting import is_gone, wait_until

PLAIN = "def test_a(): pass\ndef test_b(): pass\n"
GATED = GATE + "def test_first(): pass\ndef test_held(): gate()\n"


def test_workers_serve_run_after_run_and_never_stale_code(project, fleet):
    project.write("answer.py", "VALUE = 1")
    project.write("test_a.py", "import answer\ndef test_answer(): assert answer.VALUE == 1")
    fleet.worker("--profile=big")
    fleet.run("--junit=report.xml", "--run-id=one")
    assert ElementTree.parse(project.root / "report.xml").find(".//testcase") is not None
    assert list(load_store(project.store).profiles["big"].tests) == ["test_a.py::test_answer"]
    assert "0 new samples" in project.shardctl("merge", "--run-id=one").err
    project.write("answer.py", "VALUE = 20")
    assert fleet.run(code=1)["counts"] == {"failed": 1}
    client = fleet.server.client
    keys = [key for key in client.scan_iter() if not key.startswith(b"shardctl:")]
    assert keys == []
    assert [key for key in client.scan_iter() if client.ttl(key) == -1] == []


def test_a_worker_keeps_its_process_between_batches(project, fleet):
    for name in "abcdef":
        project.write(f"test_{name}.py", PLAIN)
    fleet.worker()
    fleet.run()
    started = project.witnessed()
    assert len(started) == 12
    assert len({pid for pid, _ in started}) == 1


def test_a_run_outlives_its_submitter_and_is_attached_to_again(project, fleet):
    project.write("test_a.py", GATED)
    fleet.worker()
    first = fleet.submit("--run-id=night")
    fleet.wait_for_start("test_held")
    first.kill()
    status = fleet.call("status", "--format=json").json
    assert [(run["run_id"], run["state"]) for run in status["runs"]] == [("night", "running")]
    assert [worker["run_id"] for worker in status["workers"]] == ["night"]
    fleet.open_gate()
    verdict = fleet.run("--run-id=night")
    assert "attached to run night" in verdict["said"]
    assert verdict["counts"] == {"passed": 2}
    assert len(project.ran()) == 2
    assert "done" in fleet.call("status").out


def test_a_second_submitter_is_served_while_the_first_run_goes_on(project, fleet):
    project.write("test_a.py", GATED)
    fleet.worker("-j2")
    first = fleet.submit()
    fleet.wait_for_start("test_held")
    assert fleet.run("--", "-k", "first")["counts"] == {"passed": 1}
    fleet.open_gate()
    assert fleet.verdict(first)["counts"] == {"passed": 2}


def test_cancelling_stops_the_tests_and_resuming_runs_the_rest(project, fleet):
    project.write("test_a.py", GATED)
    fleet.worker()
    submitter = fleet.submit("--run-id=night")
    fleet.wait_for_start("test_held")
    wait_until(lambda: fleet.stored("result"))
    fleet.call("cancel", "--run-id=night")
    verdict = fleet.verdict(submitter, 3)
    assert verdict["not_run"] == ["test_a.py::test_held"]
    assert verdict["problems"][0]["message"] == "the run was cancelled"
    pid = int(project.witnessed()[0][0])
    wait_until(lambda: is_gone(pid))
    fleet.open_gate()
    assert fleet.run("--run-id=night", "--resume")["counts"] == {"passed": 2}
    assert project.ran() == ["test_a.py::test_held"]


def test_ctrl_c_cancels_the_run(project, fleet):
    project.write("test_a.py", GATED)
    fleet.worker()
    submitter = fleet.submit()
    fleet.wait_for_start("test_held")
    submitter.send_signal(signal.SIGINT)
    assert "cancelled" in fleet.verdict(submitter, 130)["problems"][0]["message"]


def test_a_worker_with_another_checkout_refuses_and_says_why(project, fleet):
    project.write("test_a.py", PLAIN)
    clone = fleet.clone()
    (clone / "test_a.py").write_text(PLAIN + "# edited\n")
    worker = fleet.worker(cwd=clone)
    verdict = fleet.run("--wait=0s", code=3)
    reason = "the checkout differs: the source files are not the same"
    assert reason in verdict["problems"][0]["message"]
    assert reason in fleet.stop(worker)
    assert project.ran() == []


def test_a_run_for_which_pytest_cannot_be_started_does_not_end_the_worker(project, fleet):
    project.write("test_a.py", PLAIN)
    submitter = fleet.submit()
    client = fleet.server.client
    (state,) = wait_until(lambda: client.keys("shardctl:attempt:????????????"))
    client.hset(state, "arguments", json.dumps(["\0"]))
    assert "cannot start pytest" in fleet.call("worker", "--burst").err
    assert submitter.poll() is None


def test_the_checkout_may_lie_elsewhere_and_the_run_start_in_a_subfolder(project, fleet):
    test = project.write(
        "sub/test_a.py", "import os\ndef test_a(): assert 'clone/sub' in os.getcwd()"
    )
    project.write("test_other.py", PLAIN)
    ignored = project.write("sub/test_ignored.py", PLAIN)
    fleet.worker(cwd=fleet.clone())
    verdict = fleet.run("--", test.parent, f"--ignore={ignored}", cwd=test.parent)
    assert verdict["results"] == {"sub/test_a.py::test_a": "passed"}


def test_a_run_that_needs_a_gpu_is_not_given_to_a_worker_without(project, fleet):
    project.write("test_a.py", PLAIN)
    fleet.worker(env={"CUDA_VISIBLE_DEVICES": ""})
    verdict = fleet.run("--gpus=auto", "--wait=0s", code=3)
    assert "needs a GPU" in verdict["problems"][0]["message"]
    assert project.ran() == []


def test_without_a_worker_the_submitter_gives_up_in_the_stated_time(project, fleet):
    project.write("test_a.py", PLAIN)
    verdict = fleet.run("--wait=0.5s", code=3)
    assert "start `shardctl worker`" in verdict["problems"][0]["message"]
    assert verdict["files_not_run"] == ["test_a.py"]
    fleet.call("worker", "--burst")
    assert project.ran() == []


def test_a_terminal_gets_a_live_table(project, fleet):
    project.write("test_a.py", "import time\ndef test_slow(): time.sleep(1.5)")
    fleet.worker()
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "120"}
    submitter = fleet.start("run", env=env, preexec_fn=lambda: os.dup2(theirs, 2))
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while True:
            shown += terminal.read(4096)
    fleet.finish(submitter)
    assert all(text in shown for text in (b"worker ", b"test_a.py::test_slow", b"left"))


def test_a_worker_refuses_another_version_of_any_tracked_file_even_where_git_distrusts_it(
    project, fleet
):
    project.write("test_a.py", PLAIN)
    project.write("expected.json", "1")
    project.commit()
    project.env["GIT_TEST_ASSUME_DIFFERENT_OWNER"] = "1"
    fleet.worker(cwd=fleet.clone())
    project.write("expected.json", "2")
    assert "uncommitted changes" in fleet.run("--wait=0s", code=3)["problems"][0]["message"]


def test_a_broken_conftest_fails_the_run_and_loadfile_keeps_a_file_in_order(project, fleet):
    steps = "STEPS = []\ndef test_first(): STEPS.append(1)\ndef test_second(): assert STEPS\n"
    project.write("unit/test_a.py", steps)
    project.write("db/test_b.py", PLAIN)
    project.write("db/conftest.py", "import not_installed")
    project.seed({"unit/test_a.py::test_first": 0.01, "unit/test_a.py::test_second": 60})
    fleet.worker("-j2")
    verdict = fleet.run("--", "-p", "xdist", "--dist=loadfile", code=1)
    assert verdict["counts"] == {"passed": 2, "error": 1}


def test_a_worker_whose_tracked_files_an_earlier_run_has_rewritten_refuses(project, fleet):
    project.write("test_a.py", "def test_update(): open('expected.json', 'w').write('2')")
    project.write("expected.json", "1")
    project.commit()
    fleet.worker(cwd=fleet.clone())
    fleet.run()
    assert "tests have changed" in fleet.run("--wait=0s", code=3)["problems"][0]["message"]
