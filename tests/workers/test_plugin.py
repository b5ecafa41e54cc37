"""The plugin as pytest loads it from the installed package."""

AUTOLOAD = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTEST_PLUGINS": "witness"}


def test_the_idle_plugin_imports_and_writes_nothing(project):
    project.write(
        "test_idle.py",
        """
        import sys

        def test_idle():
            ours = {name for name in sys.modules if name.startswith("shardctl.")}
            assert ours == {"shardctl.workers", "shardctl.workers.plugin"}
            assert not {"click", "numpy", "rich", "msgspec", "filelock", "jinja2"} & {*sys.modules}
        """,
    )
    project.pytest()
    assert not (project.root / ".shardctl").exists()


def test_it_runs_under_strict_settings_beside_a_package_called_workers(project):
    project.write("pytest.ini", "[pytest]\naddopts = --strict-markers\nfilterwarnings = error")
    project.write("workers/__init__.py", "MINE = True")
    project.write(
        "tests/test_a.py",
        "import pytest, workers\n@pytest.mark.shardctl(seconds=1)\n"
        "def test_a(): assert workers.MINE",
    )
    assert "Warning" not in project.shardctl("run", env=AUTOLOAD).text
    project.plugins.remove("shardctl.workers.plugin")
    project.shardctl("run", "-j2")
    assert len(project.ran()) == 2


def test_doctests_and_named_tests_are_sharded_too(project):
    project.write("library.py", '"""\n>>> 1\n1\n"""')
    project.write("test_guide.txt", ">>> 2\n2\n")
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    arguments = [
        "--doctest-modules",
        "library.py",
        "test_guide.txt",
        "test_a.py::test_a",
        "test_a.py::test_c",
    ]
    project.pytest(*arguments)
    plain = project.ran()
    for _ in ("without history", "with it"):
        project.run_shards(2, "--", *arguments)
        assert project.ran() == plain
        project.shardctl("merge")


def test_a_parametrized_session_fixture_is_set_up_once_for_each_value(project):
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(scope="session", params="xy", autouse=True)
        def backend(request): open("setups", "a").write(request.param)
        """,
    )
    for name in "abc":
        project.write(f"test_{name}.py", "def test_it(): pass")
    project.shardctl("run")
    assert (project.root / "setups").read_text() == "xy"


def test_last_failed_sees_the_whole_suite(project):
    project.write("test_a.py", "def test_a(): assert 0")
    project.write("test_b.py", "def test_b(): pass")
    project.shardctl("run", code=1)
    project.ran()
    assert "--last-failed" in project.shardctl("run", "-j2", "--", "--lf", code=1).err
    assert project.ran() == ["test_a.py::test_a"]


def test_a_malformed_marker_fails_its_test_with_the_reason(project):
    project.write(
        "test_a.py", "import pytest\n@pytest.mark.shardctl(gpu_memory='lots')\ndef test_a(): pass"
    )
    assert "gpu_memory='lots'" in project.shardctl("run", code=1).out


def test_a_failure_after_the_session_reaches_the_log(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_sessionfinish(session):
            yield
            session.exitstatus = 7
        """,
    )
    project.pytest("--shardctl-shard=1/1", code=7)
    assert "exited with code 7 after its session" in project.shardctl("merge", code=1).out
