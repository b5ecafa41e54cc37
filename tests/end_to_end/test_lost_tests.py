"""Ways in which sharding loses a test or shows a false green, each with real pytest processes."""

import json
import subprocess

import pytest

from shardctl.durations.store.store_file import load_store


def suite(project, files=4, tests=2):
    """Write passing tests with a history, and return their ids."""
    ids = []
    for file in (f"test_{n}.py" for n in range(files)):
        project.write(file, "".join(f"def test_{n}(): pass\n" for n in range(tests)))
        ids += [f"{file}::test_{n}" for n in range(tests)]
    project.seed(dict.fromkeys(ids, 1))
    return ids


def test_a_set_of_parameters_runs_once_whatever_the_hash_seeds(project):
    project.write(
        "test_set.py",
        """
        import pytest

        @pytest.mark.parametrize("pair", {(name, 1) for name in "abcdefgh"})
        def test_pair(pair):
            with open("cases", "a") as stream:
                stream.write(pair[0])
        """,
    )
    project.seed({f"test_set.py::test_pair[pair{n}]": 60 for n in range(8)})
    for index in (1, 2):
        project.pytest(f"--shardctl-shard={index}/2", env={"PYTHONHASHSEED": str(index)})
    assert sorted((project.root / "cases").read_text()) == list("abcdefgh")
    project.shardctl("merge")


def test_the_same_ids_for_other_cases_are_noticed_and_never_cut_again(project):
    project.write(
        "test_listed.py",
        """
        import pytest

        @pytest.mark.parametrize("pair", list({(name, 1) for name in "abcdefgh"}))
        def test_pair(pair): pass
        """,
    )
    project.seed({f"test_listed.py::test_pair[pair{n}]": 60 for n in range(8)})
    for code in (3, 0):
        for index in (1, 2):
            project.pytest(f"--shardctl-shard={index}/2", env={"PYTHONHASHSEED": str(index)})
        project.shardctl("merge", code=code)
        assert "test_listed.py::test_pair" in load_store(project.store).whole


@pytest.mark.parametrize(("env", "seeds"), [({}, {"1"}), ({"PYTHONHASHSEED": "7"}, {"7"})])
def test_shards_get_one_hash_seed_unless_the_user_chose(project, env, seeds):
    body = "(): open('seeds', 'a').write(os.environ['PYTHONHASHSEED'])\n"
    project.write("test_seed.py", f"import os\ndef test_a{body}def test_b{body}")
    project.run_shards(2, env=env)
    assert set((project.root / "seeds").read_text()) == seeds


def test_ids_that_are_new_each_time_run_once_and_do_not_pile_up(project):
    project.write(
        "test_ids.py",
        """
        import time, uuid, pytest

        @pytest.mark.parametrize("token", ["fixed", str(uuid.uuid4()), str(time.time()), __file__])
        def test_token(token): time.sleep(0.1)
        """,
    )
    for _ in range(4):
        project.run_shards(2)
        project.shardctl("merge")
        assert len(project.ran()) == 4
        assert len(load_store(project.store).profiles["cpu"].tests) == 4


def test_random_order_and_argument_order_do_not_matter(project):
    ids = suite(project, tests=3)
    project.store.unlink()
    project.plugins.append("pytest_randomly")
    files = [f"test_{n}.py" for n in range(4)]
    for _ in ("without history", "with it"):
        project.pytest("--shardctl-shard=1/2", "--randomly-seed=1", *files)
        project.pytest("--shardctl-shard=2/2", "--randomly-seed=2", *reversed(files))
        assert project.ran() == ids
        project.shardctl("merge")


def test_an_old_plan_runs_new_tests_once_and_misses_no_removed_one(project):
    suite(project)
    project.shardctl("plan", "--shards=3", "--out=plan.json")
    (project.root / "test_0.py").unlink()
    (project.root / "test_1.py").rename(project.root / "test_renamed.py")
    project.write("test_2.py", "def test_0(): pass\nclass TestNew:\n    def test_new(self): pass")
    project.write("new/test_added.py", "def test_added(): pass")
    project.pytest()
    plain = project.ran()
    project.run_shards(3, "--plan=plan.json")
    assert project.ran() == plain
    project.shardctl("merge")


@pytest.mark.parametrize("naming", [["--run-id=nightly"], []], ids=["named", "derived"])
def test_a_shard_that_is_rerun_on_another_plan_is_not_green(project, naming):
    ids = suite(project, tests=1)
    project.write("test_0.py", "def test_0(): assert 0")
    codes = [done.code for done in project.run_shards(2, *naming, code=None)]
    project.seed({**dict.fromkeys(ids, 1), ids[3]: 100})
    project.shardctl("run", f"--shard={codes.index(1) + 1}/2", *naming)
    merged = project.shardctl("merge", *naming, code=None)
    assert merged.code in (1, 3)
    assert "plans differ" in merged.out


def test_a_missing_shard_is_named_with_its_files(project):
    suite(project)
    project.shardctl("run", "--shard=1/2")
    ran = project.ran()
    merged = project.shardctl("merge", "--junit=report.xml", code=3)
    assert "shard 2/2 is missing" in merged.out
    absent = {f"test_{n}.py" for n in range(4)} - {test.partition("::")[0] for test in ran}
    assert len(absent) == 2
    assert all(f"NOT RUN {file}" in merged.out for file in absent)
    assert 'errors="5"' in (project.root / "report.xml").read_text()
    tests = load_store(project.store).profiles["cpu"].tests
    assert sorted(test for test, timing in tests.items() if len(timing.seconds) == 2) == ran


def test_a_log_cut_off_in_mid_line_keeps_its_samples_and_names_the_rest(project):
    suite(project)
    project.run_shards(2)
    (log,) = (path for path in project.logs() if path.name.startswith("shard-2-worker"))
    text = log.read_text()
    cut = text.rindex('{"event":"result"')
    lost = json.loads(text[cut:].splitlines()[0])["test"]
    log.write_text(text[: cut + 30])
    merged = project.shardctl("merge", code=3)
    assert "shard 2/2" in merged.out
    assert "cut off" in merged.out
    assert f"NOT RUN {lost}" in merged.out
    assert "7 new samples" in merged.err


def test_no_log_at_all_is_an_incomplete_run(project):
    assert "no log" in project.shardctl("merge", code=3).err


@pytest.mark.parametrize("leave", ["os._exit(0)", "pytest.exit('enough', returncode=0)"])
def test_leaving_with_code_zero_is_not_green_in_plain_pytest_either(project, leave):
    project.write("test_a.py", f"import os, pytest\ndef test_leaves(): {leave}\ndef test_b(): pass")
    assert project.pytest("--shardctl-shard=1/1", code=None).code != 0
    merged = project.shardctl("merge", code=None)
    assert merged.code != 0
    assert "NOT RUN test_a.py::test_b" in merged.out


def test_an_import_error_is_shown_once_though_every_shard_met_it(project):
    project.plugins.append("pytest_rerunfailures")
    project.write("test_broken.py", "import not_installed")
    project.write(
        "test_flaky.py", "tries = []\ndef test_flaky(): tries.append(1); assert tries[1:]"
    )
    project.run_shards(2, "--", "--reruns=1", code=1)
    merged = project.shardctl("merge", code=1)
    assert merged.out.count("ModuleNotFoundError") == 1
    assert "FLAKY test_flaky.py::test_flaky" in merged.out


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 8 stops at a failed subtest")
def test_a_failed_subtest_counts_for_failure_but_not_for_time(project):
    project.write(
        "test_sub.py",
        """
        import time, unittest

        class TestSub(unittest.TestCase):
            def test_parent(self):
                start = time.perf_counter()
                for n in range(2):
                    with self.subTest(n=n):
                        time.sleep(0.5)
                        assert n
                open("took", "w").write(str(time.perf_counter() - start))
        """,
    )
    project.shardctl("run", code=1)
    (seconds,) = project.shardctl("export", "--format=flat").json.values()
    took = float((project.root / "took").read_text())
    assert took <= seconds < 2 * took


def test_a_shard_that_passes_when_rerun_makes_the_run_green_and_the_test_flaky(project):
    suite(project)
    project.write("test_0.py", "import os\ndef test_0(): assert os.path.exists('fixed')")
    codes = [done.code for done in project.run_shards(2, code=None)]
    project.write("fixed", "")
    project.shardctl("run", f"--shard={codes.index(1) + 1}/2")
    assert "FLAKY test_0.py::test_0" in project.shardctl("merge").out


def test_shards_on_different_test_sources_disagree(project):
    suite(project)
    project.shardctl("run", "--shard=1/2", "--run-id=7")
    project.write("test_0.py", "def test_0(): pass\ndef test_1(): assert True")
    project.shardctl("run", "--shard=2/2", "--run-id=7")
    assert "checkouts differ" in project.shardctl("merge", code=3).out


def test_untracked_output_does_not_split_a_run_but_an_edit_does(project):
    suite(project)
    project.write("library.py", "")
    project.commit()
    project.shardctl("run", "--shard=1/2")
    project.write("output.txt", "of another step")
    project.shardctl("run", "--shard=2/2")
    project.shardctl("merge", "--no-update")
    project.write("library.py", "edited = True")
    project.shardctl("run", "--shard=2/2")
    assert "checkouts differ" in project.shardctl("merge", code=3).out
    status = subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=project.root)
    assert b".shardctl/runs" not in status


def test_a_file_that_only_another_shard_would_collect_is_missed(project):
    suite(project)
    project.write("conftest.py", "import os\ncollect_ignore = os.environ['IGNORE'].split()")
    plan = project.shardctl(
        "plan", "--shards=2", "--out=p.json", "--format=json", env={"IGNORE": ""}
    )
    file = plan.json["shards"][0]["tests"][0].partition("::")[0]
    project.shardctl("run", "--shard=1/2", "--plan=p.json", "--run-id=1", env={"IGNORE": file})
    project.shardctl("run", "--shard=2/2", "--plan=p.json", "--run-id=1", env={"IGNORE": ""})
    assert "checkouts differ" in project.shardctl("merge", code=3).out


def test_a_plugin_that_fails_the_session_fails_the_merge(project):
    suite(project)
    project.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    project.run_shards(2, code=1)
    assert "no test failed" in project.shardctl("merge", code=1).out
