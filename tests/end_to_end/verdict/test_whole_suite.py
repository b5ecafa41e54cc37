"""A suite is what plain pytest collects, and a gate on the whole is judged on the whole."""

import json
import shutil

import pytest

ALL_ITEMS_HOOK = """
import pytest
def pytest_collection_modifyitems(items):
    if not any(item.name == "test_first" for item in items):
        for item in items: item.add_marker(pytest.mark.skip)
"""

BY_CASE = '\ndef test_z(n): assert n != "bad"'

# Each fails under plain pytest, and not where test_z.py is imported without test_a.py.
ENTANGLED = {
    "a further case": '@pytest.mark.parametrize("n", ["good", *SEEN])' + BY_CASE,
    "another case": '@pytest.mark.parametrize("n", SEEN or ["good"])' + BY_CASE,
    "another value": '@pytest.mark.parametrize("n", SEEN or ["good"], ids=["x"])' + BY_CASE,
    "another dataclass": "import dataclasses\n@dataclasses.dataclass\nclass Case: bad: bool\n"
    '@pytest.mark.parametrize("n", [Case(bool(SEEN))])\ndef test_z(n): assert not n.bad',
    "a strict xfail": "@pytest.mark.xfail(strict=bool(SEEN))\ndef test_z(): pass",
    "a further function": "if SEEN:\n    def test_z(): assert False",
    "a skip": '@pytest.mark.skipif(not SEEN, reason="")\ndef test_z(): assert False',
    "an xfail": '@pytest.mark.xfail(not SEEN, reason="")\ndef test_z(): assert False',
    "a unittest skip": "import unittest\n@unittest.skipUnless(SEEN, '')\n"
    "class TestZ(unittest.TestCase):\n    def test_z(self): assert False",
    "a skipped file": "if not SEEN: pytest.skip(allow_module_level=True)\ndef test_z(): 1 / 0",
    "a hook's skip": "def test_z(): assert False",
}


def write_entangled(project, kind):
    project.write("pytest.ini", "[pytest]\npythonpath = .")
    project.write("registry.py", "SEEN = []")
    project.write(
        "test_a.py", 'import registry\nregistry.SEEN.append("bad")\ndef test_first(): pass'
    )
    project.write("test_z.py", f"import pytest\nfrom registry import SEEN\n{ENTANGLED[kind]}")
    if kind == "a hook's skip":
        project.write("conftest.py", ALL_ITEMS_HOOK)
    project.seed({"test_a.py::test_first": 20, "test_z.py::test_z": 10})


@pytest.mark.parametrize("kind", ENTANGLED)
def test_a_difference_from_the_whole_suite_is_not_green(project, kind):
    write_entangled(project, kind)
    project.pytest(code=1)
    for shard in "1/2", "2/2":
        project.pytest(f"--shardctl-shard={shard}", "--shardctl-keep=file")
    assert "depend on which other files are imported" in project.shardctl("merge", code=3).out


@pytest.mark.parametrize("way", ["the store", "a plan alone", "another tool's timings"])
def test_the_next_plan_copes_by_itself(project, way):
    write_entangled(project, "a skip")
    timings = project.write("times.json", project.store.read_text())
    project.run_shards(2, "--keep=file")
    project.shardctl("merge", code=3)
    options = ["--keep=file"]
    if way == "a plan alone":
        project.shardctl("plan", "--shards=2", "--keep=file", "--out=plan.json")
        options = ["--plan=plan.json", "--store=none.json"]
    elif way == "another tool's timings":
        options.append(f"--durations={timings}")
    shards = project.run_shards(2, *options, "--run-id=next", code=None)
    assert all("since the tests of test_z.py depend on" in shard.err for shard in shards)
    (suite,) = project.shardctl("merge", "--format=json", code=1).json["suites"]
    assert (suite["counts"], suite["problems"]) == ({"passed": 1, "failed": 1}, [])


def test_parameters_that_differ_by_checkout_or_process_are_no_difference(project, tmp_path):
    cases = '[__file__, {"id": str(uuid.uuid4())}], ids=["path", "record"]'
    project.write("test_a.py", "def test_a(): pass")
    project.write(
        "test_z.py",
        f'import pytest, uuid\n@pytest.mark.parametrize("n", {cases})\ndef test_z(n): pass',
    )
    project.seed({"test_a.py::test_a": 20, "test_z.py::test_z[path]": 10})
    other = shutil.copytree(project.root, tmp_path / "other")
    for shard, folder in ("1/2", project.root), ("2/2", other):
        project.pytest(f"--shardctl-shard={shard}", "--shardctl-keep=file", cwd=folder)
    assert "PASSED: 3 passed" in project.shardctl("merge", project.root, other).out


def test_parameters_that_are_made_from_the_clock_are_no_difference(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write(
        "test_z.py",
        """
        import datetime, pytest

        now = datetime.datetime.now()

        @pytest.mark.parametrize("text", ["never", now.strftime("%H:%M:%S.%f %m/%d/%Y")])
        def test_in_id(text): pass

        @pytest.mark.parametrize("record", [{}, {"created": now.isoformat()}])
        def test_in_value(record): pass
        """,
    )
    project.seed({"test_a.py::test_a": 20, "test_z.py::test_in_id[never]": 10})
    _, second = project.run_shards(2, "--keep=file")
    assert "1 of 2 files" in second.err
    assert "PASSED: 5 passed" in project.shardctl("merge").out
    assert "entangled" not in project.store.read_text()


def test_an_error_that_only_the_whole_suite_shows_is_red(project):
    for folder in "one", "two":  # pytest refuses two modules of one name.
        project.write(f"{folder}/test_same.py", "def test_it(): pass")
    project.seed({"one/test_same.py::test_it": 20, "two/test_same.py::test_it": 10})
    project.run_shards(2, code=None)
    assert "import file mismatch" in project.shardctl("merge", code=1).out


def test_only_the_first_shard_imports_all_and_it_is_given_less_for_that(project):
    for number in range(4):
        project.write(
            f"test_{number}.py",
            """
            import os, time
            time.sleep(0.2)
            with open(os.environ["WITNESS"], "a") as stream: print(0, __name__, file=stream)
            def test_it(): time.sleep(0.1)
            """,
        )
    project.shardctl("run")
    plan = project.shardctl("plan", "--shards=2", "--format=json").json
    assert [len(shard["tests"]) for shard in plan["shards"]] == [1, 3]
    project.ran()
    project.shardctl("run", "--shard=2/2")
    assert len([name for name in project.ran() if "::" not in name]) == 3
    project.shardctl("run", "--shard=1/2")
    assert len([name for name in project.ran() if "::" not in name]) == 4
    project.shardctl("merge")


def test_a_shards_log_does_not_grow_with_the_other_shards_tests(project):
    def size_of_last_shard(count):
        cases = f'@pytest.mark.parametrize("n", range({count}))\ndef test_n(n): pass'
        project.write("test_a.py", f"import pytest\n{cases}")
        project.seed({f"test_a.py::test_n[{n}]": 10 for n in range(count)})
        shards = count // 10
        project.pytest(f"--shardctl-shard={shards}/{shards}", f"--shardctl-run-id={count}")
        assert len(project.ran()) == 10
        return sum(log.stat().st_size for log in project.logs() if log.parent.name == str(count))

    assert size_of_last_shard(1000) < 1.2 * size_of_last_shard(20)


BRANCHES = """
def sign(number):
    if number < 0:
        number = -1
    return number
"""


@pytest.mark.parametrize("how", ["one worker", "pool", "inside pytest"])
def test_merge_applies_the_coverage_gate_to_all_shards_together(project, how):
    project.plugins.append("pytest_cov.plugin")
    project.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = --cov=app --cov-branch")
    project.write(".coveragerc", "[report]\nfail_under = 95")
    project.write("app.py", BRANCHES)
    for name, number in ("a", -5), ("b", 5):
        project.write(f"test_{name}.py", f"import app\ndef test_it(): app.sign({number})")
    project.seed({"test_a.py::test_it": 20, "test_b.py::test_it": 10})

    def merged(code):
        for shard in "1/2", "2/2":
            if how == "inside pytest":
                project.pytest(f"--shardctl-shard={shard}")
            else:
                project.shardctl("run", f"--shard={shard}", "-j2" if how == "pool" else "-j1")
        return project.shardctl("merge", "--no-update", "--format=json", code=code).json["suites"][
            0
        ]

    assert merged(code=0)["coverage"] == 100
    project.write("app.py", f"{BRANCHES}\ndef unused():\n    return 1")
    project.pytest("--cov-report=json", code=1)
    plain = json.loads((project.root / "coverage.json").read_text())["totals"]["percent_covered"]
    suite = merged(code=1)
    assert suite["coverage"] == pytest.approx(plain)
    assert "below the required 95%" in suite["problems"][0]["message"]


def test_a_lane_that_no_merge_follows_keeps_its_coverage_gate(project):
    project.plugins.append("pytest_cov.plugin")
    project.write("app.py", BRANCHES)
    project.write("test_a.py", "import app\ndef test_it(): pass")
    project.shardctl("run", "--lane=fast", "--", "--cov=app", "--cov-fail-under=95", code=1)


@pytest.mark.parametrize("store", [None, '{"test_a.py::test_quick": 1, "te', '{"other.py::t": 1}'])
def test_a_slow_lane_without_timings_runs_every_test(project, store):
    project.write("test_a.py", "def test_quick(): pass\ndef test_slow(): assert False")
    if store is not None:
        project.write(".shardctl/durations.json", store)
    for lane in "slow", "fast":
        project.shardctl("run", f"--lane={lane}", "--shard=1/1", "--run-id=1", code=1)
    merged = project.shardctl("merge", "--both-lanes", "--no-update", "--format=json", code=1)
    assert [suite["problems"] for suite in merged.json["suites"]] == [[], []]


@pytest.mark.parametrize("total", ["test_a.py::TestA", "test_a.py"])
def test_with_only_a_total_the_shards_run_what_the_plan_shows(project, total):
    project.write(
        "test_a.py",
        """
        import pytest
        class TestA:
            @pytest.mark.parametrize("n", range(10, 20))
            def test_n(self, n): pass
        """,
    )
    project.seed({total: 1000})
    plan = project.shardctl("plan", "--shards=2", "--format=json").json
    for shard in plan["shards"]:
        project.shardctl("run", f"--shard={shard['index']}/2")
        assert project.ran() == sorted(shard["tests"])
        assert len(shard["tests"]) == 5
    subset = project.shardctl("plan", "--shards=1", "--format=json", "--", "-k", "10 or 11")
    assert subset.json["makespan"] == 200


def test_a_parameter_that_another_file_has_compiled_by_calling_it_is_the_same(project):
    """networkx's decorated functions replace their own code at their first call."""
    project.write(
        "library.py",
        """
        def lazy():
            lazy.__code__ = (lambda: None).__code__
        """,
    )
    project.write("test_a.py", "import library\nlibrary.lazy()\ndef test_it(): pass")
    mark = "@pytest.mark.parametrize('f', [library.lazy])"
    project.write("test_b.py", f"import library, pytest\n{mark}\ndef test_it(f): pass")
    project.seed({"test_a.py::test_it": 2, "test_b.py::test_it[lazy]": 1})
    project.run_shards(2)
    project.shardctl("merge")
