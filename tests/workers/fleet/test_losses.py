"""Workers that die, stall or are broken, and a server that restarts."""

import shutil
import signal
import time
from collections import Counter

import pytest

from support.redis_fleet import GATE
from support.waiting import wait_until

HELD = GATE + "def test_before(): pass\ndef test_held(): gate()\ndef test_after(): pass\n"
SHORT_LEASE = "--lease=2s"


@pytest.fixture
def held(project):
    """Three tests that share a batch."""
    project.write("test_a.py", HELD)
    project.seed({f"test_a.py::test_{name}": 0.001 for name in ("before", "held", "after")})


def results(fleet):
    """How many results Redis holds for each test."""
    return Counter(event["test"].partition("::")[2] for event in fleet.stored("result"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_only_the_unfinished_tests_of_an_ended_worker_run_elsewhere(fleet, held, ending):
    first = fleet.worker(SHORT_LEASE)
    submitter = fleet.submit(SHORT_LEASE)
    wait_until(lambda: fleet.starts("test_held") and results(fleet))
    fleet.worker(SHORT_LEASE)
    first.send_signal(ending)
    fleet.wait_for_start("test_held", 2)
    fleet.open_gate()
    assert fleet.verdict(submitter)["counts"] == {"passed": 3}
    assert fleet.starts("test_before") == fleet.starts("test_after") == 1


def test_a_dead_worker_s_test_does_not_wait_for_the_end_of_a_long_batch(project, fleet):
    cases = "@pytest.mark.parametrize('n', range(720))\ndef test_n(n):\n"
    cases += "    time.sleep(0 if (ASIDE / 'open').exists() else 0.7)\n"
    project.write("test_a.py", GATE + "def test_held(): gate()\n" + cases)
    seconds = {f"test_a.py::test_n[{n}]": 1 for n in range(720)}
    project.seed({"test_a.py::test_held": 100, **seconds})
    first = fleet.worker(SHORT_LEASE)
    submitter = fleet.submit(SHORT_LEASE)
    fleet.wait_for_start("test_held")
    fleet.worker(SHORT_LEASE)
    fleet.wait_for_start("test_n")
    first.kill()
    fleet.wait_for_start("test_held", 2)
    assert fleet.starts("test_n") < 28  # The first batch holds 29.
    fleet.open_gate()
    assert fleet.verdict(submitter)["counts"] == {"passed": 721}
    assert fleet.starts("test_n") == 720


def test_a_test_that_outlasts_the_lease_and_a_restart_of_redis_runs_once(fleet, held):
    workers = [fleet.worker("--lease=3s") for _ in range(2)]
    submitter = fleet.submit("--lease=3s")
    fleet.wait_for_start("test_held")
    fleet.server.kill()
    time.sleep(3.2)  # Every worker's key has expired by the time the server is back.
    fleet.server.start()
    wait_until(lambda: fleet.server.client.keys("*:reaping"))
    fleet.open_gate()
    verdict = fleet.verdict(submitter)
    assert "waiting for Redis" in verdict["said"]
    assert verdict["counts"] == {"passed": 3}
    assert fleet.starts("test_held") == 1
    assert [worker.poll() for worker in workers] == [None, None]


def test_what_a_worker_reports_after_it_was_presumed_dead_does_not_count(project, fleet):
    body = "def test_held():\n    gate(os.environ['GATE'])\n    assert os.environ['GATE'] == 'b'\n"
    project.write("test_a.py", GATE + body)
    late = fleet.worker(SHORT_LEASE, env={"GATE": "a"})
    submitter = fleet.submit(SHORT_LEASE)
    fleet.wait_for_start("test_held")
    late.send_signal(signal.SIGSTOP)
    fleet.worker(SHORT_LEASE, env={"GATE": "b"})
    fleet.wait_for_start("test_held", 2)
    fleet.open_gate("a")
    late.send_signal(signal.SIGCONT)
    assert "serves run" in late.stderr.readline() + late.stderr.readline()
    assert "has lost its claim" in late.stderr.readline()
    fleet.open_gate("b")
    verdict = fleet.verdict(submitter)
    assert (verdict["counts"], verdict["flaky"]) == ({"passed": 1}, [])
    assert results(fleet) == {"test_held": 1}


def test_a_run_whose_data_is_gone_is_incomplete_and_its_workers_go_on(fleet, held):
    fleet.worker()
    submitter = fleet.submit()
    fleet.wait_for_start("test_held")
    fleet.server.kill()
    for path in fleet.server.folder.glob("appendonly*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    fleet.server.start()
    assert "no longer has the run" in fleet.verdict(submitter, 3)["problems"][0]["message"]
    fleet.open_gate()
    assert fleet.run()["counts"] == {"passed": 3}


def test_a_worker_that_fails_everything_is_stopped_and_its_tests_run_elsewhere(project, fleet):
    body = "@pytest.mark.parametrize('n', range(120))\ndef test_n(n):\n"
    body += "    assert 'BROKEN' not in os.environ, gate('sound')\n"
    body += "    (ASIDE / 'sound').touch(); gate()\n"
    project.write("test_a.py", GATE + body)
    fleet.worker()
    broken = fleet.worker(env={"BROKEN": "1"})
    submitter = fleet.submit()
    wait_until(lambda: len(fleet.stored("result")) >= 3)
    fleet.open_gate()
    verdict = fleet.verdict(submitter)
    assert (verdict["counts"], verdict["flaky"]) == ({"passed": 120}, [])
    assert verdict["withdrawn"]
    assert "some failures do not count" in verdict["said"]
    assert "it fails in a fresh process what passes" in fleet.stop(broken)
    assert len(project.ran()) < 150


def test_tests_that_fail_everywhere_stop_no_worker(project, fleet):
    project.write(
        "test_a.py", GATE + "@pytest.mark.parametrize('n', range(20))\ndef test_n(n): 1/0"
    )
    fleet.worker()
    fleet.worker()
    verdict = fleet.run(code=1)
    assert verdict["counts"] == {"failed": 20}
    assert "does not serve" not in verdict["said"]


def test_a_file_that_only_one_worker_cannot_import_fails_the_run(project, fleet):
    # The sound worker cannot import anything until the other has tried.
    top = "if 'BROKEN' in os.environ:\n    (ASIDE / 'open').touch()\n    import absent\ngate()\n"
    for name in "ab":
        project.write(f"test_{name}.py", GATE + top + "def test_it(): pass\n")
    fleet.worker()
    fleet.worker(env={"BROKEN": "1"})
    assert fleet.run(code=1)["counts"]["error"] == 2


def test_a_worker_whose_pytest_hangs_as_it_starts_is_free_once_the_run_ends(project, fleet):
    project.write("conftest.py", GATE + "if 'STUCK' in os.environ: gate('never')\n")
    project.write("test_a.py", GATE + "def test_held(): gate()\n")
    submitter = fleet.submit("--join", "--run-id=r")
    fleet.wait_for_start("test_held")
    stuck = fleet.worker("--burst", env={"STUCK": "1"})
    assert "serves run" in stuck.stderr.readline() + stuck.stderr.readline()
    fleet.open_gate()
    assert fleet.verdict(submitter)["counts"] == {"passed": 1}
    fleet.finish(stuck)


def test_a_test_that_brings_down_worker_after_worker_is_given_up(project, fleet, held):
    worker = fleet.worker(SHORT_LEASE)
    submitter = fleet.submit(SHORT_LEASE)
    wait_until(lambda: fleet.starts("test_held") and results(fleet))
    client = fleet.server.client
    for started in client.zrange(client.keys("*:wip:*")[0], 0, -1):
        client.hset(b"shardctl:rq:job:" + started.partition(b":")[0], "retries_left", 1)
    worker.kill()
    fleet.worker(SHORT_LEASE)
    verdict = fleet.verdict(submitter, 3)
    assert verdict["not_run"] == ["test_a.py::test_held"]
    assert verdict["counts"] == {"passed": 2}


def test_a_stopped_worker_s_test_runs_elsewhere_also_if_it_was_the_last_of_its_batch(
    project, fleet
):
    project.write("test_a.py", GATE + "def test_held(): gate()\n")
    first = fleet.worker()
    submitter = fleet.submit()
    fleet.wait_for_start("test_held")
    fleet.stop(first)
    fleet.open_gate()
    fleet.worker()
    assert fleet.verdict(submitter)["counts"] == {"passed": 1}
