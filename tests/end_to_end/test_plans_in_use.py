"""Plans and timings as real runs use them."""

import gzip
import json
import os

import pytest

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_files
from shardctl.durations.store.store_file import load_store
from support.project import Project


def plan_of(project, *options, shards=2, **more):
    return project.shardctl("plan", f"--shards={shards}", "--format=json", *options, **more).json


def estimates(project):
    return project.shardctl("export", "--format=flat").json


def test_a_shard_other_than_the_first_imports_only_its_own_files(project):
    for n in range(4):
        project.write(f"test_{n}.py", f"open('imports', 'a').write('{n}')\ndef test_it(): pass")
    project.seed({f"test_{n}.py::test_it": 1 for n in range(4)})
    project.shardctl("run", "--shard=2/4")
    project.pytest("--shardctl-shard=3/4", *(f"test_{n}.py" for n in range(4)))
    imported = sorted((project.root / "imports").read_text())
    assert [f"test_{n}.py::test_it" for n in imported] == project.ran()


def test_a_shard_derives_the_plan_that_the_plan_command_shows(project):
    for n in range(4):
        project.write(f"test_{n}.py", "def test_b(): pass\ndef test_a(): pass")
    project.shardctl("run")
    project.ran()
    plan = plan_of(project)
    assert plan["digest"] in project.shardctl("run", "--shard=2/2").err
    assert [test for _, test in project.witnessed()] == plan["shards"][1]["tests"]


def test_empty_shards_pass(project):
    project.write("test_a.py", "def test_a(): pass")
    project.shardctl("run", "--shard=1/3")
    project.shardctl("run", "--shard=2/3")
    project.pytest("--shardctl-shard=3/3")
    assert project.ran() == ["test_a.py::test_a"]
    project.shardctl("merge")


@pytest.mark.parametrize("keep", ["class", "file"])
def test_keep_holds_tests_that_need_each_other_together(project, keep):
    project.write(
        "test_steps.py",
        """
        class TestSteps:
            done = []
            def test_z_first(self): self.done.append(1)
            def test_a_second(self): assert self.done
        """,
    )
    project.seed(
        {f"test_steps.py::TestSteps::test_{n}": s for n, s in [("z_first", 50), ("a_second", 60)]}
    )
    project.run_shards(2, f"--keep={keep}")
    project.shardctl("merge", "--no-update")
    project.shardctl("run", "-j2", f"--keep={keep}")


def test_a_group_found_split_is_incomplete_and_joined_by_the_next_plan(project):
    project.write(
        "conftest.py", "def pytest_itemcollected(item): item.add_marker(item.module.MARK)"
    )
    project.write("marks.py", "import pytest\nMARK = pytest.mark.shardctl(group='db')")
    for name in "ab":
        project.write(f"test_{name}.py", "from marks import MARK\ndef test_it(): pass")
    project.seed({"test_a.py::test_it": 1, "test_b.py::test_it": 1})
    project.run_shards(2)
    assert 'group "db" was split' in project.shardctl("merge", code=3).out
    project.ran()
    project.run_shards(2)
    assert len({pid for pid, _ in project.witnessed()}) == 1
    project.shardctl("merge")


@pytest.mark.parametrize(
    ("mark", "arguments"),
    [("slow", ["-m", "not slow"]), ("skip", [])],
    ids=["deselected", "skipped"],
)
def test_a_long_test_that_a_selection_leaves_out_stops_weighing(project, mark, arguments):
    project.write("pytest.ini", "[pytest]\nmarkers = slow")
    project.write(
        "test_a.py",
        f"import pytest\n@pytest.mark.{mark}\ndef test_long(): pass\ndef test_b(): pass",
    )
    project.seed({"test_a.py::test_long": 100, "test_a.py::test_b": 1})
    project.shardctl("run", "--shard=1/2", "--", *arguments)
    project.shardctl("merge", code=3)
    assert plan_of(project, "--no-collect", "--", *arguments)["makespan"] >= 100
    project.run_shards(2, "--", *arguments)
    project.shardctl("merge")
    assert plan_of(project, "--no-collect", "--", *arguments)["makespan"] < 50
    assert estimates(project)["test_a.py::test_long"] == 100


def test_the_plan_is_the_same_on_one_core_and_with_another_hash_seed(project):
    for n in range(6):
        project.write(f"test_{n}.py", "".join(f"def test_{m}(): pass\n" for m in range(n + 1)))
    project.shardctl("run")
    one_core = {min(os.sched_getaffinity(0))}
    other = plan_of(
        project,
        env={"PYTHONHASHSEED": "99", "CUDA_VISIBLE_DEVICES": "0,1"},
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert other == plan_of(project)


def test_shared_fixtures_and_imports_are_timed_apart_from_tests(project):
    project.write(
        "test_costs.py",
        """
        import time, unittest, pytest
        time.sleep(0.4)

        @pytest.fixture(scope="session")
        def server():
            time.sleep(0.5)
            yield
            time.sleep(0.5)

        def test_uses(server): pass
        def test_does_not(): pass

        class TestOld(unittest.TestCase):
            @classmethod
            def setUpClass(cls): time.sleep(0.5)
            def test_method(self): pass
        """,
    )
    project.shardctl("run")
    profile = load_store(project.store).profiles["cpu"]
    assert profile.shared["session:::server"].estimate() >= 1
    assert profile.files["test_costs.py"].estimate() >= 0.4
    assert profile.tests["test_costs.py::test_uses"].uses == ("session:::server",)
    assert profile.tests["test_costs.py::test_does_not"].uses == ()
    assert max(estimates(project).values()) < 0.5
    assert plan_of(project, shards=1)["shards"][0]["overhead"] >= 1.9


def test_a_heavy_library_is_billed_to_all_who_need_it_not_to_the_first(project):
    project.write("heavy/__init__.py", "from . import " + ", ".join(f"m{n}" for n in range(12)))
    for n in range(12):
        project.write(f"heavy/m{n}.py", "import time; time.sleep(0.1)")
    project.write("wrapper.py", "import heavy")
    imports = {"a": "import heavy", "b": "import heavy", "c": "", "d": "import wrapper"}
    for name, first in imports.items():
        project.write(f"test_{name}.py", f"{first}\ndef test_it(): pass")
    project.shardctl("run")
    profile = load_store(project.store).profiles["cpu"]
    uses = [profile.files[f"test_{name}.py"].uses for name in imports]
    assert uses == [("library:heavy",), ("library:heavy",), (), ("library:heavy",)]
    assert profile.files["test_a.py"].estimate() < 1 < profile.shared["library:heavy"].estimate()


@pytest.mark.parametrize("folder", ["project", "my-packages"])
def test_one_slow_module_of_the_project_is_billed_under_its_own_name(tmp_path, folder):
    project = Project(tmp_path / folder)
    project.write("app/__init__.py", "")
    project.write("app/tables.py", "import time; time.sleep(1); ROWS = [1]")
    project.write("app/views.py", "from .tables import ROWS")
    project.write("app/quick.py", "")
    imports = {
        "a": "from app.views import ROWS\nimport time; time.sleep(0.3)",
        "b": "from app.tables import ROWS",
        "c": "import app.tables",
        "d": "from app.views import (\n    ROWS,\n)",
        "e": "import app.quick",
    }
    for name, first in imports.items():
        project.write(f"test_{name}.py", f"{first}\ndef test_it(): pass")
    project.shardctl("run")
    profile = load_store(project.store).profiles["cpu"]
    key = "library:app.tables"
    users = [name for name in imports if key in profile.files[f"test_{name}.py"].uses]
    assert users == ["a", "b", "c", "d"]
    assert 0.3 <= profile.files["test_a.py"].estimate() < 1 <= profile.shared[key].estimate()


def test_all_shards_samples_are_kept_and_merging_twice_changes_nothing(project):
    for name in "ab":
        project.write(f"test_{name}.py", "def test_it(): pass")
    project.seed({"test_a.py::test_it": 50, "test_b.py::test_it": 50})
    project.run_shards(2)
    for log in project.logs():
        project.shardctl("merge", log, code=3)
    assert max(estimates(project).values()) < 50
    stored = project.store.read_bytes()
    assert "0 new samples" in project.shardctl("merge").err
    assert project.store.read_bytes() == stored


@pytest.mark.parametrize(
    "freeze", ["freezegun.freeze_time('2001-01-01')", "time_machine.travel(0, tick=False)"]
)
@pytest.mark.parametrize("command", [["shardctl", "run"], ["pytest", "--shardctl"]])
def test_a_frozen_clock_does_not_reach_the_timings(project, freeze, command):
    project.write(
        "test_frozen.py",
        f"""
        import time, freezegun, time_machine, pytest

        @pytest.fixture(autouse=True, scope="module")
        def frozen():
            with {freeze}:
                yield

        def test_first(): time.sleep(0.2)
        def test_last(): time.sleep(0.2)
        """,
    )
    project.call(*command)
    assert all(0.2 <= seconds < 60 for seconds in estimates(project).values())


@pytest.mark.parametrize(
    "recorded",
    [
        "pkg/tests/test_a.py::TestA::test_it",
        "test_a.py::TestA::test_it",
        "repo/pkg/tests/test_a.py::TestA::test_it@db",
        ".venv/lib/python3.12/site-packages/pkg/tests/test_a.py::TestA::test_it",
        "test_it (__main__.TestA)",
        "test_it",
    ],
)
def test_timings_recorded_under_another_name_match(project, recorded):
    project.write("pkg/tests/test_a.py", "class TestA:\n    def test_it(self): pass")
    project.seed({recorded: "1m30s"})
    plan = plan_of(project)
    assert (plan["makespan"], plan["guessed"]["tests"]) == (90, 0)


def test_tests_of_an_installed_package_are_named_as_it_is_imported(project):
    for name in ("__init__.py", "test_a.py"):
        project.write(f"../elsewhere/pkg/{name}", "def test_it(): pass")
    path = os.pathsep.join([str(project.root / "../elsewhere"), project.env["PYTHONPATH"]])
    project.shardctl("run", "--", "--pyargs", "pkg", env={"PYTHONPATH": path})
    assert list(estimates(project)) == ["pkg/test_a.py::test_it"]


@pytest.mark.corpus
def test_a_real_suite_keeps_its_timings_when_its_root_moves(data):
    before, after = (
        json.loads(gzip.decompress((data / f"oddities/root-moved-{when}.json.gz").read_bytes()))
        for when in ("before", "after")
    )
    suite = suite_of_files(History(before), {test.partition("::")[0] for test in after})
    moved = [test for test in after if f"tests/{test}" in before]
    assert len(moved) == 2634
    assert all(suite.seconds[test] == before[f"tests/{test}"] for test in moved)


@pytest.mark.parametrize(("body", "code"), [("assert 0", 1), ("pytest.skip()", 0)])
def test_a_failure_or_skip_does_not_replace_the_usual_time(project, body, code):
    project.write("test_a.py", f"import pytest\ndef test_it(): {body}")
    project.seed({"test_a.py::test_it": 30})
    project.shardctl("run", code=code)
    assert estimates(project) == {"test_a.py::test_it": 30}
