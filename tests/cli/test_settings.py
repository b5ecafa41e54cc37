"""A bad default is blamed on the place that set it."""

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
