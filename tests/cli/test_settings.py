"""Where defaults reach, and that a bad one is blamed on the place that set it."""

import json

import pytest

BAD = {
    "value": ("[tool.shardctl]\nshards = 0", "[tool.shardctl] shards: 0 is not in the range"),
    "table": ("[tool.shardctl.plna]\nshards = 2", 'no table "plna"\nhint: did you mean plan?'),
    "NUL": ('[tool.shardctl]\nstore = "a\\u0000"', "has a NUL character"),
    "nesting": ("[tool.shardctl]\nshards = " + "[" * 5000, "invalid TOML"),
    "long key": ("[tool.shardctl]\n" + "a." * 30_000 + "a = 1", "has a key of over"),
    "no table": ("[tool]\nshardctl = 2", "tool.shardctl is not a table"),
}


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_a_bad_setting_names_the_file(project, content, cause):
    project.write("pyproject.toml", content)
    err = project.shardctl("plan", code=2).err
    assert "pyproject.toml: " in err
    assert cause in err


def test_a_bad_variable_is_named_unless_a_flag_overrules_it(project):
    options = {"env": {"SHARDCTL_SHARDS": "many"}, "stdin": "a"}
    assert "error: SHARDCTL_SHARDS: " in project.shardctl("plan", code=2, **options).err
    assert "'--shards': 0" in project.shardctl("plan", "--shards=0", code=2, **options).err
    project.shardctl("plan", "--shards=2", "--tests=-", **options)


def test_runs_way_of_collecting_is_not_taken_for_the_flag_of_store(project):
    project.write("pyproject.toml", '[tool.shardctl]\ncollect = "all"')
    project.write("test_a.py", "def test_a(): pass")
    project.seed({"test_a.py::test_a": 1})
    assert "1 of 1 (100%)" in project.shardctl("store").out


def test_the_plugin_plans_by_the_same_settings_as_run(project):
    project.write("pyproject.toml", '[tool.shardctl]\nkeep = "class"\nstore = "times.json"')
    project.write("sub/test_a.py", "class TestA:\n  def test_a(_): pass\n  def test_b(_): pass")
    tests = [f"sub/test_a.py::TestA::test_{name}" for name in "ab"]
    project.write("times.json", json.dumps(dict.fromkeys(tests, 50)))
    project.pytest("--shardctl-shard=1/2", cwd=project.root / "sub")
    assert project.ran() in (tests, [])
    project.shardctl("run", "--shard=2/2", cwd=project.root / "sub")
    assert "PASSED: 2 passed" in project.shardctl("merge").out


def test_for_the_plugin_too_a_flag_beats_a_variable_which_beats_the_tables(project):
    shared = '[tool.shardctl]\nrun_id = "shared"\nlogs = "kept"\n'
    project.write("pyproject.toml", shared + '[tool.shardctl.run]\nrun-id = "own"')
    project.write("test_a.py", "def test_a(): pass")
    env = {"SHARDCTL_RUN_ID": "variable"}
    project.pytest("--shardctl")
    project.pytest("--shardctl", env=env)
    project.pytest("--shardctl", "--shardctl-run-id=flag", env=env)
    assert {path.name for path in (project.root / "kept").iterdir()} == {"own", "variable", "flag"}


def test_the_plugin_names_a_bad_setting_and_no_setting_switches_it_on(project):
    project.write("pyproject.toml", '[tool.shardctl]\nshard = "1/2"\nkeep = "module"')
    project.write("test_a.py", "def test_a(): pass")
    assert "shardctl:" not in project.pytest().out
    assert '[tool.shardctl] keep: "module" is not' in project.pytest("--shardctl", code=4).err
    overruled = ("--shardctl", "--shardctl-keep=file")
    project.pytest(*overruled)
    env = {"SHARDCTL_COLLECT": "some"}
    assert "SHARDCTL_COLLECT: " in project.pytest(*overruled, env=env, code=4).err


def test_settings_reach_the_subcommands_of_store(project):
    project.write("pyproject.toml", "[tool.shardctl.store]\ndry-run = true")
    project.write("test_a.py", "def test_a(): pass")
    project.seed({"test_a.py::test_a": 1, "test_a.py::test_gone": 1})
    assert "would drop 1 test" in project.shardctl("store", "prune").out
    env = {"SHARDCTL_PROFILE": "gpu"}
    assert 'no profile "gpu"' in project.shardctl("store", "prune", env=env, code=2).err


def test_no_setting_chooses_what_store_drops_or_overwrites(project):
    project.write("pyproject.toml", '[tool.shardctl]\nprofile = "cpu"\nout = "plan.json"')
    project.seed({"a": 1})
    project.write("other.json", '{"b": 1}')
    assert "Missing argument" in project.shardctl("store", "drop", code=2).err
    assert "durations.json: 2 tests" in project.shardctl("store", "join", "other.json").out
    assert not (project.root / "plan.json").exists()
