"""``shardctl try``: its answer, and that it leaves the project as it was."""

import signal
import time

import psutil
import pytest

from support.waiting import wait_until

PASSING = """
    import time, pytest

    @pytest.mark.parametrize("n", range(8))
    def test_waits(n):
        time.sleep(0.1)
"""


def try_it(project, *args, **options):
    return project.shardctl("try", "-j", "2", *args, **options)


def files_outside_own_folder(project):
    paths = [path for path in project.root.rglob("*") if ".shardctl" not in path.parts]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def test_a_safe_suite_gets_its_speed_up_and_predictions_for_shards(project):
    project.write("test_a.py", PASSING)
    report = try_it(project, "--format", "json").json
    assert report["agree"]
    assert report["plain"]["counts"] == report["workers"]["counts"] == {"passed": 8}
    assert len(project.ran()) == 16
    ratio = report["plain"]["seconds"] / report["workers"]["seconds"]
    assert report["speed_up"] == pytest.approx(ratio, abs=0.01)
    assert [each["shards"] for each in report["predictions"]] == [2, 4, 8]
    two, four, eight = (each["seconds"] for each in report["predictions"])
    assert two > four > eight > 0
    assert (report["differences"], report["at_risk"], report["rules"]) == ([], [], "")


def test_outcomes_of_every_kind_agree_and_a_red_suite_is_called_red(project):
    project.plugins.append("pytest_rerunfailures")
    project.write("test_skipped.py", "import pytest; pytest.importorskip('no_such_module')")
    project.write(
        "test_a.py",
        """
        import random, uuid, pytest

        tries = []

        def test_fails(): assert False
        def test_skips(): pytest.skip("no")
        @pytest.mark.xfail
        def test_xfails(): assert False
        @pytest.mark.xfail
        def test_xpasses(): pass
        def test_errors(missing_fixture): pass
        @pytest.mark.parametrize("value", [str(uuid.uuid4()), random.random()])
        def test_random_ids(value): pass
        @pytest.mark.flaky(reruns=1)
        def test_second_try():
            tries.append(1)
            assert len(tries) == 2
        """,
    )
    done = try_it(project, "--", "-x")
    assert "SAME: 9 outcomes compared" in done.out
    assert "The suite is red either way, with 2 failed tests" in done.out
    assert "plain pytest ...\n2 workers ...\n" in done.err


def test_neither_plugins_nor_settings_make_it_write_into_the_project(project):
    project.plugins += ["pytest_cov.plugin", "xdist.plugin", "_hypothesis_pytestplugin"]
    project.write(
        "pytest.ini",
        """
        [pytest]
        addopts = -n 2 --cov=. --cov-report=xml --junitxml=out.xml --basetemp=scratch --lf
        log_file = tests.log
        """,
    )
    project.write("pyproject.toml", '[tool.shardctl.run]\njunit = "own.xml"\nshard = "1/4"')
    project.write(
        "test_a.py",
        """
        import pytest
        from hypothesis import given, strategies

        @pytest.mark.no_cover
        def test_needs_coverage(): pass

        @given(strategies.text())
        def test_fails(text): assert len(text) < 2
        def test_temporary(tmp_path): (tmp_path / "x").write_text("")
        """,
    )
    project.seed({"test_a.py::test_fails": 5.0})
    store = project.store.read_bytes()
    before = files_outside_own_folder(project)
    report = try_it(project, "--format", "json").json
    assert report["workers"]["counts"] == {"failed": 1, "passed": 2}
    assert files_outside_own_folder(project) == before
    assert project.store.read_bytes() == store
    assert not project.logs()


def test_a_gate_that_only_plain_pytest_applies_is_a_difference(project):
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    project.write(
        "conftest.py",
        """
        def pytest_sessionfinish(session):
            if getattr(session, "items", None) and not hasattr(session.config, "workerinput"):
                session.exitstatus = 1
        """,
    )
    assert "plain pytest exits with 1 though no test has failed" in try_it(project, code=1).out


def test_a_failure_that_only_plain_pytest_tolerates_is_a_difference(project):
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): assert False")
    project.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 0")
    assert "plain pytest exits with 0 despite its failures" in try_it(project, code=1).out


def test_tests_see_only_the_users_arguments_and_may_freeze_the_clock(project):
    project.write(
        "test_a.py",
        """
        import sys, freezegun, pytest

        @pytest.fixture(scope="module")
        def frozen():
            with freezegun.freeze_time("2000-01-01"):
                yield

        def test_a(frozen): assert sys.argv[1:] == []
        def test_b(frozen): pass
        """,
    )
    report = try_it(project, "--format", "json").json
    assert report["plain"]["counts"] == {"passed": 2}


def test_a_failure_outside_the_tests_that_only_workers_have_is_a_difference(project):
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): assert False")
    project.write(
        "conftest.py",
        """
        def pytest_sessionfinish(session):
            if hasattr(session.config, "workerinput"):
                raise RuntimeError("in a worker")
        """,
    )
    assert "only on the workers" in try_it(project, code=1).out


@pytest.mark.parametrize(
    ("source", "arguments", "complaint"),
    [
        ("", [], "plain pytest ran no test"),
        ("import no_such_module", [], "No module named 'no_such_module'"),
        ("def test_a(): pass", ["--no-such-flag"], "unrecognized arguments: --no-such-flag"),
        ("def test_a(): pass", ["--collect-only"], "pytest runs no test"),
        ("def test_a(): pass", ["--setup-plan"], "pytest runs no test"),
        ("import os\ndef test_a(): os._exit(0)", [], 'did not get past "test_a.py::test_a"'),
    ],
)
def test_without_a_whole_plain_run_there_is_nothing_to_compare_with(
    project, source, arguments, complaint
):
    project.write("test_a.py", source)
    assert complaint in try_it(project, "--", *arguments, code=2).err


def test_one_worker_is_refused(project):
    assert "give 2 or more" in project.shardctl("try", "-j", "1", code=2).err


def test_a_setting_of_one_worker_does_not_keep_try_from_using_two(project):
    project.write("test_a.py", "def test_a(): pass")
    assert "2 workers" in project.shardctl("try", env={"SHARDCTL_JOBS": "1"}).out


def test_workers_are_recommended_only_if_they_gain(project):
    project.write("test_a.py", "def test_a(): pass")
    said = try_it(project).out
    assert ("shardctl run -j" in said) != ("gain little or nothing" in said)


def test_a_secret_reaches_neither_the_report_nor_the_saved_outputs(project):
    secret = "hunter2-0123456789"
    project.write(
        "test_a.py",
        """
        import os
        def test_a(): assert "PYTEST_XDIST_WORKER" in os.environ, os.environ["API_TOKEN"]
        """,
    )
    done = try_it(project, code=1, env={"API_TOKEN": secret})
    saved = (project.root / ".shardctl/try/plain.txt").read_text()
    assert "1 failed" in saved
    assert secret not in done.text + saved


@pytest.mark.parametrize("phase", ["plain", "workers"])
def test_an_interrupt_tears_fixtures_down_and_leaves_no_process(project, phase):
    project.write(
        "test_a.py",
        f"""
        import os, pathlib, time, pytest

        @pytest.fixture
        def server():
            yield
            pathlib.Path("torn-down").touch()

        def test_a(server):
            if ("PYTEST_XDIST_WORKER" in os.environ) == {phase == "workers"}:
                pathlib.Path("begun").touch()
                time.sleep(100)
        """,
    )
    process = project.start("shardctl", "try", "-j", "2")
    wait_until((project.root / "begun").exists)
    descendants = psutil.Process(process.pid).children(recursive=True)
    (project.root / "torn-down").unlink(missing_ok=True)
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert (project.root / "torn-down").exists()
    assert not psutil.wait_procs(descendants, timeout=10)[1]
