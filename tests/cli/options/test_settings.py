"""Where defaults reach, and that a bad one is blamed on the place that set it."""

import json
import os

import click
import pytest

from shardctl import api
from shardctl.cli.main import cli
from shardctl.durations.settings.keys import KEYS_BY_COMMAND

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


def test_the_collect_setting_of_run_does_not_reach_store(project):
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
    assert {path.name for path in (project.root / "kept").glob("*/")} == {"own", "variable", "flag"}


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


def test_the_list_of_settings_is_that_of_the_commands_options():
    def keys_of(command):
        options = [each for each in command.params if isinstance(each, click.Option)]
        own = {max(option.opts, key=len).lstrip("-") for option in options}
        return own.union(*map(keys_of, getattr(command, "commands", {}).values()))

    context = click.Context(cli)
    found = {name: keys_of(cli.get_command(context, name)) for name in cli.list_commands(context)}
    found["store"].remove("out")  # It is taken only as a flag.
    assert found == KEYS_BY_COMMAND


def test_the_plugin_follows_the_settings_that_choose_and_forgive_tests(project):
    settings = 'lane = "slow"\nslow-threshold = "5s"\nquarantine = "known.txt"\njunit = "all.xml"'
    project.write("pyproject.toml", f"[tool.shardctl]\n{settings}")
    project.write("known.txt", "test_slow")
    project.write("test_a.py", "def test_quick(): pass\ndef test_slow(): assert False")
    project.seed({"test_a.py::test_quick": 1, "test_a.py::test_slow": 10})
    project.pytest("--shardctl-shard=1/1")
    assert project.ran() == ["test_a.py::test_slow"]
    assert "quarantined" in (project.root / "all.xml").read_text()
    assert "QUARANTINED test_a.py::test_slow" in project.shardctl("merge").out


@pytest.mark.parametrize("setting", ["retries = 1", 'timeout = "1s"', "resume = true", "stor = 1"])
def test_the_plugin_refuses_a_setting_that_it_cannot_honour(project, setting):
    project.write("pyproject.toml", f"[tool.shardctl.run]\n{setting}")
    project.write("test_a.py", "def test_a(): pass")
    assert setting.split()[0] in project.pytest("--shardctl", code=4).err
    assert project.ran() == []


def test_with_xdist_the_plugin_honours_the_timeout(project):
    project.write("pyproject.toml", '[tool.shardctl.run]\ntimeout = "0.5s"')
    project.write("test_a.py", "import time\ndef test_a(): time.sleep(60)")
    assert "timed out" in project.pytest("-p", "xdist", "-n2", "--shardctl", code=1).out


def test_the_api_follows_the_settings(project, monkeypatch):
    settings = 'store = "times.json"\nlogs = "kept"\nkeep = "file"\nexpect-suite = ["gpu"]'
    project.write("pyproject.toml", f"[tool.shardctl]\n{settings}")
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    project.write("times.json", '{"test_a.py::test_a": 5, "test_a.py::test_b": 5}')
    project.shardctl("run", "--shard=1/1")
    monkeypatch.chdir(project.root)
    for name in set(os.environ) - set(project.env):
        monkeypatch.delenv(name)
    plan = api.make_plan(store=api.load_store(), shards=2)
    assert sorted(len(shard.tests) for shard in plan.shards) == [0, 2]
    assert api.read_run().suites[0].problems == ('the suite "gpu" is missing: it left no log',)
