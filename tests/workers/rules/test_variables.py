"""A rule's variables are in force for its tests alone, however the run is started."""

import pytest


def rule(*lines):
    return "\n".join(["[[tool.shardctl.rules]]", *lines, ""])


def test_naming_tests_does_not_mix_their_variables(project):
    rules = [rule(f"tests = 'test_{name}.py'", f"env = {{BACKEND = '{name}'}}") for name in "ab"]
    project.write("pyproject.toml", "".join(rules))
    project.write("library.py", "import os; BACKEND = os.environ.get('BACKEND', 'c')")
    for name in "abc":
        project.write(
            f"test_{name}.py",
            f"""
            import library
            def test_named(): assert library.BACKEND == '{name}'
            def test_other(): assert False
            """,
        )
    named = [f"test_{name}.py::test_named" for name in "abc"]
    project.shardctl("run", *named)
    assert project.ran() == named


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_naming_a_test_that_its_file_lacks_is_not_green(project, jobs):
    project.write("pyproject.toml", rule("tests = 'test_a.py'", "env = {A = '1'}"))
    project.write("test_a.py", "def test_it(): pass")
    project.write("test_b.py", "def test_it(): pass")
    done = project.shardctl("run", jobs, "test_a.py::test_missing", "test_b.py", code=None)
    assert done.code != 0
    assert "not found" in done.text


def test_a_worker_takes_no_path_or_derived_value_from_the_controller(project):
    project.write("pyproject.toml", rule("tests = 'test_a.py'", "env = {PYTHONPATH = 'other'}"))
    project.write("other/witness.py", "")
    project.write("other/fast.py", "")
    project.write(
        "conftest.py",
        """
        import os
        os.environ.setdefault("DERIVED", os.environ["PYTHONPATH"])

        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                os.environ["DATABASE"] = "for all workers"
        """,
    )
    project.write(
        "test_a.py",
        """
        import os, fast

        def test_it():
            assert os.environ["DERIVED"] == "other"
            assert os.environ["DATABASE"] == "for all workers"
        """,
    )
    assert "1 passed" in project.shardctl("run", "-j2").out


def test_rules_hold_from_a_folder_below_and_are_not_dropped_from_one_above(project):
    (project.root / "pytest.ini").unlink()
    project.write("app/pyproject.toml", rule("tests = 'tests/test_a.py'", "env = {A = '1'}"))
    project.write("app/tests/pytest.ini", "[pytest]")
    project.write("app/tests/test_a.py", "import os\ndef test_it(): assert 'A' not in os.environ")
    project.shardctl("run", cwd=project.root / "app" / "tests", code=1)
    assert "has rules for these tests" in project.shardctl("run", "app/tests", code=2).err


def test_a_rules_secret_is_masked_in_a_crashs_output(project):
    secret = "0f9e8d7c6b5a43210f9e"
    project.write(
        "pyproject.toml", rule("tests = 'test_a.py'", f"env = {{API_TOKEN = '{secret}'}}")
    )
    project.write(
        "test_a.py",
        """
        import os
        def test_it():
            print("it is", os.environ["API_TOKEN"], flush=True)
            os._exit(3)
        """,
    )
    project.shardctl("run", code=1)
    logs = "".join(log.read_text() for log in project.logs())
    assert "it is ***" in logs
    assert secret not in logs


def test_a_shard_runs_a_test_that_exists_only_with_the_variables(project):
    project.write("pyproject.toml", rule("markers = 'usefixtures'", "env = {A = '1'}"))
    project.write(
        "test_a.py",
        """
        import os, pytest
        pytestmark = pytest.mark.usefixtures("tmp_path")

        def test_known(): pass

        if "A" in os.environ:
            def test_only_there(): pass
        """,
    )
    project.seed({"test_a.py::test_known": 60, "test_a.py::test_only_there": 60})
    project.run_shards(2)
    assert project.ran() == ["test_a.py::test_known", "test_a.py::test_only_there"]
    project.shardctl("merge")


def test_a_value_that_the_locale_cannot_hold_is_refused_with_the_cause(project):
    project.write("pyproject.toml", rule("tests = 'test_a.py'", "env = {NAME = 'café'}"))
    project.write("test_a.py", "def test_it(): pass")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "this locale cannot hold" in project.shardctl("explain", env=ascii_only, code=2).err


def test_a_test_that_an_earlier_process_ran_is_not_counted_as_deselected(project):
    project.write("pyproject.toml", rule("tests = 'test_a.py::test_2'", "env = {A = '1'}"))
    project.write("test_a.py", "def test_1(): pass\ndef test_2(): pass\ndef test_off(): pass")
    assert " 2 passed, 1 deselected in " in project.pytest("-k", "not off").out
    assert " 2 passed, 1 deselected in " in project.shardctl("run", "--", "-k", "not off").out
