"""Which attempt answers for a shard: one of this build and of this job, that has really passed."""

import shutil
import xml.etree.ElementTree as ElementTree

import pytest

from shardctl.scheduler.results.events import Finished
from shardctl.scheduler.results.runlog import read_log
from support.waiting import wait_until

BY_DATABASE = """
import os
def test_a(): assert os.environ.get("DB") != "postgres"
"""
GITHUB = {"GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": "1"}
GITLAB = {"CI_PIPELINE_ID": "7"}
POSTGRES = {"DB": "postgres"}


@pytest.fixture
def two_files(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write("test_b.py", "def test_b(): pass")
    project.seed({"test_a.py::test_a": 20, "test_b.py::test_b": 10})
    return project


@pytest.mark.parametrize("builds", [({}, {}), ({"BUILD_TAG": "job-1"}, {"BUILD_TAG": "job-2"})])
def test_an_earlier_builds_log_does_not_stand_in_for_a_shard(two_files, builds):
    project, (first, second) = two_files, builds
    project.run_shards(2, env=first)
    project.shardctl("merge", "--no-update", env=first)
    project.shardctl("run", "--shard=2/2", env=second)
    assert (
        "shard 1/2 is missing" in project.shardctl("merge", "--no-update", env=second, code=3).out
    )
    project.shardctl("run", "--shard=1/2", env=second)
    project.shardctl("merge", "--no-update", env=second)


def test_nor_does_it_for_a_shard_that_pytest_has_refused(two_files):
    project = two_files
    project.run_shards(2)
    project.shardctl("run", "--shard=2/2", env={"PYTEST_ADDOPTS": "--no-such-option"}, code=2)
    project.shardctl("run", "--shard=1/2")
    assert "shard 2/2 did not start" in project.shardctl("merge", "--no-update", code=3).out
    project.shardctl("run", "--shard=2/2")
    project.shardctl("merge")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (GITHUB, GITHUB),
        (GITHUB | {"GITHUB_JOB": "a"}, GITHUB | {"GITHUB_JOB": "b", "GITHUB_RUN_ATTEMPT": "2"}),
        (GITLAB | {"CI_JOB_NAME": "test: [postgres]"}, GITLAB | {"CI_JOB_NAME": "test: [sqlite]"}),
    ],
)
def test_a_job_of_a_matrix_does_not_hide_the_one_before_it(project, first, second):
    project.write("test_a.py", BY_DATABASE)
    project.shardctl("run", "--shard=1/1", env=first | POSTGRES, code=1)
    project.shardctl("run", "--shard=1/1", env=second)
    assert "its own --suite" in project.shardctl("merge", env=second, code=1).out


def test_nor_does_a_job_that_gives_the_projects_own_option_another_value(project):
    project.write("conftest.py", 'def pytest_addoption(parser): parser.addoption("--db")')
    project.write("test_a.py", 'def test_a(pytestconfig): assert pytestconfig.option.db == "b"')
    project.shardctl("run", "--shard=1/1", "--run-id=1", "--", "--db=a", code=1)
    project.shardctl("run", "--shard=1/1", "--run-id=1", "--resume", "--", "--db=b", code=2)
    project.shardctl("run", "--shard=1/1", "--run-id=1", "--", "--db=b")
    project.shardctl("merge", code=1)


def test_nor_does_a_job_that_takes_warnings_lightly(project):
    project.write("test_a.py", 'import warnings\ndef test_a(): warnings.warn("old")')
    project.pytest("--shardctl-shard=1/1", "--shardctl-run-id=1", "-Werror", code=1)
    project.pytest("--shardctl-shard=1/1", "--shardctl-run-id=1")
    project.shardctl("merge", code=1)


def test_nor_does_a_job_of_another_checkout_where_nobody_names_the_run(project, tmp_path):
    project.write("test_a.py", BY_DATABASE)
    other = shutil.copytree(project.root, tmp_path / "other")
    project.pytest("--shardctl-shard=1/1", env=POSTGRES, cwd=other, code=1)
    project.pytest("--shardctl-shard=1/1")
    assert "its own --suite" in project.shardctl("merge", project.root, other, code=2).err


def test_nor_does_a_job_that_runs_beside_one_that_cannot_import_its_tests(project):
    project.write(
        "test_a.py",
        """
        import os, time
        open("begun", "w").close()
        while "DB" in os.environ and not os.path.exists("ended"): time.sleep(0.02)
        assert "DB" not in os.environ
        def test_a(): pass
        """,
    )
    failing = project.start("shardctl", "run", "--shard=1/1", "--run-id=1", env=POSTGRES)
    wait_until((project.root / "begun").exists)
    project.shardctl("run", "--shard=1/1", "--run-id=1")
    project.write("ended", "")
    failing.communicate()
    assert "ERROR test_a.py" in project.shardctl("merge", code=1).out


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (GITHUB, GITHUB | {"GITHUB_RUN_ATTEMPT": "2", "OTHER": "runner"}),
        (GITHUB, GITHUB | {"GITHUB_ACTION": "the next step"}),
        (GITLAB | {"CI_JOB_RETRY_COUNT": "0"}, GITLAB | {"CI_JOB_RETRY_COUNT": "1"}),
        ({}, {}),
    ],
)
def test_a_retried_job_forgives_a_flaky_test(project, first, second):
    project.write(
        "test_a.py",
        """
        import os
        def test_a():
            if not os.path.exists("tried"):
                open("tried", "w").close()
                assert False
        """,
    )
    project.write("test_b.py", "def test_b(): pass")
    project.seed({"test_a.py::test_a": 20, "test_b.py::test_b": 10})
    project.shardctl("run", "--shard=1/2", env=first, code=1)
    project.shardctl("run", "--shard=2/2", env=first)
    project.shardctl("merge", "--no-update", env=first, code=1)
    project.shardctl("run", "--shard=1/2", env=second)
    assert "FLAKY test_a.py::test_a" in project.shardctl("merge", env=second).out


@pytest.mark.parametrize(
    "source",
    [
        '@pytest.mark.skipif(not DB, reason="")\ndef test_a(): assert False',
        "if not DB: pytest.skip(allow_module_level=True)\ndef test_a(): assert False",
        "if not DB: pytest.skip(allow_module_level=True)\nraise ImportError",
        '@pytest.mark.parametrize("db", [DB])\ndef test_a(db): assert not db',
    ],
    ids=["skipped", "its file skipped", "a broken file skipped", "another id"],
)
def test_only_a_pass_of_the_same_test_overrules_a_failure(project, source):
    project.write("test_a.py", f'import os, pytest\nDB = os.environ.get("DB")\n{source}')
    project.write("test_b.py", "def test_b(): pass")
    project.shardctl("run", "--shard=1/1", "--run-id=1", env=POSTGRES, code=1)
    project.shardctl("run", "--shard=1/1", "--run-id=1")
    project.shardctl("merge", code=1)


def test_what_a_re_run_has_cleared_is_listed_everywhere(project):
    project.write("conftest.py", 'import os\nassert "DB" not in os.environ')
    project.write("test_a.py", "def test_a(): pass")
    project.shardctl("run", "--shard=1/1", "--run-id=1", env=POSTGRES, code=1)
    project.shardctl("run", "--shard=1/1", "--run-id=1")
    assert "CLEARED by a re-run: a conftest.py" in project.shardctl("merge").out
    merged = project.shardctl("merge", "--format=json", "--junit=report.xml")
    assert merged.json["suites"][0]["cleared"] == ["a conftest.py could not be imported"]
    assert len(ElementTree.parse(project.root / "report.xml").findall(".//flakyError")) == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_resume_does_not_forgive_a_hooks_gate_along_with_a_test(project, workers):
    project.write(
        "conftest.py",
        """
        leaks = []
        def pytest_runtest_logreport(report):
            if "leak" in report.nodeid: leaks.append(report)
        def pytest_sessionfinish(session):
            if leaks: session.exitstatus = 1
        """,
    )
    project.write("test_a.py", f"{BY_DATABASE}\ndef test_leak(): pass")
    project.shardctl("run", f"-j{workers}", env=POSTGRES, code=1)
    project.shardctl("run", f"-j{workers}", "--resume", code=1)


@pytest.mark.parametrize(
    ("death", "code"),
    [
        ("atexit.register(os._exit, 7)", 7),
        ("atexit.register(os.kill, os.getpid(), 9)", -9),
        # In an extension's own exit handler, after all of Python's.
        ("libc = ctypes.CDLL(None); libc['__cxa_atexit'](libc.abort, None, None)", -6),
    ],
)
def test_a_death_after_the_last_test_of_a_shard_inside_pytest_fails_the_merge(project, death, code):
    project.write("test_a.py", f"import atexit, ctypes, os\ndef test_a(): {death}")
    project.pytest("--shardctl-shard=1/1", code=code)
    assert "as Python was exiting" in project.shardctl("merge", code=1).out


@pytest.mark.parametrize(
    "program",
    [
        "import pytest, os; pytest.main(['--shardctl-shard=1/1']); os.kill(os.getpid(), 9)",
        "import pytest, os; pytest.console_main(); os._exit(0)",
    ],
)
def test_a_process_that_ends_well_for_pytest_has_not_died(project, program):
    project.write("test_a.py", "def test_a(): pass")
    project.call("python", "-c", program, "--shardctl-shard=1/1", code=None)
    assert not list(read_log(*project.logs()).all(Finished))[-1].awaits_exit
    project.shardctl("merge")


def test_merge_expects_the_suites_that_the_last_merge_had(project):
    project.write("test_a.py", "def test_a(): pass")

    def merge(run, *options, code=0):
        return project.shardctl("merge", f"--run-id={run}", *options, code=code)

    for run, suites in {"old": ["a"], "one": ["a", "b"], "two": ["a"]}.items():
        for suite in suites:
            project.pytest(
                "--shardctl-shard=1/1", f"--shardctl-suite={suite}", f"--shardctl-run-id={run}"
            )
    merge("one")
    merge("old")
    for _ in range(2):
        assert "--expect-suite" in merge("two", code=3).out
    merge("two", "--suite=a")
    merge("two", "--no-update", code=3)
    merge("two", "--expect-suite=a")
    merge("two")
