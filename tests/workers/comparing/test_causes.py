"""``shardctl try`` names why a test differs, and the rules that it prints make the runs agree."""

import socket

import pytest

# On several workers, the two cases of a function wait for each other, so that they do overlap.
MEETING = """
    import os, pathlib, time

    def meet(place):
        if "PYTEST_XDIST_WORKER" not in os.environ or pathlib.Path("pyproject.toml").exists():
            return
        # Hard links are not watched, so the meeting itself is no shared file.
        os.link(__file__, f"{os.environ['MEETINGS']}/{place}-{os.getpid()}")
        deadline = time.monotonic() + 60
        while sum(name.startswith(place) for name in os.listdir(os.environ["MEETINGS"])) < 2:
            assert time.monotonic() < deadline, "the other test never came"
            time.sleep(0.01)
"""
# Long tests start first, each on a worker of its own.
LONG = 0.3


@pytest.fixture
def project(project):
    project.write("meeting.py", MEETING)
    (project.aside / "meetings").mkdir()
    project.env["MEETINGS"] = str(project.aside / "meetings")
    return project


def try_it(project, code):
    return project.shardctl("try", "-j", "2", "--format", "json", code=code).json


def check_cure(project, report):
    project.write("pyproject.toml", report["rules"])
    cured = try_it(project, code=0)
    assert cured["at_risk"] == []


def causes(report):
    return {(each["cause"], each["cure"]) for each in report["differences"]}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_tests_that_share_a_file_get_a_lock(project):
    for name in "ab":
        project.write(
            f"test_{name}.py",
            f"""
            import pathlib, time
            from meeting import meet

            def test_writes():
                path = pathlib.Path("out.txt")
                path.write_text("{name}")
                meet("written")
                time.sleep({LONG})
                assert path.read_text() == "{name}"

            def test_innocent(tmp_path):
                (tmp_path / "out.txt").write_text("own")
            """,
        )
    done = project.shardctl("try", "-j", "2", code=1)
    assert "likely cause  a shared file out.txt, also used by test_" in done.out
    assert "DIFFERENT: 1 test ended differently" in done.out
    assert "test_innocent" not in done.out
    rules = done.out[done.out.index("[[tool.shardctl.rules]]") : done.out.index("\nWhat the two")]
    assert 'lock = "out.txt"' in rules
    check_cure(project, {"rules": rules})


def test_a_shared_file_that_has_done_no_harm_yet_is_pointed_out(project):
    project.write("data.txt", "only read")
    project.write(
        "test_a.py",
        """
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def own_log():
            open(f"log-{os.getpid()}.txt", "w").close()

        def use_files():
            open(f"own-{os.environ.get('PYTEST_XDIST_WORKER')}.txt", "w").close()
            open("out.txt", "w").close()
            open("all.log", "a").close()
            open("data.txt").close()

        def test_one(): use_files()
        def test_two(): use_files()
        def test_builds(): open("model.bin", "w").close()
        def test_loads(): open("model.bin").close()
        def test_other(): pass
        """,
    )
    report = try_it(project, code=0)
    assert {risk["resource"]: risk["tests"] for risk in report["at_risk"]} == {
        "file out.txt": ["test_a.py::test_one", "test_a.py::test_two"],
        "file model.bin": ["test_a.py::test_builds", "test_a.py::test_loads"],
    }
    check_cure(project, report)


def test_tests_whose_session_fixture_opens_a_port_get_a_group(project):
    project.write(
        "conftest.py",
        f"""
        import socket, pytest
        from meeting import meet

        @pytest.fixture(scope="session")
        def server():
            with socket.socket() as listener:
                try:
                    listener.bind(("127.0.0.1", {free_port()}))
                finally:
                    meet("bound")
                yield
        """,
    )
    for name in "ab":
        project.write(
            f"test_{name}.py",
            f"import time\ndef test_1(server): time.sleep({LONG})\ndef test_2(server): pass",
        )
    report = try_it(project, code=1)
    assert causes(report) == {("shared_port", "group")}
    check_cure(project, report)


def test_a_test_that_needs_an_earlier_one_gets_a_group_with_it(project):
    project.write("state.py", "users = []")
    project.write(
        "test_a.py",
        f"""
        import state, time
        def test_before(): pass
        def test_creates():
            time.sleep({LONG})
            state.users.append("ada")
        def test_after(): pass
        """,
    )
    project.write(
        "test_b.py",
        f"""
        import state, time
        def test_finds():
            time.sleep({LONG})
            assert state.users
        def test_other(): pass
        """,
    )
    report = try_it(project, code=1)
    (difference,) = report["differences"]
    assert (difference["test"], difference["cause"]) == ("test_b.py::test_finds", "needs_earlier")
    assert difference["explanation"].endswith("only after test_a.py::test_creates")
    check_cure(project, report)


def test_a_failure_that_workers_would_hide_is_a_difference(project):
    project.write(
        "test_a.py",
        f"""
        import time
        state = []
        def test_spoils():
            time.sleep({LONG})
            state.append(1)
        def test_spoiled():
            was_clean = not state
            time.sleep({LONG})
            assert was_clean
        """,
    )
    report = try_it(project, code=1)
    (difference,) = report["differences"]
    assert (difference["plain"]["outcome"], difference["workers"]["outcome"]) == (
        "failed",
        "passed",
    )
    check_cure(project, report)


def test_a_test_that_a_later_one_spoils_gets_a_process_of_its_own(project):
    project.write(
        "test_a.py",
        f"""
        import time, pytest
        state = []
        def test_victim(): assert not state
        @pytest.mark.parametrize("n", range(2))
        def test_spoils(n):
            state.append(n)
            time.sleep({LONG})
        """,
    )
    report = try_it(project, code=1)
    assert causes(report) == {("spoiled_by_earlier", "isolate")}
    assert "after test_a.py::test_spoils[" in report["differences"][0]["explanation"]
    check_cure(project, report)


@pytest.mark.parametrize(
    ("body", "cause", "cure"),
    [
        ("assert count_runs() % 2", "chance", "retries"),
        ("assert count_runs() == 1", "left_behind", None),
        ("assert 'SHARDCTL_WORKER_ID' not in os.environ", "worker", None),
    ],
)
def test_a_cause_within_the_test_itself_is_told_from_the_others(project, body, cause, cure):
    project.write(
        "test_a.py",
        f"""
        import os

        def count_runs():
            with open("runs", "ab") as file:
                file.write(b".")
                return file.tell()

        def test_it(): {body}
        """,
    )
    assert causes(try_it(project, code=1)) == {(cause, cure)}


def test_a_test_that_only_plain_pytest_collects_is_a_difference(project):
    project.write(
        "test_a.py",
        """
        import os
        def test_always(): pass
        if "PYTEST_XDIST_WORKER" not in os.environ:
            def test_serial(): pass
        """,
    )
    (difference,) = try_it(project, code=1)["differences"]
    assert (difference["test"], difference["cause"]) == ("test_a.py::test_serial", "collection")
