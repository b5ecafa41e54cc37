"""Options, hooks and plugins that real projects have, beside what plain pytest makes of them."""

import pytest

TWO = "def test_1(): pass\ndef test_2(): pass\n"
HALF_COVERED = ["--cov=library", "--cov-fail-under=100"]


@pytest.fixture
def half_covered(project):
    project.plugins.append("pytest_cov.plugin")
    project.write("library.py", "def unused():\n    return 1\n")
    return project


def test_a_flaky_test_does_not_excuse_too_little_coverage(half_covered):
    project, arguments = half_covered, ["--reruns=1", *HALF_COVERED]
    project.plugins.append("pytest_rerunfailures")
    project.write("test_a.py", "import library\nn = []\ndef test_a(): n.append(1); assert n[1:]")
    assert "no test failed" in project.shardctl("run", "--", *arguments, code=1).out
    project.pytest("--shardctl-shard=1/1", "--shardctl-run-id=7", *arguments, code=1)
    assert "no test failed" in project.shardctl("merge", "--run-id=7", code=1).out


def test_a_quarantined_test_does_not_excuse_too_little_coverage(half_covered):
    half_covered.write("test_a.py", "import library\ndef test_a(): assert 0")
    half_covered.write("known.txt", "test_a.py::test_a\n")
    done = half_covered.shardctl("run", "--quarantine=known.txt", "--", *HALF_COVERED, code=1)
    assert "Coverage failure" in done.out


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_resuming_adds_to_the_coverage_so_far(half_covered, jobs):
    project = half_covered
    project.write("test_a.py", "import library\ndef test_a(): library.unused()")
    project.write("test_b.py", "import os\ndef test_b(): assert os.path.exists('fixed')")
    project.shardctl("run", jobs, "--", *HALF_COVERED, code=1)
    project.write("fixed", "")
    project.shardctl("run", jobs, "--resume")


def test_resuming_does_not_clear_a_failure_outside_tests_by_running_nothing(project):
    project.write("test_a.py", TWO)
    project.write(
        "conftest.py",
        "def pytest_sessionfinish(session): session.exitstatus = len(session.items[:1])",
    )
    project.shardctl("run", code=1)
    project.shardctl("run", "--resume", code=1)


@pytest.mark.parametrize("history", [{"test_a.py::test_1": 1}, {}], ids=["planned", "unplanned"])
def test_a_collection_that_breaks_off_with_code_zero_is_not_green(project, history):
    project.write("test_a.py", TWO)
    project.seed(history)
    project.write(
        "conftest.py",
        """
        import pytest

        def pytest_collectstart(collector):
            if isinstance(collector, pytest.Module):
                pytest.exit("not today", returncode=0)
        """,
    )
    codes = [project.pytest(f"--shardctl-shard={n}/2", code=None).code for n in (1, 2)]
    assert 3 in codes
    project.shardctl("merge", code=3)


def test_tests_that_one_file_collects_from_others_run_with_that_file(project):
    project.write(
        "conftest.py",
        """
        import pytest

        class Listing(pytest.File):
            def collect(self):
                for name in self.path.read_text().split():
                    yield pytest.Module.from_parent(self, path=self.path.with_name(name))

        def pytest_collect_file(parent, file_path):
            if file_path.name == "all.list":
                return Listing.from_parent(parent, path=file_path)
        """,
    )
    names = [project.write(f"check_{n}.py", TWO).name for n in range(6)]
    project.write("all.list", " ".join(names))
    project.write("test_a.py", TWO)
    project.seed({"test_a.py::test_1": 1})
    project.run_shards(2)
    assert len(project.ran()) == 14
    project.shardctl("merge")


def test_a_plugins_own_loop_runs_the_tests_of_one_worker(project):
    project.write("test_a.py", "def test_1(): pass\ndef test_2(): assert 0")
    project.write(
        "conftest.py",
        """
        from _pytest.runner import runtestprotocol

        def pytest_runtestloop(session):
            for item in reversed(session.items):
                runtestprotocol(item)
            return True
        """,
    )
    (verdict,) = project.shardctl("run", "--format=json", code=1).json["suites"]
    assert list(verdict["results"].values()) == ["failed", "passed"]


def test_a_loop_that_repeats_a_test_does_not_forgive_it(project):
    project.write("test_a.py", "tries = []\ndef test_a(): tries.append(1); assert tries[1:]")
    project.write(
        "conftest.py",
        """
        def pytest_runtestloop(session):
            for item in session.items * 2:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            return True
        """,
    )
    assert "FAILED: 1 failed" in project.shardctl("run", code=1).out


def test_time_at_a_debuggers_prompt_is_no_timeout(project):
    project.write("test_a.py", "def test_a(): assert 0")
    typed = "!import time; time.sleep(2)\n!open('alive', 'w').close()\ncontinue\n"
    done = project.shardctl("run", "--timeout=1s", "--", "--pdb", stdin=typed, code=1)
    assert "FAILED: 1 failed" in done.out
    assert (project.root / "alive").exists()


def test_a_test_stays_with_those_that_it_depends_on(project):
    project.write("pytest.ini", "[pytest]\nmarkers = dependency")
    for name in "ab":
        project.write(f"test_{name}.py", "import pytest\n@pytest.mark.dependency\ndef test(): pass")
    project.seed({"test_a.py::test": 60, "test_b.py::test": 60})
    project.run_shards(2)
    (first, _), (second, _) = project.witnessed()
    assert first == second


def test_dist_loadfile_in_the_projects_options_keeps_files_whole_in_a_pool(project):
    project.plugins.append("xdist.plugin")
    project.write("pytest.ini", "[pytest]\naddopts = -n2 --dist=loadfile")
    project.write("test_a.py", "import time\ndef test_1(): time.sleep(1)\ndef test_2(): pass")
    project.seed({"test_a.py::test_1": 60, "test_a.py::test_2": 60})
    project.shardctl("run")
    (first, _), (second, _) = project.witnessed()
    assert first == second


def test_xdist_is_left_out_also_when_tx_asks_for_it(project):
    project.plugins.append("xdist.plugin")
    project.write("test_a.py", TWO)
    project.shardctl("run", "--", "-d", "--tx=2*popen")
    assert len(project.ran()) == 2


@pytest.mark.parametrize("flag", ["--collect-only", "--fixtures", "--setup-plan"])
def test_an_option_that_runs_no_test_is_no_run(project, flag):
    project.write("test_a.py", TWO)
    project.pytest("--shardctl", flag)
    assert f"error: pytest's {flag} runs no test" in project.shardctl("run", "--", flag, code=2).err
    assert project.logs() == []


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_a_usage_error_of_a_plugin_is_one_message_with_its_own_hint(project, jobs):
    project.write(
        "conftest.py",
        "import pytest\ndef pytest_configure(): raise pytest.UsageError('no db\\nhint: add one')",
    )
    assert project.shardctl("run", jobs, code=2).text == "error: no db\nhint: add one\n"


def test_quitting_the_debugger_ends_the_run(project):
    project.write("test_a.py", f"def test_0(): assert 0\n{TWO}")
    done = project.shardctl("run", "--format=json", "--", "--pdb", stdin="q\n", code=1)
    assert done.json["suites"][0]["results"] == {"test_a.py::test_0": "failed"}
    assert "hint: use -j 1" in project.shardctl("run", "-j2", "--", "--pdb", code=2).err


def test_a_late_teardown_error_does_not_hide_the_tests_own_failure(project):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.fixture(scope="module")
        def server():
            yield
            raise RuntimeError("still running")

        def test_a(server): raise ValueError("wrong answer")
        """,
    )
    out = project.shardctl("run", "-j2", code=1).out
    assert "FAILED test_a.py::test_a - ValueError: wrong answer" in out
    assert "RuntimeError: still running" in out


def test_last_failed_knows_what_failed_in_a_pool(project):
    for name in "ab":
        project.write(f"test_{name}.py", f"def test_0(): assert 0\n{TWO}")
    project.shardctl("run", "-j2", code=1)
    project.write("test_a.py", f"def test_0(): pass\n{TWO}")
    project.shardctl("run", "-j2", code=1)
    project.ran()
    project.pytest("--lf", code=1)
    assert project.ran() == ["test_b.py::test_0"]


def test_exitfirst_does_not_wait_for_a_test_that_ignores_the_interrupt(project):
    project.write(
        "test_a.py",
        """
        import os, signal, time

        def test_deaf():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            open("deaf", "w").close()
            time.sleep(60)
            open("woke", "w").close()

        def test_fails():
            while not os.path.exists("deaf"):
                time.sleep(0.01)
            assert 0
        """,
    )
    project.seed({"test_a.py::test_deaf": 60, "test_a.py::test_fails": 60})
    assert "NOT RUN test_a.py::test_deaf" in project.shardctl("run", "-j2", "-x", code=1).out
    assert not (project.root / "woke").exists()


def test_logs_can_be_kept_outside_a_checkout_that_cannot_hold_them(project):
    project.write("test_a.py", TWO)
    project.write(".shardctl", "")
    logs = project.aside / "logs"
    assert "--logs" in project.shardctl("run", code=2).err
    project.shardctl("run", "--shard=1/2", "--logs", logs)
    project.pytest("--shardctl-shard=2/2", env={"SHARDCTL_LOGS": str(logs)})
    merged = project.shardctl("merge", "--no-update", env={"SHARDCTL_LOGS": str(logs)})
    assert "2 passed" in merged.out


def test_a_final_check_that_is_meant_for_xdists_controller_runs_in_a_pool(project):
    project.write("test_a.py", TWO)
    project.write(
        "conftest.py",
        """
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"):
                session.exitstatus = 1
        """,
    )
    assert "no test failed" in project.shardctl("run", "-j2", code=1).out


def test_a_crash_does_not_swallow_the_failures_before_it(project):
    project.write("test_a.py", "import os\ndef test_1(): {}['gone']\ndef test_2(): os._exit(1)")
    assert "FAILED test_a.py::test_1 - KeyError: 'gone'" in project.shardctl("run", code=1).out


def test_a_reader_that_goes_away_ends_the_run_quietly(project):
    project.write("test_a.py", TWO)
    with project.start("shardctl", "run") as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode != 0
