"""`shardctl.api` gives the command line's answers."""

import inspect
import os

import pytest

from shardctl import api
from shardctl.dashboard.latest_runs import latest_runs
from shardctl.dashboard.run_payload import run_section
from support.fuzz import seeds
from support.stores import save, store_with

SUITE = """
import pytest
def test_long(): pass
def test_short(): pass
def test_broken(): assert 0, "no"
@pytest.mark.skip
def test_off(): pass
"""


@pytest.fixture(autouse=True)
def project(project, monkeypatch):
    monkeypatch.chdir(project.root)
    for name in os.environ.keys() - project.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    return project


def test_a_store_gives_the_estimates_of_each_profile(project):
    content = store_with({"a.py::t": [1, 50, 1]})
    save(store_with({"a.py::t": [3, 3, 3]}, store=content, profile="gpu"), project.store)
    store = api.load_store()
    assert (store.profiles, store.default_profile) == (("cpu", "gpu"), "cpu")
    assert (store.estimates(), store.estimates(profile="gpu")) == ({"a.py::t": 1}, {"a.py::t": 3})
    with pytest.raises(api.ShardctlError, match='no profile "tpu"'):
        store.estimates(profile="tpu")


def test_a_loaded_store_keeps_its_renames_wherever_it_is_used(project, monkeypatch):
    project.seed({"test_a.py::test_old_op": 5})
    project.write("test_a.py", "def test_new_op(): pass")
    project.shardctl("import", "-", stdin="old: new")
    store = api.load_store()
    monkeypatch.chdir(project.aside)
    assert store.estimates() == {"test_a.py::test_new_op": 5}


@pytest.mark.parametrize("tests", [None, [seeds.A, seeds.C, "tests/test_new.py::test_it"]])
def test_a_plan_is_the_one_that_the_command_makes(project, tests):
    save(seeds.store(), project.store)
    plan = api.make_plan(
        store=api.load_store(), shards=2, tests=tests and iter(tests), keep="class"
    )
    source = "--tests=-" if tests else "--no-collect"
    arguments = "plan", "--shards=2", "--keep=class", "--format=json", source
    printed = project.shardctl(*arguments, stdin="\n".join(tests or ())).json
    assert (plan.digest, plan.makespan, plan.lower_bound) == tuple(
        printed[name] for name in ("digest", "makespan", "lower_bound")
    )
    assert [(shard.index, shard.seconds, list(shard.tests)) for shard in plan.shards] == [
        (shard["index"], shard["seconds"], shard["tests"]) for shard in printed["shards"]
    ]


def test_a_saved_plan_is_run_and_the_run_read_back(project):
    project.write("test_a.py", SUITE)
    project.seed({"test_a.py::test_long": 90, "test_a.py::test_short": 60})
    before = project.store.read_bytes()
    api.make_plan(store=api.load_store(), shards=2).save(path="plan.json")
    project.shardctl("run", "--shard=1/2", "--plan=plan.json", "--run-id=r", code=None)
    (half,) = api.read_run().suites
    assert (half.missing_shards, len(half.results) + len(half.not_run)) == ((2,), 4)
    assert half.problems == ("shard 2/2 is missing: it left no log",)

    project.shardctl("run", "--shard=2/2", "--plan=plan.json", "--run-id=r", code=None)
    run = api.read_run(paths=".shardctl", run_id="r")
    assert (run.run_id, run.verdict, run.exit_code) == ("r", "failed", 1)
    results = run.suites[0].results
    assert {test.partition("::")[2]: result.outcome for test, result in results.items()} == {
        "test_long": "passed",
        "test_short": "passed",
        "test_broken": "failed",
        "test_off": "skipped",
    }
    assert results["test_a.py::test_broken"].message == "AssertionError: no"
    assert project.store.read_bytes() == before


def test_a_file_that_cannot_be_collected_is_a_problem_here_and_in_the_dashboard(project):
    project.write("test_a.py", "import nowhere")
    project.shardctl("run", code=1)
    (problem,) = api.read_run().suites[0].problems
    assert problem.startswith("test_a.py cannot be collected: ModuleNotFoundError")
    (verdict,) = latest_runs(project.logs(), pytest.fail)
    assert run_section(verdict, None)["problems"] == [problem]


def test_the_variables_that_move_the_store_and_the_logs_count(project, monkeypatch):
    (project.aside / "run.jsonl").write_bytes(seeds.log_bytes(seeds.log()))
    store = save(store_with({"a.py::t": [7]}), project.aside / "store.json")
    monkeypatch.setenv("SHARDCTL_LOGS", str(project.aside))
    monkeypatch.setenv("SHARDCTL_STORE", str(store))
    assert api.read_run().verdict == "passed"
    assert api.load_store().estimates() == {"a.py::t": 7}


def test_flaky_and_quarantined_tests_are_marked(project):
    (path := project.root / "run.jsonl").write_bytes(seeds.log_bytes(seeds.log()))
    (suite,) = api.read_run(paths=[path]).suites
    assert (suite.name, suite.lane, suite.verdict) == ("unit", "fast", "passed")
    assert [(r.seconds, r.flaky, r.quarantined) for r in suite.results.values()] == [
        (90, True, False),
        (80, False, True),
        (0, False, False),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"shards": 0, "tests": ["a"]}, "cannot plan 0 shards"),
        ({"shards": 2}, "no test to plan"),
        ({"shards": 2, "tests": "a.py::t"}, "list of ids"),
        ({"shards": 2, "tests": ["a"], "keep": "module"}, 'cannot keep "module"'),
    ],
)
def test_a_plan_that_cannot_be_made_is_explained(arguments, cause):
    with pytest.raises(api.ShardctlError, match=cause):
        api.make_plan(store=api.load_store(), **arguments)


def test_bad_and_missing_files_are_explained(project):
    with pytest.raises(api.ShardctlError, match="cut off"):
        api.load_store(path=project.write("store.json", '{"a": '))
    with pytest.raises(api.ShardctlError, match="no log of any run"):
        api.read_run()


def test_every_parameter_is_keyword_only():
    functions = [api.load_store, api.make_plan, api.read_run, api.Store.estimates, api.Plan.save]
    parameters = [p for each in functions for p in inspect.signature(each).parameters.values()]
    assert {p.kind for p in parameters if p.name != "self"} == {inspect.Parameter.KEYWORD_ONLY}
