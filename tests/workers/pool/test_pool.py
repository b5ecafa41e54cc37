"""What several workers on one machine add to the contract."""

import json
import signal
import xml.etree.ElementTree as ElementTree
from collections import Counter

import pytest

from shardctl.workers.system import usable_cores
from support import gpus
from support.waiting import wait_until

NOTE_ENVIRONMENT = """
    import json, os, pathlib, tempfile, time, pytest

    @pytest.mark.parametrize("n", range(2))
    def test_note(n, tmp_path):
        seen = {**os.environ, "tmp_path": str(tmp_path.parent), "temp": tempfile.gettempdir()}
        pathlib.Path(f"seen{n}").write_text(json.dumps(seen))
        while not os.path.exists(f"seen{1 - n}"):
            time.sleep(0.01)
"""


def environments(project, **options):
    """The variables and folders of two tests that run at once."""
    project.write("test_note.py", NOTE_ENVIRONMENT)
    project.seed({f"test_note.py::test_note[{n}]": 60 for n in range(2)})
    project.shardctl("run", "-j2", "--timeout=60", **options)
    return [json.loads((project.root / f"seen{n}").read_text()) for n in range(2)]


def test_workers_have_their_own_id_folders_and_share_of_the_cores(project):
    first, second = environments(project)
    for name in ("SHARDCTL_WORKER_ID", "PYTEST_XDIST_WORKER", "tmp_path", "temp"):
        assert first[name] != second[name]
    share = str(max(1, usable_cores() // 2))
    assert first["OMP_NUM_THREADS"] == first["MKL_NUM_THREADS"] == share
    assert first["OPENBLAS_NUM_THREADS"] == share


def test_a_thread_limit_of_the_users_stands(project):
    first, _ = environments(project, env={"OMP_NUM_THREADS": "7"})
    assert first["OMP_NUM_THREADS"] == "7"
    assert "MKL_NUM_THREADS" not in first


def test_an_idle_worker_takes_over_what_would_be_stuck_behind_a_slow_test(project):
    project.write(
        "test_stuck.py",
        """
        import os, time

        def test_waits_for_the_rest():
            while not os.path.exists("done"):
                time.sleep(0.01)

        def test_rest(): open("done", "w").close()
        def test_quick(): pass
        def test_short(): pass
        def test_shorter(): pass
        """,
    )
    seconds = {"waits_for_the_rest": 2, "rest": 1, "quick": 3, "short": 0.002, "shorter": 0.001}
    project.seed({f"test_stuck.py::test_{name}": time for name, time in seconds.items()})
    project.shardctl("run", "-j2", "--timeout=60")
    pids = {test.partition("::")[2]: pid for pid, test in project.witnessed()}
    assert pids["test_rest"] != pids["test_waits_for_the_rest"]


def test_a_pool_inside_a_shard_runs_just_that_shard(project):
    for n in range(6):
        project.write(f"test_{n}.py", "def test_a(): pass\ndef test_b(): pass")
    for _ in ("without history", "with it"):
        project.run_shards(2, "-j2")
        assert Counter(project.ran()).total() == 12
        assert "12 passed" in project.shardctl("merge").out


def test_wider_fixtures_end_when_their_tests_do(project):
    project.write(
        "conftest.py",
        """
        import pytest
        active = []

        @pytest.fixture(scope="module", autouse=True)
        def only_one(request):
            active.append(request.module.__name__)
            yield
            active.pop()
            assert request.module.__name__ != "test_0", "teardown went wrong"
        """,
    )
    for n in range(4):
        body = f"(): assert conftest.active == ['test_{n}']\n"
        project.write(f"test_{n}.py", f"import conftest\ndef test_a{body}def test_b{body}")
    (verdict,) = project.shardctl("run", "-j2", "--format=json", code=1).json["suites"]
    assert {(f["test"][:9], f["outcome"]) for f in verdict["failures"]} == {("test_0.py", "error")}


def test_failures_and_warnings_read_as_in_pytest(project):
    project.write(
        "test_a.py",
        """
        import warnings

        def test_fails():
            print("some output")
            warnings.warn("mind the gap")
            assert [1, 2] == [1, 3]
        """,
    )
    out = project.shardctl("run", "-j2", code=1).out
    assert ">       assert [1, 2] == [1, 3]\nE       assert [1, 2] == [1, 3]" in out
    assert "Captured stdout call" in out
    assert "UserWarning: mind the gap" in out
    assert "FAILED test_a.py::test_fails - assert [1, 2] == [1, 3]" in out


@pytest.mark.parametrize("stop", [["-x"], ["--", "--maxfail=2"]])
def test_maxfail_stops_the_whole_pool(project, stop):
    project.write("test_bad.py", "def test_a(): assert 0\ndef test_b(): assert 0")
    project.write("test_long.py", "import time\ndef test_long(): time.sleep(1000)")
    project.seed({"test_bad.py::test_a": 1, "test_bad.py::test_b": 1, "test_long.py::test_long": 2})
    assert "NOT RUN test_long.py" in project.shardctl("run", "-j2", *stop, code=1).out


def test_coverage_is_that_of_a_serial_run(project):
    project.plugins.append("pytest_cov.plugin")
    project.write("library.py", "".join(f"def f{n}():\n    return {n}\n" for n in range(5)))
    for n in range(4):
        project.write(f"test_{n}.py", f"import library\ndef test_it(): library.f{n}()")
    arguments = ["--cov=library", "--cov-report=json", "--cov-report=term"]

    def covered():
        report = project.root / "coverage.json"
        lines = json.loads(report.read_text())["files"]["library.py"]["executed_lines"]
        report.unlink()
        return lines

    project.pytest(*arguments)
    serial = covered()
    assert "90%" in project.shardctl("run", "-j2", "--", *arguments, "--cov-fail-under=90").out
    assert covered() == serial
    project.shardctl("run", "--", *arguments)
    assert covered() == serial
    failed = project.shardctl("run", "-j2", "--", *arguments, "--cov-fail-under=95", code=1)
    assert "Coverage failure" in failed.out


def test_ctrl_c_ends_a_controller_that_hangs(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write(
        "conftest.py",
        """
        import time

        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"):
                open("reporting", "w").close()
                time.sleep(1000)
        """,
    )
    process = project.start("shardctl", "run", "-j2")
    try:
        wait_until((project.root / "reporting").exists)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 130


def test_pytests_own_junit_file_holds_every_workers_tests(project):
    for n in range(4):
        project.write(f"test_{n}.py", "def test_it(record_property): record_property('k', 1)")
    project.shardctl("run", "-j2", "--", "--junitxml=report.xml")
    assert len(ElementTree.parse(project.root / "report.xml").findall(".//property")) == 4


def test_an_n_in_the_projects_options_becomes_the_pools_size(project):
    project.plugins.append("xdist.plugin")
    project.write("pytest.ini", "[pytest]\naddopts = -n 2")
    project.write("test_note.py", NOTE_ENVIRONMENT)
    project.seed({f"test_note.py::test_note[{n}]": 60 for n in range(2)})
    assert "-j 2" in project.shardctl("run", "--timeout=60").err


BROKEN_SECOND_WORKER = """
    import os, time, pytest

    @pytest.mark.parametrize("n", range(60))
    def test_it(n):
        if os.environ["SHARDCTL_WORKER_ID"] == "2":
            open("tried", "a").write("x")
            raise RuntimeError("this worker is broken")
        while not os.path.exists("tried"):
            time.sleep(0.01)
        time.sleep(0.05)
"""


@pytest.fixture
def broken_second_worker(project):
    project.write("test_many.py", BROKEN_SECOND_WORKER)
    project.seed({f"test_many.py::test_it[{n}]": 10 for n in range(60)})


def test_a_worker_on_a_broken_gpu_is_stopped_and_its_failures_are_withdrawn(
    project, broken_second_worker
):
    gpus.install(project, gpus.card(0), gpus.card(1))
    done = project.shardctl("run", "--gpus=auto", "--format=json", "--junit=report.xml")
    (verdict,) = done.json["suites"]
    assert (verdict["counts"], verdict["flaky"]) == ({"passed": 60}, [])
    assert 3 <= len(verdict["withdrawn"]) <= 8
    assert "withdrawn, since worker 2 is broken" in (project.root / "report.xml").read_text()
    assert "#### Withdrawn" in project.shardctl("merge", "--format=markdown").out
    assert "gave up on worker 2" in done.err


def test_a_worker_that_fails_beside_a_sound_one_on_the_same_cpu_is_stopped_and_stays_red(
    project, broken_second_worker
):
    done = project.shardctl("run", "-j2", "--format=json", code=1)
    (verdict,) = done.json["suites"]
    assert verdict["counts"]["failed"] <= 8
    assert (verdict["withdrawn"], verdict["not_run"]) == ([], [])
    assert "gave up on worker 2" in done.err


def test_tests_that_fail_everywhere_are_not_blamed_on_a_worker(project):
    project.write(
        "test_bad.py",
        "import pytest\n@pytest.mark.parametrize('n', range(40))\ndef test_it(n): assert 0",
    )
    (verdict,) = project.shardctl("run", "-j2", "--format=json", code=1).json["suites"]
    assert verdict["counts"] == {"failed": 40}


def test_debug_logs_each_decision_with_its_reason(project):
    project.write("test_a.py", "def test_a(): assert 0")
    stderr = project.shardctl("run", "-j2", "--retries=1", "--debug", code=1).err
    assert "debug: test_a.py::test_a failed: it is tried again in a fresh process, since" in stderr
    assert "debug: test_a.py::test_a failed: it stands" in stderr


def test_a_worker_whose_session_can_never_start_leaves_the_tests_to_the_other(project):
    project.write(
        "conftest.py",
        """
        import os

        def pytest_sessionstart():
            if os.environ.get("SHARDCTL_WORKER_ID") == "1":
                raise RuntimeError("the port is taken")
        """,
    )
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    assert "the port is taken" in project.shardctl("run", "-j2", code=1).out
    assert len(project.ran()) == 2


def test_a_worker_that_hangs_as_it_starts_does_not_hold_the_run_up(project):
    project.write(
        "conftest.py", "import os, time\nif os.getenv('SHARDCTL_WORKER_ID') == '1': time.sleep(999)"
    )
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    assert "2 passed" in project.shardctl("run", "-j2").out


def test_exitfirst_lets_a_teardown_that_has_begun_finish(project):
    project.write(
        "test_a.py",
        """
        import os, time, pytest

        def wait_for(name):
            while not os.path.exists(name):
                time.sleep(0.01)

        @pytest.fixture(scope="session")
        def server():
            yield
            open("closing", "w").close()
            time.sleep(1)
            open("closed", "w").close()

        def test_fails(): wait_for("closing"); assert False
        def test_passes(server): pass
        """,
    )
    project.seed({"test_a.py::test_fails": 60, "test_a.py::test_passes": 60})
    project.shardctl("run", "-j2", "-x", code=1)
    assert (project.root / "closed").exists()


def test_a_projects_own_scheduler_stays_in_place_and_timeouts_still_work(project):
    project.write(
        "conftest.py",
        """
        from xdist.scheduler import LoadScopeScheduling

        class Together(LoadScopeScheduling):
            def _split_scope(self, nodeid): return nodeid[-1]

        def pytest_xdist_make_scheduler(config, log): return Together(config, log)
        """,
    )
    project.plugins.append("xdist.plugin")
    for name in "ab":
        project.write(f"test_{name}.py", "def test_x(): pass\ndef test_y(): pass")
    project.shardctl("run", "-j2", "--timeout=60")
    assert len({(pid, test[-1]) for pid, test in project.witnessed()}) == 2
    assert "own xdist scheduler" in project.shardctl("run", "-j2", "--retries=1", code=2).err
