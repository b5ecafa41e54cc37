"""What holds however a suite is run: in one worker, a pool, static shards or a fleet."""

import xml.etree.ElementTree as ElementTree
from collections import Counter

from shardctl.durations.store.store_file import load_store
from support.waiting import is_gone, wait_until

PLAIN = "def test_a(): pass\ndef test_b(): pass\n"


def outcomes(verdict):
    return {test.partition("::")[2]: outcome for test, outcome in verdict["results"].items()}


def test_each_test_runs_once_with_the_outcome_that_pytest_gives(project, execute):
    project.write("a dir/test_ünï.py", PLAIN)
    project.write("test_skipped.py", "import pytest\npytest.importorskip('not_installed')")
    project.write(
        "test_kinds.py",
        """
        import pytest, unittest

        @pytest.fixture
        def broken(): raise RuntimeError

        @pytest.mark.parametrize("text", ["a b", "x::y", "]@z"])
        def test_ids(text): pass
        def test_fails(): assert 1 == 2
        def test_errors(broken): pass
        def test_skips(): pytest.skip("no")
        @pytest.mark.xfail
        def test_xfails(): assert 0
        @pytest.mark.xfail
        def test_xpasses(): pass
        def test_unwanted(): pass

        class TestOld(unittest.TestCase):
            def test_method(self): pass
        """,
    )
    project.pytest("-k", "not unwanted", code=1)
    plain = project.ran()
    verdict = execute(arguments=["-k", "not unwanted"], code=1)
    assert project.ran() == plain
    assert verdict["counts"] == {
        "passed": 6, "failed": 1, "error": 1, "skipped": 2, "xfailed": 1, "xpassed": 1,
    }  # fmt: skip
    assert load_store(project.store).profiles["cpu"].tests.keys() == verdict["results"].keys()


def test_a_process_that_dies_costs_one_test(project, execute):
    project.write(
        "test_deaths.py",
        """
        import ctypes, os, signal

        def test_before(): pass
        def test_segfault(): ctypes.string_at(0)
        def test_exit(): os._exit(0)
        def test_between(): pass
        def test_killed(): os.kill(os.getpid(), signal.SIGKILL)
        def test_after(): pass
        """,
    )
    verdict = execute(code=1)
    assert Counter(outcomes(verdict).values()) == {"passed": 3, "crashed": 3}
    assert len(project.ran()) == 6
    assert verdict["not_run"] == []


def test_a_hang_is_ended_with_all_that_it_started(project, execute):
    project.write(
        "test_hang.py",
        """
        import pathlib, subprocess, time

        def test_hangs():
            children = [subprocess.Popen(["sleep", "200"], start_new_session=own) for own in (0, 1)]
            pathlib.Path("pids").write_text(" ".join(str(child.pid) for child in children))
            time.sleep(200)

        def test_after(): pass
        """,
    )
    verdict = execute("--timeout=2s", code=1)
    assert outcomes(verdict) == {"test_hangs": "timeout", "test_after": "passed"}
    for pid in map(int, (project.root / "pids").read_text().split()):
        wait_until(lambda pid=pid: is_gone(pid))


def test_a_retry_runs_in_a_fresh_process_and_cannot_hide_an_import_error(project, execute):
    project.write("test_broken.py", "import not_installed")
    project.write(
        "test_flaky.py",
        """
        import pathlib

        def test_flaky():
            seen = pathlib.Path("seen")
            first = not seen.exists()
            seen.touch()
            assert not first

        def test_steady(): pass
        """,
    )
    verdict = execute("--retries=2", code=1)
    assert verdict["flaky"] == ["test_flaky.py::test_flaky"]
    assert [failure["test"] for failure in verdict["failures"]] == ["test_broken.py"]
    first, second = (pid for pid, test in project.witnessed() if "::test_flaky" in test)
    assert first != second


def test_a_group_runs_in_one_process_in_order(project, execute):
    member = "import pytest\n@pytest.mark.xdist_group('db')\ndef test_member(): pass\n"
    for name in "abcd":
        project.write(f"test_{name}.py", member + PLAIN)
    execute(arguments=["-W", "ignore"])
    members = [(pid, test) for pid, test in project.witnessed() if "member" in test]
    assert [test for _, test in members] == [f"test_{name}.py::test_member" for name in "abcd"]
    assert len({pid for pid, _ in members}) == 1


def test_cases_whose_ids_differ_in_every_process_run_once(project, execute):
    project.write(
        "test_ids.py",
        """
        import os, time, uuid, pytest

        def note(case):
            time.sleep(0.05)
            with open("cases", "a") as stream:
                stream.write(f"{case}\\n")

        @pytest.mark.parametrize("case, token", [(n, str(uuid.uuid4())) for n in range(4)])
        def test_uuid(case, token): note(f"uuid{case}")

        @pytest.mark.parametrize("case, pid", [(n, os.getpid()) for n in range(4)])
        def test_pid(case, pid): note(f"pid{case}")

        @pytest.mark.parametrize("pair", {("set", name) for name in "abcd"})
        def test_set(pair): note("".join(pair))
        """,
    )
    for _ in range(2):
        execute()
        cases = (project.root / "cases").read_text().split()
        assert len(cases) == len(set(cases)) == 12
        (project.root / "cases").unlink()


def test_a_failed_subtest_fails_the_run(project, execute):
    project.write(
        "test_sub.py",
        """
        import unittest

        class TestSub(unittest.TestCase):
            def test_parent(self):
                for n in range(3):
                    with self.subTest(n=n):
                        assert n != 1
        """,
    )
    assert outcomes(execute(code=1)) == {"TestSub::test_parent": "failed"}


def test_session_fixtures_last_a_worker_and_their_teardown_errors_count(project, execute):
    project.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def server():
            with open("setups", "a") as stream:
                stream.write(f"{os.getpid()}\\n")
            yield
            raise RuntimeError("cannot stop the server")
        """,
    )
    for name in "abc":
        project.write(f"test_{name}.py", PLAIN)
    verdict = execute(code=1)
    setups = (project.root / "setups").read_text().split()
    assert sorted(setups) == sorted({pid for pid, _ in project.witnessed()})
    assert "cannot stop the server" in verdict["failures"][0]["message"]


def test_a_file_that_kills_its_importer_costs_only_itself(project, execute):
    project.write("test_a.py", PLAIN)
    project.write("test_fatal.py", "import os\nos.abort()")
    project.write("test_z.py", PLAIN)
    verdict = execute(code=1)
    assert [failure["test"] for failure in verdict["failures"]] == ["test_fatal.py"]
    assert verdict["counts"] == {"passed": 4, "error": 1}


def test_a_test_that_a_plugin_passes_over_is_named_as_not_run(project, execute):
    project.write("test_a.py", PLAIN)
    project.write(
        "conftest.py", "def pytest_runtest_protocol(item): return item.name == 'test_a' or None"
    )
    verdict = execute(code=3)
    assert verdict["not_run"] == ["test_a.py::test_a"]
    assert outcomes(verdict) == {"test_b": "passed"}


def test_many_failures_under_ids_that_no_other_process_has_end_the_run(project, execute):
    project.write(
        "test_a.py",
        """
        import uuid, pytest

        @pytest.mark.parametrize("name", [str(uuid.uuid4()) for _ in range(10)])
        def test_it(name): assert False
        """,
    )
    assert execute(code=1)["counts"] == {"failed": 10}


def test_a_run_that_selects_nothing_is_not_green(project, execute):
    project.write("test_a.py", PLAIN)
    verdict = execute(arguments=["-k", "nothing_is_called_so"], code=3)
    assert "selected no test" in verdict["problems"][0]["message"]


def test_a_crash_is_reported_with_its_output_and_stack(project, execute):
    project.write(
        "test_crash.py",
        """
        import ctypes

        def test_crashes():
            print("my last words", flush=True)
            ctypes.string_at(0)
        """,
    )
    execute(code=1)
    project.shardctl("merge", "--junit=report.xml", code=1)
    error = ElementTree.parse(project.root / "report.xml").find(".//error")
    assert "SIGSEGV" in error.get("message")
    assert "my last words" in error.text
    assert "line 6 in test_crashes" in error.text
