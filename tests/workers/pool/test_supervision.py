"""Signals, dying workers, and picking up afterwards."""

import signal

import psutil
import pytest

from shardctl.durations.store.store_file import load_store
from support.waiting import is_gone, wait_until

HANGS = """
    import os, pathlib, subprocess, time, pytest

    @pytest.fixture
    def resource():
        yield
        pathlib.Path("released").touch()

    def test_done(): pass

    def test_hangs(resource):
        if not os.path.exists("pids"):
            child = subprocess.Popen(["sleep", "200"])
            pathlib.Path("pids.new").write_text(f"{os.getpid()} {child.pid}")
            os.rename("pids.new", "pids")
            time.sleep(200)

    def test_later(): pass
"""


def hanging_run(project):
    project.write("test_a.py", HANGS)
    process = project.start("shardctl", "run")
    pids = project.root / "pids"
    wait_until(pids.exists)
    return process, [int(pid) for pid in pids.read_text().split()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_everything_keeps_the_results_and_can_be_resumed(project, number):
    process, pids = hanging_run(project)
    process.send_signal(number)
    out, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "NOT RUN test_a.py::test_later" in out
    assert (project.root / "released").exists()
    wait_until(lambda: all(map(is_gone, pids)))
    assert list(load_store(project.store).profiles["cpu"].tests) == ["test_a.py::test_done"]
    project.ran()
    assert "PASSED: 3 passed" in project.shardctl("run", "--resume").out
    assert project.ran() == ["test_a.py::test_hangs", "test_a.py::test_later"]
    project.shardctl("merge")


def test_workers_end_when_the_supervisor_is_killed(project):
    process, pids = hanging_run(project)
    assert psutil.Process(pids[0]).ppid() == process.pid
    process.kill()
    wait_until(lambda: all(map(is_gone, pids)))
    process.communicate()
    assert "did not finish" in project.shardctl("merge", code=3).out


def test_a_timeout_shows_where_the_test_hung(project):
    project.write("test_a.py", "import time\ndef test_hangs():\n    time.sleep(200)")
    out = project.shardctl("run", "--timeout=1s", code=1).out
    assert "line 3 in test_hangs" in out
    assert "TIMEOUT test_a.py::test_hangs - timed out" in out


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_pytest_timeout_still_works(project, method):
    project.plugins.append("pytest_timeout")
    project.write("test_a.py", "import time\ndef test_hangs(): time.sleep(200)\ndef test_b(): pass")
    done = project.shardctl("run", "--", "--timeout=1", f"--timeout-method={method}", code=1)
    assert "1 passed" in done.out.splitlines()[-1]


def test_resuming_a_shard_keeps_its_plan_although_the_store_has_changed(project):
    for n in range(4):
        project.write(
            f"test_{n}.py",
            "import os\ndef test_it(): assert os.path.exists('fixed')\ndef test_ok(): pass",
        )
    project.run_shards(2, "--keep=file", "--", "-q", code=1)
    project.shardctl("merge", code=1)
    project.write("fixed", "")
    project.run_shards(2, "--resume")
    assert "8 passed, 4 flaky" in project.shardctl("merge").out


def test_resuming_needs_an_earlier_run_of_the_same_tests(project):
    project.write("test_a.py", "def test_a(): assert 0\ndef test_b(): pass")
    assert "no earlier run" in project.shardctl("run", "--resume", code=2).err
    project.shardctl("run", code=1)
    assert "other tests" in project.shardctl("run", "--resume", "--", "-k", "b", code=2).err


def test_a_worker_that_keeps_dying_is_given_up_on(project):
    project.write("conftest.py", "import os\nif os.getenv('SHARDCTL_WORKER_ID'): os.abort()")
    project.write("test_a.py", "def test_a(): pass")
    done = project.shardctl("run", "-j2", code=1)
    assert "gave up on worker" in done.out
    assert "SIGABRT" in done.out


def test_naming_a_test_of_a_file_that_kills_its_importer_ends_in_an_error(project):
    project.write("test_a.py", "import os\nos._exit(3)\ndef test_a(): pass")
    done = project.shardctl("run", "-j2", "--", "test_a.py::test_a", code=1)
    assert "ERROR test_a.py" in done.out
    done = project.shardctl("plan", "--shards=2", "--", "test_a.py::test_a", code=2)
    assert "test_a.py: cannot be imported: the process exited with code 3" in done.err


def test_the_others_take_over_from_a_worker_that_cannot_start(project):
    project.write("conftest.py", "import os\nif os.getenv('SHARDCTL_WORKER_ID') == '1': os.abort()")
    for n in range(4):
        project.write(f"test_{n}.py", "def test_a(): pass")
    project.shardctl("run", "-j2")
    assert len(project.ran()) == 4


def test_failures_are_not_overruled_by_a_worker_that_skips_the_tests(project):
    project.write(
        "test_a.py",
        """
        import os, pathlib, time, pytest

        @pytest.mark.parametrize("n", range(60))
        def test_it(n):
            if os.environ["SHARDCTL_WORKER_ID"] == "1":
                pathlib.Path(f"failed-{n}").touch()
                assert False
            while len(list(pathlib.Path().glob("failed-*"))) < 3:
                time.sleep(0.01)
            pytest.skip("not on this worker's device")
        """,
    )
    project.seed({f"test_a.py::test_it[{n}]": 10 for n in range(60)})
    (verdict,) = project.shardctl("run", "-j2", "--format=json", code=1).json["suites"]
    assert verdict["counts"]["failed"] == len(list(project.root.glob("failed-*")))


def test_a_crash_after_the_last_test_is_not_green(project):
    project.write("test_a.py", "import atexit, os\ndef test_a(): atexit.register(os.abort)")
    assert "outside any test" in project.shardctl("run", code=1).out


@pytest.mark.parametrize(
    ("option", "sizes"),
    [("--isolate=file", [3, 3]), ("--isolate=test", [1] * 6), ("--recycle-after=4", [2, 4])],
)
def test_leaks_can_be_contained(project, option, sizes):
    for name in "ab":
        project.write(f"test_{name}.py", "".join(f"def test_{n}(): pass\n" for n in range(3)))
    project.shardctl("run", option)
    pids = [pid for pid, _ in project.witnessed()]
    assert sorted(map(pids.count, set(pids))) == sizes


def test_a_replay_repeats_a_workers_order(project):
    project.write(
        "test_a.py",
        """
        spoiled = []
        def test_victim(): assert not spoiled
        def test_spoils(): spoiled.append(1)
        def test_unrelated(): pass
        """,
    )
    project.shardctl("run", "--", "test_a.py::test_spoils", "test_a.py::test_victim", code=1)
    order = [test for _, test in project.witnessed()]
    stored, logs = project.store.read_bytes(), project.logs()
    (log,) = (path for path in logs if "worker" in path.name)
    project.shardctl("run", "--replay", log, "--", "test_a.py", code=1)
    assert [test for _, test in project.witnessed()] == order
    assert (project.store.read_bytes(), project.logs()) == (stored, logs)
