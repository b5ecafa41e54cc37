"""With every executor, a worker is an ordinary pytest session, and the run's own failures stand."""

import pytest

TWO = "def test_a(): pass\ndef test_b(): pass\n"


def messages(verdict):
    return "\n".join(problem["message"] for problem in verdict["problems"])


def test_no_file_is_imported_after_a_test_has_changed_the_environment(project, execute):
    project.write("test_a.py", "import os\ndef test_offline(): os.environ['OFFLINE'] = '1'")
    project.write(
        "test_b.py",
        """
        import os, time, pytest
        pytestmark = pytest.mark.skipif("OFFLINE" in os.environ, reason="offline")

        @pytest.mark.parametrize("n", range(20))
        def test_slow(n): time.sleep(0.03)
        """,
    )
    slow = {f"test_b.py::test_slow[{n}]": 0.01 for n in range(20)}
    project.seed({"test_a.py::test_offline": 0.2, **slow})
    assert execute()["counts"] == {"passed": 21}


def test_each_test_is_among_the_sessions_items_and_has_its_real_next_item(project, execute):
    project.write(
        "conftest.py",
        """
        import pytest
        announced, known = [], []

        def pytest_runtest_protocol(item, nextitem):
            known[:] = known or item.session.items
            assert known == item.session.items and item in known
            assert not announced or announced.pop() is item
            announced.append(nextitem)

        def pytest_sessionfinish(session):
            assert not any(announced)
        """,
    )
    for name in "abc":
        project.write(f"test_{name}.py", "".join(f"def test_{n}(): pass\n" for n in range(30)))
    assert execute()["counts"] == {"passed": 90}


def test_a_wide_fixtures_teardown_meets_the_tests_marks(project, execute):
    project.write(
        "test_a.py",
        """
        import warnings, pytest

        @pytest.fixture(scope="module")
        def database():
            yield
            warnings.warn("connection left open")

        @pytest.mark.filterwarnings("error")
        def test_warns(database): pass
        """,
    )
    assert execute(code=1)["counts"] == {"error": 1}


LEAK_CHECK = """
    import pytest
    OPEN = []

    @pytest.fixture(scope="module", autouse=True, params=PARAMS)
    def no_leaks(request):
        yield
        leaked, OPEN[:] = list(OPEN), []
        assert not leaked

    def test_leaks(request): OPEN.append(1) if request.node.name.endswith("[0]") else None
    def test_innocent(): pass
"""


@pytest.mark.parametrize("params", ["[0]", "[0, 1]"], ids=["at the end", "between parameters"])
@pytest.mark.parametrize("forgiving", ["--retries=1", "--quarantine=known.txt"])
def test_forgiving_a_test_never_forgives_a_shared_teardown(project, execute, params, forgiving):
    project.write("test_a.py", LEAK_CHECK.replace("PARAMS", params))
    project.write("known.txt", "test_a.py\n")
    assert "a shared fixture failed in teardown" in messages(execute(forgiving, code=1))


def test_an_xfail_mark_hides_no_teardown_error_that_plain_pytest_shows(project, execute):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.fixture(scope="module")
        def server():
            yield
            raise RuntimeError("still running")

        @pytest.mark.xfail
        def test_user(server): assert 0
        def test_last(): pass
        """,
    )
    project.seed({"test_a.py::test_user": 60, "test_a.py::test_last": 60})
    assert "still running" in messages(execute(code=1))


@pytest.mark.parametrize("status", [1, 5])
def test_an_exit_status_that_a_hook_sets_fails_the_run(project, execute, status):
    project.write(
        "conftest.py", f"def pytest_sessionfinish(session): session.exitstatus = {status}"
    )
    project.write("test_a.py", TWO)
    assert f"exited with code {status}" in messages(execute(code=1))


def test_a_retry_does_not_forgive_a_hooks_check_of_the_first_process(project, execute):
    project.write(
        "conftest.py",
        """
        LEAKS = []

        def pytest_sessionfinish(session):
            if LEAKS:
                session.exitstatus = 1
        """,
    )
    project.write(
        "test_a.py",
        """
        import os, conftest

        def test_leaks(): conftest.LEAKS.append(1)
        def test_flaky(): assert os.path.exists("tried") or os.mkdir("tried")
        """,
    )
    verdict = execute("--retries=1", code=1)
    assert verdict["flaky"] == ["test_a.py::test_flaky"]


def test_pytest_exit_stops_the_run_after_one_try_on_each_worker(project, execute):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.fixture(scope="session")
        def database():
            open("tries", "a").write("x")
            pytest.exit("no database", 7)

        @pytest.mark.parametrize("n", range(6))
        def test_query(database, n): pass
        """,
    )
    assert len(execute(code=1)["not_run"]) == 6
    assert len((project.root / "tries").read_text()) <= 2


def test_failures_that_an_earlier_test_causes_stand(project, execute):
    project.write(
        "test_a.py",
        """
        import time, pytest
        STATE = {"ok": True}

        @pytest.mark.parametrize("n", range(40))
        def test_first_case_pollutes(n):
            time.sleep(0.02)
            assert STATE["ok"]
            STATE["ok"] = n != 0
        """,
    )
    assert execute(code=1)["withdrawn"] == []


def test_a_skip_on_a_retry_does_not_overrule_the_failure(project, execute):
    project.write(
        "test_a.py",
        """
        import os, pytest

        def test_a():
            if os.path.exists("tried"):
                pytest.skip("not again")
            assert os.mkdir("tried")
        """,
    )
    assert execute("--retries=1", code=1)["counts"] == {"failed": 1}


def test_a_forked_child_and_patched_modules_do_not_hang_the_run(project, execute):
    project.write(
        "test_a.py",
        """
        import os, socket, sys, time

        def test_patches(monkeypatch):
            for module, names in {os: "getpid read", time: "monotonic", socket: "socket"}.items():
                for name in names.split():
                    monkeypatch.setattr(module, name, None)
            assert 0

        def test_forks():
            if (pid := os.fork()) == 0:
                sys.exit(0)
            os.waitpid(pid, 0)
        """,
    )
    assert execute(code=1)["counts"] == {"passed": 1, "failed": 1}


def test_a_thread_that_is_left_behind_does_not_hang_the_run(project, execute):
    body = "threading.Thread(target=time.sleep, args=[999]).start()"
    project.write("test_a.py", f"import threading, time\ndef test_a(): {body}")
    assert execute()["counts"] == {"passed": 1}


def test_a_hook_may_change_the_tests_when_collection_finishes(project, execute):
    project.write("test_a.py", "def test_dropped(): assert 0\ndef test_twice(): pass")
    project.write(
        "conftest.py",
        "def pytest_collection_finish(session): session.items[:] = session.items[1:] * 2",
    )
    assert execute()["counts"] == {"passed": 2}
    assert project.ran() == ["test_a.py::test_twice"] * 2


def test_a_folder_may_have_two_colons_in_its_name(project, execute):
    project.write("a::b/test_a.py", TWO)
    assert execute()["counts"] == {"passed": 2}


def test_a_project_may_name_the_plugin_and_turn_warnings_into_errors(project, execute):
    project.plugins.remove("shardctl.workers.plugin")
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error\naddopts = -p shardctl")
    project.write("test_a.py", TWO)
    assert execute()["counts"] == {"passed": 2}


def test_a_conftest_that_cannot_be_imported_fails_the_run(project, execute):
    project.write("unit/test_a.py", TWO)
    project.write("database/test_b.py", TWO)
    project.write("database/conftest.py", "import not_installed")
    assert [failure["test"] for failure in execute(code=1)["failures"]] == ["database"]


@pytest.mark.parametrize("execute", ["pool", "xdist", "fleet"], indirect=True)
def test_an_error_at_the_start_of_every_workers_session_is_shown(project, execute):
    project.write(
        "conftest.py",
        """
        def pytest_sessionstart(session):
            if hasattr(session.config, "workerinput"):
                raise OSError("the port is taken")
        """,
    )
    project.write("test_a.py", "def test_a(): pass")
    options = ["--wait=3"] if execute.name == "fleet" else []  # For a worker that does better.
    problems = execute(*options, code=1)["problems"]
    assert any("the port is taken" in each["detail"] for each in problems)


def test_a_later_folders_conftest_loads_after_an_earlier_folders_tests(project, execute):
    project.write(
        "api/test_api.py",
        """
        import os, pytest

        @pytest.mark.skipif("SQLITE" in os.environ, reason="not on sqlite")
        def test_api(): assert False
        """,
    )
    project.write("db/conftest.py", "import os; os.environ['SQLITE'] = '1'")
    project.write("db/test_db.py", "def test_db(): pass")
    options = ["--collect=all"] if execute.name == "static shards" else []
    assert execute(*options, code=1)["counts"] == {"failed": 1, "passed": 1}


def test_each_folder_imports_from_its_own_conftest(project, execute):
    for name in "api", "db":
        project.write(f"{name}/conftest.py", f"{name} = 1")
        project.write(f"{name}/test_{name}.py", f"from conftest import {name}\ndef test_it(): pass")
    assert execute()["counts"] == {"passed": 2}


def test_a_text_file_that_pytest_cannot_decode_is_an_error(project, execute):
    project.write("test_a.py", TWO)
    (project.root / "test_data.txt").write_bytes(b"caf\xe9\n")
    execute(code=1)


@pytest.mark.parametrize("forgive", ["--retries=1", "--quarantine=known.txt"])
def test_a_crash_in_a_shared_teardown_is_not_forgiven(project, execute, forgive):
    project.write(
        "test_a.py",
        """
        import os, pytest

        @pytest.fixture(scope="session")
        def native():
            yield
            os.abort()

        @pytest.mark.xdist_group("one")
        def test_a(native): pass

        @pytest.mark.xdist_group("one")
        def test_b():
            open("tries", "a").write("x")
        """,
    )
    project.write("known.txt", "test_b")
    assert "the teardown of the shared fixture native" in messages(execute(forgive, code=1))


@pytest.mark.parametrize("execute", ["pool", "xdist", "fleet"], indirect=True)
def test_an_exception_after_a_workers_session_fails_the_run(project, execute):
    project.write(
        "conftest.py",
        """
        def pytest_unconfigure(config):
            if hasattr(config, "workerinput"):
                raise OSError("no scratch file")
        """,
    )
    project.write("test_a.py", TWO)
    assert any("no scratch file" in each["detail"] for each in execute(code=1)["problems"])


@pytest.mark.parametrize(("status", "code"), [(0, 0), (1, 1)])
def test_a_hook_may_end_python_once_the_session_is_over(project, execute, status, code):
    project.write("conftest.py", f"import os\ndef pytest_unconfigure(): os._exit({status})")
    project.write("test_a.py", TWO)
    assert execute(code=code)["counts"] == {"passed": 2}
