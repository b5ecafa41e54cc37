"""Tests that run in several processes at once. These meet through files; the example has gloo."""

import json

import pytest

from support import gpus

RULE = "[[tool.shardctl.rules]]\ntests = ['test_ranks.py']\nranks = 2\n"
HEAD = """
import os, pathlib, time, pytest
RANK = int(os.environ["RANK"])
ASIDE = pathlib.Path(os.environ["WITNESS"]).parent

def collective(name):
    (ASIDE / f"{name}-{RANK}").write_text(os.environ["MASTER_PORT"])
    while not (ASIDE / f"{name}-{1 - RANK}").exists():
        time.sleep(0.01)
"""
TESTS = """
@pytest.mark.parametrize("n", range(2))
def test_before(n):
    collective(n)
    assert (os.environ["LOCAL_RANK"], os.environ["WORLD_SIZE"]) == (str(RANK), "2")

def test_one_fails():
    print("said by rank", RANK)
    assert RANK == 0, "only here"

def test_one_crashes():
    if RANK:
        os._exit(7)
    collective("never")

def test_after():
    collective("after")
"""


@pytest.fixture(autouse=True)
def rule(project):
    project.write("pyproject.toml", RULE)


def run(project, source, *options, code):
    project.write("test_ranks.py", HEAD + source)
    done = project.shardctl("run", "--format=json", *options, code=code)
    return {**done.json["suites"][0], "said": done.err}


def outcomes(verdict):
    return {test.partition("::")[2]: outcome for test, outcome in verdict["results"].items()}


def test_a_test_has_one_result_and_a_rank_s_failure_costs_only_that_test(project, execute):
    project.write("test_ranks.py", HEAD + TESTS)
    project.write("test_plain.py", "import os\ndef test_plain(): assert 'RANK' not in os.environ")
    verdict = execute(code=1)
    assert verdict["counts"] == {"passed": 4, "failed": 1, "crashed": 1}
    messages = sorted(failure["message"] for failure in verdict["failures"])
    assert messages == [
        "on rank 1, AssertionError: only here",
        "on rank 1, the process exited with code 7",
    ]
    assert "said by rank 1" in verdict["said"]
    assert verdict["problems"] == []
    started = project.ran()
    assert [started.count(test) for test in sorted(verdict["results"])] == [1, 2, 2, 2, 2, 2]


def test_ranks_stay_warm_until_one_fails(project):
    run(project, TESTS, code=1)
    pids = {}
    for pid, test in project.witnessed():
        pids.setdefault(test.partition("::")[2], set()).add(pid)
    assert pids["test_before[0]"] == pids["test_before[1]"] == pids["test_one_fails"]
    assert len({*pids["test_one_fails"], *pids["test_one_crashes"], *pids["test_after"]}) == 6
    assert (project.aside / "0-0").read_text() == (project.aside / "0-1").read_text()


STUCK = """
@pytest.mark.parametrize("culprit", [0, 1])
def test_stuck(culprit):
    assert RANK != culprit, "before the collective"
    collective(f"never{culprit}")  # Cases that shared a name would release each other.

@pytest.mark.shardctl(timeout=1)
def test_hangs():
    if RANK:
        time.sleep(60)

def test_after():
    collective("after")
"""


def test_ranks_that_are_stuck_are_ended_and_show_where(project):
    verdict = run(project, STUCK, "-j2", code=1)
    assert outcomes(verdict) == {
        "test_stuck[0]": "failed",
        "test_stuck[1]": "failed",
        "test_hangs": "timeout",
        "test_after": "passed",
    }
    for text in ("before the collective", "in collective", "Rank 1 was still running"):
        assert text in verdict["said"]


OUTCOMES = """
@pytest.fixture
def breaks_late():
    yield
    assert RANK == 0

def test_teardown(breaks_late): pass

@pytest.mark.xfail(strict=True)
def test_expected():
    assert RANK == 0

def test_skips_on_one():
    if RANK:
        pytest.skip()

def test_flaky():
    tried = ASIDE / f"tried-{RANK}"
    assert tried.exists() or RANK == 0, tried.touch()
"""


def test_teardowns_expected_failures_skips_and_retries_count_across_ranks(project):
    verdict = run(project, OUTCOMES, "--retries=1", "--", "--junitxml=report.xml", code=1)
    assert outcomes(verdict) == {
        "test_teardown": "error",
        "test_expected": "xfailed",
        "test_skips_on_one": "passed",
        "test_flaky": "passed",
    }
    assert verdict["flaky"] == ["test_ranks.py::test_flaky"]
    assert (project.root / "report.xml").read_text().count("<testcase") == 4


def test_a_file_that_only_a_further_rank_cannot_import_fails_the_run(project):
    verdict = run(project, "if RANK: import absent\ndef test_a(): collective('a')", code=1)
    assert "on rank 1" in verdict["failures"][0]["message"]


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_coverage_has_what_only_a_further_rank_has_run(project, jobs):
    project.plugins.append("pytest_cov.plugin")
    project.write("code_under_test.py", "def f(x):\n    if x:\n        return 1\n    return 2\n")
    source = "import code_under_test\ndef test_a(): code_under_test.f(RANK)"
    run(project, source, jobs, "--", "--cov=code_under_test", "--cov-fail-under=100", code=0)


def test_each_rank_gets_a_gpu_where_the_run_has_them(project):
    gpus.track(project)
    gpus.install(project, gpus.card(0), gpus.card(1), gpus.card(2))
    run(project, "def test_a(): collective('a')", "--gpus=auto", code=0)
    (visible,) = {span.visible for span in gpus.spans(project)}
    assert len(visible.split(",")) == 2
    verdict = run(project, "def test_a(): pass", "--gpus=0", code=1)
    assert "needs 2 GPUs" in verdict["failures"][0]["message"]


PORT = """
import json, os, pytest
from tracker import meet
@pytest.mark.parametrize("n", range(2))
def test_port(n):
    meet(os.environ["ROUND"], 2)
    json.dump(os.environ["MASTER_PORT"], open(f"port-{n}", "w"))
"""


def test_each_worker_gets_a_port_of_its_own_unless_the_user_has_set_one(project):
    gpus.track(project)
    project.write("pyproject.toml", "")
    project.write("conftest.py", "import os\nos.environ.setdefault('MASTER_PORT', '29500')")
    project.write("test_a.py", PORT)

    def ports(**env):
        project.seed({f"test_a.py::test_port[{n}]": 60 for n in range(2)})
        project.shardctl("run", "-j2", env=env)
        return {json.loads(path.read_text()) for path in project.root.glob("port-*")}

    assert len(ports(ROUND="one")) == 2
    assert ports(ROUND="two", MASTER_PORT="1234") == {"1234"}


def test_one_rank_s_xfail_does_not_cut_short_another_that_is_about_to_fail(project):
    source = """
def test_it():
    if RANK == 0:
        pytest.xfail("known")
    time.sleep(4)
    assert False
"""
    assert run(project, source, code=1)["counts"] == {"failed": 1}


def test_cases_that_only_a_further_rank_has_fail_the_run(project):
    source = "@pytest.mark.parametrize('peer', range(RANK + 1))\ndef test_it(peer): pass"
    assert "that rank 0 lacks" in json.dumps(run(project, source, code=1))


def test_new_ranks_select_the_same_last_failed_tests_as_the_first(project):
    source = "@pytest.mark.parametrize('n', range(3))\ndef test_it(n): assert (n, RANK) != (1, 1)"
    assert run(project, source, "--", "--lf", code=1)["counts"] == {"passed": 2, "failed": 1}
