"""Rules and the marker give tests their own variables, timeouts, retries, locks and isolation."""

import itertools

import pytest

from support import gpus

RULES = """
[[tool.shardctl.rules]]
tests = ["special/*"]
env = { MODE = "file" }

[[tool.shardctl.rules]]
tests = ["test_mixed.py::TestOwn"]
env = { MODE = "class" }

[[tool.shardctl.rules]]
markers = "slow and not quick"
timeout = "1s"

[[tool.shardctl.rules]]
tests = ["*::test_flaky"]
retries = 1

[[tool.shardctl.rules]]
tests = ["*::test_isolated"]
isolate = true
"""
MIXED = """
import os, pathlib, time, pytest
MODE = os.environ.get("MODE")
RAN = []

def test_plain():
    RAN.append(1)
    assert (MODE, os.environ.get("MODE")) == (None, None)

class TestOwn:
    def test_own(self):
        assert MODE == "class"

@pytest.mark.slow
@pytest.mark.shardctl(timeout="1h")
def test_hangs():
    time.sleep(60)

def test_flaky():
    RAN.append(1)
    tried = pathlib.Path(os.environ["WITNESS"] + "-tried")
    assert tried.exists(), tried.touch()

@pytest.mark.parametrize("n", range(2))
def test_isolated(n):
    assert not RAN
    RAN.append(1)
"""
SPECIAL = """
import os, pytest
@pytest.mark.parametrize("mode", [os.environ["MODE"]])
def test_special(mode): pass
"""


@pytest.fixture
def suite(project):
    project.write("pytest.ini", "[pytest]\nmarkers = slow\n")
    project.write("pyproject.toml", RULES)
    project.write("test_mixed.py", MIXED)
    project.write("special/test_special.py", SPECIAL)


def test_each_test_gets_its_own_settings_and_no_other_s(suite, execute):
    verdict = execute(code=1)
    assert verdict["results"] == {
        "test_mixed.py::test_plain": "passed",
        "test_mixed.py::TestOwn::test_own": "passed",
        "test_mixed.py::test_hangs": "timeout",
        "test_mixed.py::test_flaky": "passed",
        "test_mixed.py::test_isolated[0]": "passed",
        "test_mixed.py::test_isolated[1]": "passed",
        "special/test_special.py::test_special[file]": "passed",
    }
    assert verdict["flaky"] == ["test_mixed.py::test_flaky"]
    assert (verdict["problems"], verdict["not_run"]) == ([], [])
    assert "matches no test" not in verdict["said"]


def test_a_file_with_variables_can_be_planned_and_its_tests_named(project, suite):
    plan = project.shardctl("plan", "--shards=2", "--format=json").out
    assert "test_special[file]" in plan
    named = "special/test_special.py::test_special[file]", "test_mixed.py::test_plain"
    assert "PASSED: 2 passed" in project.shardctl("run", "--", *named).out


def test_a_rule_s_value_beats_the_run_s_flag(project):
    project.write("test_a.py", "import time\ndef test_a(): time.sleep(1)\ndef test_b(): assert 0")
    rule = "[[tool.shardctl.rules]]\ntests = ['test_a.py']\ntimeout = 0\nretries = 0\n"
    project.write("pyproject.toml", rule)
    done = project.shardctl("run", "--timeout=0.2", "--retries=2", "--format=json", code=1)
    assert done.json["suites"][0]["counts"] == {"passed": 1, "failed": 1}
    assert project.ran() == ["test_a.py::test_a", "test_a.py::test_b"]


def test_explain_says_what_applies_and_from_where(project, suite):
    project.env["SHARDCTL_RETRIES"] = "3"
    done = project.shardctl("explain", "--format=json")
    shown = {}
    for test, applied in done.json["tests"].items():
        name = test.rpartition("::")[2]
        shown[name] = {entry["key"]: (entry["value"], entry["origin"]) for entry in applied}
    assert shown["test_hangs"] == {"timeout": (1, "rule 3"), "retries": (3, "SHARDCTL_RETRIES")}
    assert shown["test_flaky"] == {"retries": (1, "rule 4")}
    assert "env.MODE = file  from rule 1" in project.shardctl("explain", "special").out


def test_a_rule_that_matches_nothing_is_a_warning_unless_the_run_leaves_its_tests_out(project):
    for folder in "ab":
        project.write(f"{folder}/test_{folder}.py", "def test_it(): pass")
    rules = "tests = ['a/test_a.py::test_typo', 'b/*', 'c']", "markers = 'nowhere'"
    project.write("pyproject.toml", "".join(f"[[tool.shardctl.rules]]\n{r}\n" for r in rules))

    def unmatched(*arguments):
        lines = project.shardctl("run", "--", *arguments).err.splitlines()
        return [line.split('"')[1] for line in lines if "matches no test" in line]

    assert unmatched() == ["a/test_a.py::test_typo", "c", "nowhere"]
    assert unmatched("b") == ["c"]


def test_what_cannot_be_honoured_is_refused(project):
    project.write("test_a.py", "import pytest\n@pytest.mark.shardctl(ranks=2)\ndef test_a(): pass")
    assert "its marker sets ranks" in project.pytest("--shardctl", code=1).out
    project.write("pyproject.toml", "[[tool.shardctl.rules]]\ntests = ['.']\nenv = { A = 'b' }")
    assert "rule 1 of [tool.shardctl] sets env" in project.pytest("--shardctl", code=4).err
    project.write("pyproject.toml", "[[tool.shardctl.rules]]\nmarkers = 'a and'")
    assert "rule 1" in project.shardctl("run", code=2).err


LOCKED = """
import time, pytest
@pytest.mark.shardctl(lock={name!r})
@pytest.mark.parametrize("n", range(4))
def test_locked(n): time.sleep(0.3)
@pytest.mark.parametrize("n", range(4))
def test_free(n): time.sleep(0.3)
"""


@pytest.mark.parametrize("runs", [[["-j2"]], [["--run-id=a"], ["--run-id=b"]]], ids=["pool", "two"])
def test_tests_with_one_lock_never_overlap_on_a_machine_while_others_go_on(project, runs):
    project.write("test_a.py", LOCKED.format(name=str(project.root)))
    meeting = "def pytest_collection_finish():\n    __import__('tracker').meet('start', 2)\n"
    project.write("conftest.py", meeting)
    gpus.track(project)
    for process in [project.start("shardctl", "run", *options) for options in runs]:
        assert "PASSED" in process.communicate()[0]
    spans = gpus.spans(project)
    locked = [span for span in spans if "locked" in span.test]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(locked, 2))
    assert any(one.overlaps(other) for one in locked for other in spans)
