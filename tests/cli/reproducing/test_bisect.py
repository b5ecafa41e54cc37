import os
import shutil
from pathlib import Path

import pytest

from shardctl.cli.reproducing.bisect_text import BisectReport
from shardctl.workers.reproducing.bisecting import Explanation, Finding
from shardctl.workers.reproducing.commands import PytestCommand
from shardctl.workers.reproducing.probe_protocol import TargetEnded
from shardctl.workers.reproducing.probes import ProbeConditions
from shardctl.workers.reproducing.suspects import Suspect
from support.project import BIN

VICTIM = "test_z.py::test_victim"


def fails_if(project, condition):
    project.write("test_z.py", f"import os\ndef test_victim():\n    assert not ({condition})")


def write_tests(project, name, **bodies):
    tests = "".join(f"def test_{test}(): {body}\n" for test, body in bodies.items())
    project.write(name, f"import os, time\n{tests}")


def bisect(project, *args, code=0):
    return project.shardctl("bisect", VICTIM, "--format=json", *args, code=code).json


def in_shell(project, command, *, code):
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    return project.call(shutil.which("sh"), "-c", command, env=path, code=code)


def files_of(project):
    paths = (path for path in project.root.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_one_polluter_is_named_with_a_command_that_fails_and_nothing_is_left_behind(project):
    project.write("pytest.ini", "[pytest]\naddopts = --junitxml=report.xml\nlog_file = log.txt")
    project.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.mark.parametrize("text", ["a", "it's $(b)", "c"])
        def test_it(text): os.environ[text[0]] = "1"
        """,
    )
    fails_if(project, "'i' in os.environ and os.environ['PYTHONHASHSEED'] == '5'")
    project.shardctl("run", "--retries=1", env={"PYTHONHASHSEED": "5"})
    before = files_of(project)

    done = project.shardctl("bisect", "test_victim", "-j2")

    assert files_of(project) == before
    assert done.out.startswith(f"{VICTIM} fails after:\n    test_a.py::test_it[it's $(b)]\nThe ")
    assert "suspects left" in done.err
    assert "1 failed, 1 passed" in in_shell(project, done.out.splitlines()[-1], code=1).out


def test_an_import_and_a_test_are_found_together_whatever_order_a_hook_prefers(project):
    project.write("test_a.py", "import os; os.environ['A'] = '1'\ndef test_innocent(): pass")
    write_tests(project, "test_b.py", guilty="os.environ['B'] = '1'")
    fails_if(project, "'A' in os.environ and 'B' in os.environ")
    project.shardctl("run", code=1)
    project.write("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")

    found = bisect(project)

    assert (found["imports"], found["tests"]) == (["test_a.py"], ["test_b.py::test_guilty"])
    assert "1 failed, 1 passed" in in_shell(project, found["command"], code=1).out


def test_a_crash_is_traced_past_tests_that_crash_or_hang_without_their_neighbours(project):
    write_tests(
        project,
        "test_a.py",
        first="os.environ['READY'] = '1'",
        guilty="os.environ['B'] = '1'",
        hang="'READY' in os.environ or time.sleep(600)",
        crash="'READY' in os.environ or os.abort()",
    )
    fails_if(project, "'B' in os.environ and os.abort()")
    project.shardctl("run", code=1)

    found = bisect(project, "--timeout=2", "-j1")

    assert found["tests"] == ["test_a.py::test_guilty"]
    assert "SIGABRT" in found["message"]


def test_a_test_that_ran_without_the_one_it_needs_has_that_one_named(project):
    write_tests(project, "test_a.py", other="pass", make="os.environ['MADE'] = '1'")
    fails_if(project, "'MADE' not in os.environ")
    project.shardctl("run", "--isolate=file", code=1)

    found = bisect(project)

    assert (found["finding"], found["tests"]) == ("needs_others", ["test_a.py::test_make"])
    in_shell(project, found["passing_command"], code=0)


def test_a_test_that_fails_alone_blames_nobody_and_has_left_files_listed(project):
    write_tests(project, "test_a.py", other="open('left', 'w')")
    fails_if(project, "os.path.exists('left')")
    project.shardctl("run", "--", "-p", "no:cacheprovider", "--strict-config", code=1)

    found = bisect(project, code=1)

    assert (found["finding"], found["tests"]) == ("fails_alone", [])
    assert found["leftovers"] == ["left"]
    assert found["failures_alone"] == found["tries_alone"] >= 5
    assert "did you mean" in project.shardctl("bisect", "test_z.py::test_vitcim", code=2).err


def test_a_flaky_test_blames_nobody(project):
    write_tests(project, "test_a.py", other="pass")
    count = "open('count', 'ab', 0).write(b'.') and os.path.getsize('count')"
    fails_if(project, f"({count}) % 3 == 1")
    project.shardctl("run", code=1)

    found = bisect(project, code=1)

    assert (found["finding"], found["tests"]) == ("flaky", [])


def test_pollution_that_stays_on_the_disk_blames_no_innocent_test(project):
    write_tests(project, "test_a.py", guilty="open('left', 'w')", innocent="pass")
    fails_if(project, "os.path.exists('left')")
    project.shardctl("run", code=1)
    (project.root / "left").unlink()

    found = bisect(project, code=3)

    assert (found["finding"], found["tests"]) == ("lasting", [])


def test_a_test_that_mostly_fails_is_still_found_to_be_flaky(project):
    count = "open('count', 'ab', 0).write(b'.') and os.path.getsize('count')"
    fails_if(project, f"({count}) != 9")
    project.shardctl("run", code=1)

    found = bisect(project, code=1)

    assert found["finding"] == "flaky"
    assert found["failures_alone"] == found["tries_alone"] - 1


@pytest.mark.parametrize(
    "condition",
    ["os.environ['MADE'] and 'B' in os.environ", "'MADE' not in os.environ or 'B' in os.environ"],
    ids=["another failure alone", "the same failure alone"],
)
def test_a_test_that_needs_one_test_and_is_polluted_by_another_has_both_named(project, condition):
    write_tests(
        project, "test_a.py", make="os.environ['MADE'] = '1'", guilty="os.environ['B'] = ''"
    )
    fails_if(project, condition)
    project.shardctl("run", code=1)

    found = bisect(project, "-j1")

    assert found["finding"] == "polluted"
    assert found["tests"] == ["test_a.py::test_make", "test_a.py::test_guilty"]
    assert found["passing_command"].endswith(f"pytest test_a.py::test_make {VICTIM}")


def test_an_import_that_must_come_first_has_a_command_and_no_downloaded_code_runs(project):
    project.write("test_a.py", "import os; os.environ['A'] = '1'\ndef test_innocent(): pass")
    project.write(
        "test_z.py", "import os; A = os.environ.get('A')\ndef test_victim(): assert A is None"
    )
    project.shardctl("run", "--logs=test-results", code=1)
    project.write("test-results/conftest.py", "open('intruded', 'w')")

    found = bisect(project, "test-results", "-j1")

    assert found["imports"] == ["test_a.py"]
    assert "1 failed, 1 deselected" in in_shell(project, found["command"], code=1).out
    assert not (project.root / "intruded").exists()


def test_culprits_without_a_command_are_no_full_answer():
    explanation = Explanation(Finding.POLLUTED, [Suspect("test_a.py", is_import=True)])
    conditions = ProbeConditions(folder=Path(), variables={}, timeout_of=lambda test: 1)

    assert BisectReport(VICTIM, explanation, conditions, probes=9, leftovers=[]).exit_code == 3


def test_the_command_for_a_timeout_has_the_limit(project):
    project.write("test_z.py", "import time\ndef test_victim(): time.sleep(600)")
    explanation = Explanation(
        Finding.FAILS_ALONE, (), TargetEnded("timeout"), PytestCommand([VICTIM])
    )
    conditions = ProbeConditions(folder=Path.cwd(), variables={}, timeout_of=lambda test: 0.1)
    report = BisectReport(VICTIM, explanation, conditions, probes=9, leftovers=[])

    done = in_shell(project, report.failing_command, code=1)

    assert "in test_victim" in done.err


def test_a_polluter_that_pauses_coverage_is_found(project):
    project.plugins.append("pytest_cov.plugin")
    project.write("pytest.ini", "[pytest]\naddopts = --cov=.")
    project.write("test_a.py", "import os\ndef test_it(no_cover): os.environ['DIRTY'] = '1'")
    fails_if(project, "'DIRTY' in os.environ")
    project.shardctl("run", code=1)

    done = project.shardctl("bisect", VICTIM)

    assert done.out.startswith(f"{VICTIM} fails after:\n    test_a.py::test_it\n")
    assert "1 failed, 1 passed" in in_shell(project, done.out.splitlines()[-1], code=1).out
