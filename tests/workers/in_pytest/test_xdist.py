import json

import pytest

from support import gpus

SIX = """
import pytest

@pytest.mark.parametrize("n", range(6))
def test_n(n): pass
"""


@pytest.fixture
def project(project):
    project.env["PYTEST_ADDOPTS"] = "-p xdist"
    gpus.install(project)
    gpus.track(project)
    return project


def pids(project):
    return {span.test: span.pid for span in gpus.spans(project)}


def test_long_tests_start_first_on_different_workers_and_are_recorded(project):
    project.write(
        "test_a.py",
        """
        import glob, time, pytest

        @pytest.mark.parametrize("n", range(6))
        def test_n(n):
            # A long test lasts until the other has begun, however late the other worker is.
            if n > 3:
                open(f"long-{n}", "w").close()
                limit = time.time() + 8
                while len(glob.glob("long-*")) < 2 and time.time() < limit:
                    time.sleep(0.01)
        """,
    )
    project.seed({f"test_a.py::test_n[{n}]": 9 if n > 3 else 0.1 for n in range(6)})
    project.pytest("-n", 2, "--shardctl")
    spans = gpus.spans(project)
    firsts = {span.pid: span.test for span in reversed(spans)}
    assert sorted(firsts.values()) == ["test_n[4]", "test_n[5]"]
    assert len(spans) == 6
    assert all(timing["seconds"][-1] < 9 for timing in gpus.recorded(project)["cpu"].values())


@pytest.mark.parametrize("dist", ["load", "loadgroup"])
def test_a_group_stays_on_one_worker_in_order(project, dist):
    grouped = SIX.replace("def test_n", '@pytest.mark.xdist_group("db")\ndef test_n')
    project.write("test_a.py", grouped + "def test_other(): pass")
    project.seed({f"test_a.py::test_n[{n}]": n + 1 for n in range(6)})
    project.pytest("-n", 2, "--dist", dist, "--shardctl")
    ran = {test: pid for test, pid in pids(project).items() if test != "test_other"}
    assert list(ran) == [f"test_n[{n}]" for n in range(6)]
    assert len(set(ran.values())) == 1
    assert gpus.recorded(project)["cpu"]["test_n[0]"]["group"] == "db"


@pytest.mark.parametrize("dist", ["loadfile", "loadscope"])
def test_a_crash_fails_once_and_the_rest_of_its_file_runs_together(project, dist):
    project.write("test_a.py", "import os\ndef test_crash(): os._exit(0)\n" + SIX)
    done = project.pytest("-n", 2, "--dist", dist, "--shardctl", code=1)
    assert "1 failed, 6 passed" in done.out
    assert len(set(pids(project).values())) == 1
    assert gpus.recorded(project)["cpu"]["test_crash"]["outcomes"] == "f"


def test_more_crashes_than_the_default_restart_limit_cost_one_test_each(project):
    project.write("test_a.py", "import os" + SIX.replace("pass", "n == 5 or os._exit(1)"))
    assert "5 failed, 1 passed" in project.pytest("-n", 1, "--shardctl", code=1).out


def test_rerunfailures_can_repeat_a_crashed_test(project):
    project.plugins.append("pytest_rerunfailures")
    project.write(
        "test_a.py", "import os\ndef test_a(): os.path.exists('x') or os._exit(os.mkdir('x') or 1)"
    )
    assert "1 passed, 1 rerun" in project.pytest("-n", 1, "--reruns", 1, "--shardctl").out


def test_workers_that_keep_dying_before_any_test_fail_the_run(project):
    project.write("conftest.py", "import os\ndef pytest_collection_modifyitems(): os._exit(0)")
    done = project.pytest("-n", 1, "--max-worker-restart=1", "--shardctl", code=1)
    assert "outside any test" in done.out


def test_naming_a_test_of_a_file_that_kills_its_importer_ends_the_restarts(project):
    project.write("test_a.py", "import os\nos._exit(3)\ndef test_a(): pass")
    done = project.pytest("-n", 1, "--shardctl", "test_a.py::test_a", code=1)
    assert "1 error" in done.out


def test_tests_left_by_the_restart_limit_are_named(project):
    project.write("test_a.py", "import os\ndef test_crash(): os._exit(0)\n" + SIX)
    done = project.pytest("-n", 1, "--max-worker-restart=0", "--shardctl", code=1)
    assert "6 tests did not run" in done.out


def test_a_test_that_ends_the_session_with_zero_is_not_green(project):
    project.write(
        "test_a.py", "import pytest\ndef test_x(): pytest.exit('x', returncode=0)\n" + SIX
    )
    assert "7 tests did not run" in project.pytest("-n", 1, "--shardctl", code=3).out


def test_cases_whose_ids_differ_between_workers_each_run_once(project):
    volatile = SIX.replace("range(6)", "[f'p{os.getpid()}-{n}' for n in range(6)]")
    project.write("test_a.py", "import os" + volatile + "def test_other(): pass")
    project.pytest("-n", 2, "--shardctl")
    assert len(project.ran()) == 7


@pytest.mark.parametrize("source", ["import nowhere", "import os; os._exit(0)"])
def test_a_file_that_cannot_be_imported_fails_the_run_and_not_the_others(project, source):
    project.write("test_a.py", SIX)
    project.write("test_b.py", source)
    assert "6 passed, 1 error" in project.pytest("-n", 2, "--shardctl", code=1).out


@pytest.mark.parametrize("ours", [["--shardctl"], []])
def test_shards_run_each_test_once_and_leave_their_timings_for_merge(project, ours):
    project.write("test_a.py", SIX)
    project.write("test_b.py", SIX)
    tests = [f"test_{name}.py::test_n[{n}]" for name in "ab" for n in range(6)]
    if ours:
        project.seed(dict.fromkeys(tests, 5))
    project.pytest("-n", 2, "--shardctl-shard", "1/2", *ours)
    first = project.ran()
    project.pytest("-n", 2, "--shardctl-shard", "2/2", *ours)
    assert sorted(first + project.ran()) == tests
    assert len(first) == 6
    assert not project.store.exists() or "profiles" not in json.loads(project.store.read_text())
    project.shardctl("merge")
    assert sorted(json.loads(project.store.read_text())["profiles"]["cpu"]["tests"]) == tests


def test_an_empty_shard_is_green(project):
    project.write("test_a.py", "def test_a(): pass")
    project.seed({"test_a.py::test_a": 1})
    project.pytest("-n", 1, "--shardctl", "--shardctl-shard", "2/2")
    assert project.ran() == []


def test_workers_get_a_thread_limit_and_an_inherited_gpu_before_conftest(project):
    gpus.install(project, *map(gpus.card, range(4)))
    project.write(
        "conftest.py",
        """
        import os
        if "PYTEST_XDIST_WORKER" in os.environ:
            assert int(os.environ["OMP_NUM_THREADS"]) <= max(os.cpu_count() // 2, 1)
            assert os.environ["MKL_NUM_THREADS"] == "77"
        """,
    )
    project.write("test_a.py", SIX)
    env = {"CUDA_VISIBLE_DEVICES": "2,3", "MKL_NUM_THREADS": "77"}
    project.pytest("-n", 2, "--shardctl", env=env)
    assert {span.visible for span in gpus.spans(project)} == {"2", "3"}
    assert list(gpus.recorded(project)) == ["cuda:Fake A"]


def test_a_dead_context_fails_one_test_and_the_replacement_keeps_the_gpu(project):
    gpus.install(project, gpus.card(0), gpus.card(1))
    project.write(
        "test_a.py",
        """
        import pytest
        from torch import cuda

        def test_fault(): cuda.launch(fault=True)
        def test_next(): cuda.launch()

        @pytest.mark.shardctl(gpus=2)
        def test_two(): pass
        """,
    )
    done = project.pytest("-n", 1, "--shardctl", code=1)
    assert "1 failed, 2 passed" in done.out
    visible = {span.test: span.visible for span in gpus.spans(project)}
    assert (visible["test_next"], visible["test_two"]) == ("GPU-0000", "GPU-0000,GPU-1000")
