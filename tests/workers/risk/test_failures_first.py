"""`run --failures-first`, as a user meets it."""

import json
import shutil
import subprocess
import sysconfig

import pytest

from shardctl.workers.system import usable_cores

X, Y = "test_z.py::test_x", "test_z.py::test_y"
USUAL_ORDER = [*(f"test_{name}.py::test_{n}" for name in "abc" for n in range(4)), X, Y]


def head(project):
    return subprocess.check_output(
        ["git", "rev-parse", "HEAD"], cwd=project.root, text=True
    ).strip()


def test_every_executor_learns_and_then_starts_with_the_test_that_reaches_an_edit(suite, execute):
    suite.learn(lambda: execute("--failures-first"))
    suite.edit("lib.py", "+ 2", "+ 20")
    suite.witnessed()
    verdict = execute("--failures-first", code=1)
    started = suite.witnessed()
    assert sorted(test for _, test in started) == USUAL_ORDER
    (process,) = (pid for pid, test in started if test == Y)
    assert next(test for pid, test in started if pid == process) == Y
    assert f"FAILED {Y} - assert 20 == 2\n    " in verdict["said"]


def test_without_a_history_the_order_is_the_usual_one(suite):
    assert suite.run_order() == USUAL_ORDER
    assert "no history yet" in suite.last_stderr


def test_x_stops_at_the_test_whose_fixture_reaches_a_nested_function(suite):
    suite.learn()
    suite.edit("lib.py", "+ 3", "+ 30")
    assert suite.run_order("--", "-x", code=1) == [X]


def test_what_is_learned_is_no_part_of_the_checkout(suite):
    suite.run_order()
    status = subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=suite.root)
    assert status.decode().split() == ["??", ".shardctl/durations.json"]
    assert "lib.py" not in suite.store.read_text()


def test_failed_new_and_edited_tests_come_first(suite):
    suite.write("test_y.py", "import os\ndef test_up(): assert 'DOWN' not in os.environ")
    suite.commit()
    suite.learn(lambda: suite.run_order(env={"DOWN": "1"}, code=1))
    suite.edit("test_c.py", "first(2) == 3", "first(20) == 21")
    suite.write("test_zz.py", "def test_new(): pass")
    first = {"test_y.py::test_up", "test_c.py::test_2", "test_zz.py::test_new"}
    assert set(suite.run_order()[:3]) == first


def test_changes_count_from_the_base_or_else_from_the_last_run(suite):
    suite.learn()
    base = head(suite)
    suite.edit("lib.py", "number + 2", "2 + number")
    suite.commit()
    assert suite.run_order()[0] == Y
    assert suite.run_order() == USUAL_ORDER
    assert suite.run_order("--base", "HEAD~1")[0] == Y
    event = suite.aside / "event.json"
    event.write_text(json.dumps({"pull_request": {"base": {"sha": base}}}))
    assert suite.run_order(env={"GITHUB_EVENT_PATH": str(event)})[0] == Y
    assert suite.run_order(env={"CI_MERGE_REQUEST_DIFF_BASE_SHA": "f" * 40}) == USUAL_ORDER
    assert "this clone lacks the base" in suite.last_stderr


def test_a_bad_base_is_refused_before_any_test(suite):
    assert suite.run_order("--base=--output=oops", code=2) == []
    assert "is no commit of this repository" in suite.last_stderr
    assert "needs --failures-first" in suite.shardctl("run", "--base", "HEAD", code=2).err


def test_without_git_or_with_a_damaged_map_it_is_an_ordinary_run(suite):
    suite.run_order()
    suite.write(".shardctl/reach.json", '{"tests": 7')
    assert suite.run_order() == USUAL_ORDER
    shutil.rmtree(suite.root / ".git")
    suite.edit("lib.py", "+ 2", "+ 20")
    assert suite.run_order(code=1) == USUAL_ORDER
    assert "git has no commit" in suite.last_stderr


def test_an_installed_copy_of_the_project_is_traced_under_its_source_path(suite):
    installed = suite.aside / "site-packages"
    (suite.root / "src/lib").mkdir(parents=True)
    (suite.root / "lib.py").rename(suite.root / "src/lib/__init__.py")
    shutil.copytree(suite.root / "src", installed)
    suite.env["PYTHONPATH"] += f":{installed}"
    suite.commit()
    suite.learn()
    suite.edit("src/lib/__init__.py", "number + 2", "2 + number")
    assert suite.run_order()[0] == Y
    assert sysconfig.get_path("stdlib") not in (suite.root / ".shardctl/reach.json").read_text()


def test_a_failure_is_shown_while_later_tests_still_run(suite):
    suite.write(
        "test_0.py",
        """
        import os, time
        def test_fails(): assert 1 == 2
        def test_waits():
            while not os.path.exists(os.environ["SEEN"]):
                time.sleep(0.01)
        """,
    )
    for workers in (1, 2):
        seen = suite.aside / f"seen-{workers}"
        options = "--failures-first", "--keep=file", "--timeout=60", "-j", workers
        process = suite.start("shardctl", "run", *options, env={"SEEN": str(seen)})
        assert any(line.startswith("FAILED test_0.py::test_fails") for line in process.stderr)
        seen.touch()
        assert "FAILED: 1 failed, 15 passed in" in process.communicate()[0]


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        # As pytest-django does: only the tests with the same key may change places.
        (
            "items.sort(key=lambda item: item.path.name >= 'test_c')",
            [*USUAL_ORDER[:8], Y, *USUAL_ORDER[8:-1]],
        ),
        ("items[:] = sorted(items, key=lambda item: item.nodeid)", USUAL_ORDER),
        ("list.reverse(items)", USUAL_ORDER[::-1]),
    ],
)
def test_the_order_of_a_hook_is_kept(suite, hook, expected):
    suite.write("conftest.py", f"def pytest_collection_modifyitems(items): {hook}")
    suite.commit()
    suite.learn()
    suite.edit("lib.py", "number + 2", "2 + number")
    found = suite.run_order()
    assert found[:9] == expected[:9]
    assert ("has ordered the tests" in suite.last_stderr) == ("items.sort" not in hook)


def test_groups_and_pytest_orders_markers_are_kept(suite):
    suite.plugins.append("pytest_order.plugin")
    suite.edit("test_z.py", "import lib, pytest", "import lib, pytest\npytestmark = G")
    suite.edit("test_z.py", "= G", "= pytest.mark.shardctl(group='g')")
    suite.edit("test_b.py", "def test_3", "import pytest\n@pytest.mark.order(0)\ndef test_3")
    suite.commit()
    suite.learn()
    suite.edit("lib.py", "number + 2", "2 + number")
    assert suite.run_order()[:3] == ["test_b.py::test_3", X, Y]


def test_tracing_leaves_the_tests_own_tools_working(suite):
    suite.plugins += ["pytest_benchmark.plugin", "pytest_cov.plugin"]
    suite.write(
        "helper.py",
        """
        from sys import getprofile as current_hook, setprofile
        def pause_profiling():
            hook = current_hook()
            setprofile(None)
            setprofile(hook)
        """,
    )
    suite.write(
        "test_0.py",
        """
        import cProfile, multiprocessing, pstats, time, helper, lib

        def test_saves_and_restores_the_hook():
            helper.pause_profiling()
            lib.first(0)

        def test_profiles():
            with cProfile.Profile() as profile:
                end = time.process_time() + 0.05
                while time.process_time() < end:
                    pass
                lib.first(0)
            assert any(name == "first" for _, _, name in pstats.Stats(profile).stats)

        def test_forks():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply(helper.current_hook) is None

        def test_benchmarks(benchmark):
            benchmark.pedantic(lib.first, (0,))
        """,
    )
    suite.learn(lambda: suite.run_order("--", "--cov=lib", "--cov-fail-under=100"))
    assert "test_0.py::test_forks" in (suite.root / ".shardctl/reach.json").read_text()


def test_a_test_that_could_notice_the_tracer_is_not_traced(suite):
    suite.write(
        "test_0.py",
        """
        import signal, sys, time
        def test_has_no_hook(): assert sys.getprofile() is None
        def test_resets_signals():
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
            end = time.process_time() + 0.05
            while time.process_time() < end:
                pass
        """,
    )
    assert suite.run_order()[2:] == USUAL_ORDER


def test_what_a_shared_fixture_reaches_counts_for_each_of_its_tests(suite):
    fixture = "@pytest.fixture(scope='session')\ndef two(): return lib.second(0)"
    suite.write("conftest.py", f"import lib, pytest\n{fixture}")
    suite.edit("test_a.py", "test_0()", "test_0(two)")
    suite.edit("test_c.py", "test_3()", "test_3(two)")
    suite.commit()
    suite.learn()
    suite.edit("lib.py", "number + 2", "2 + number")
    assert set(suite.run_order()[:3]) == {"test_a.py::test_0", "test_c.py::test_3", Y}


def test_stepwise_keeps_pytests_order_since_it_will_skip_what_comes_before(suite):
    suite.learn()
    suite.edit("lib.py", "+ 2", "+ 20")
    assert suite.run_order("--", "--sw", code=1) == USUAL_ORDER


@pytest.mark.parametrize("workers", [1, 2])
def test_with_x_a_risky_test_is_tried_again_at_once(suite, workers):
    options = "-j", workers, "--retries=2", "-x"
    suite.write(
        "conftest.py",
        """
        import os, time
        def pytest_runtest_call(item):
            marker = os.environ["WITNESS"] + "-failed"
            if item.name == "test_y" and "FLAKY" in os.environ and not os.path.exists(marker):
                open(marker, "w").close()
                assert False
            if item.name != "test_y" and "BLOCKS" in os.environ:
                time.sleep(100)
        """,
    )
    suite.commit()
    suite.learn()
    suite.edit("lib.py", "number + 2", "2 + number")
    assert sorted(suite.run_order(*options, env={"FLAKY": "1"})) == [*USUAL_ORDER, Y]
    suite.edit("lib.py", "2 + number", "20 + number")
    started = suite.run_order(*options, env={"BLOCKS": "1"}, code=1)
    assert started.count(Y) == 3
    assert len(started) <= 2 + workers


def test_learning_can_be_switched_off(suite):
    suite.run_order("--", "-o", "shardctl_learn=false")
    assert not (suite.root / ".shardctl/reach.json").exists()


def test_a_file_that_kills_every_worker_on_import_is_shown_once(suite):
    # Each worker waits until the other has begun the import too.
    suite.write(
        "test_0.py",
        """
        import glob, os, time
        open(f"{os.environ['WITNESS']}-importing-{os.getpid()}", "w").close()
        while len(glob.glob(f"{os.environ['WITNESS']}-importing-*")) < min(2, CORES):
            time.sleep(0.01)
        os._exit(0)
        """.replace("CORES", str(usable_cores())),
    )
    done = suite.shardctl("run", "--failures-first", "-j2", code=1)
    assert done.err.count("ERROR test_0.py") == 1
    assert "14 passed, 1 error in" in done.out
    assert "INCOMPLETE" not in done.out
