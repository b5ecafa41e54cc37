"""RQ's own commands see the fleet, and can start its workers."""

import re
import signal

from support.redis_fleet import GATE
from support.waiting import wait_until

PREFIX = {"RQ_KEY_PREFIX": "shardctl:rq"}
CLASS = "shardctl.cli.rq.Worker"


def rq(fleet, *arguments, env=PREFIX):
    return fleet.start_program("rq", *arguments, env={"RQ_REDIS_URL": fleet.server.url, **env})


def test_rq_info_lists_the_workers_and_a_run_s_progress(project, fleet):
    project.write("test_a.py", GATE + "".join(f"def test_{n}(): gate()\n" for n in range(8)))
    project.seed({f"test_a.py::test_{n}": 10 - n for n in range(8)})
    fleet.worker("-j2")
    wait_until(lambda: fleet.finish(rq(fleet, "info", "--raw")).out.count(" idle") == 2)
    submitter = fleet.submit("--run-id=night")
    fleet.wait_for_start("test_", 2)
    shown = fleet.finish(rq(fleet, "info", "--raw")).out
    assert re.search(r"^queue night:\w+ 4, 4 executing, [12] finished, 0 failed", shown, re.M)
    assert len(re.findall(r"^worker .* busy night:", shown, re.M)) == 2
    fleet.open_gate()
    assert fleet.verdict(submitter)["counts"] == {"passed": 8}
    assert "queue" not in fleet.finish(rq(fleet, "info", "--raw")).out


def test_rq_s_own_worker_command_serves_a_run_and_hides_its_settings_from_the_tests(project, fleet):
    body = "def test_env(): assert not [name for name in os.environ if name.startswith('RQ_')]\n"
    project.write("test_a.py", GATE + body + "def test_bad(): assert 0\n")
    project.write("pyproject.toml", "[tool.shardctl.worker]\njobs = 2\nprofile = 'big'\n")
    worker = rq(fleet, "worker", "-w", CLASS, "--name=mine")
    fleet.server.wait_for_workers(2)
    assert fleet.server.client.exists("shardctl:rq:worker:mine")
    assert fleet.run(code=1)["counts"] == {"passed": 1, "failed": 1}
    listed = fleet.call("status", "--format=json").json["workers"]
    assert [entry["profile"] for entry in listed] == ["big", "big"]
    worker.send_signal(signal.SIGTERM)
    fleet.finish(worker)
    assert fleet.call("status", "--format=json").json["workers"] == []


def test_rq_s_worker_leaves_when_idle_and_says_what_it_lacks(fleet):
    fleet.finish(rq(fleet, "worker", "-w", CLASS, "--max-idle-time=1"))
    without_prefix = fleet.finish(rq(fleet, "worker", "-w", CLASS, env={}), 2)
    assert "RQ_KEY_PREFIX=shardctl:rq" in without_prefix.err
