import json

import pytest

from shardctl.durations.store.store_file import load_store


def test_an_import_reports_what_it_read_and_a_second_changes_nothing(project):
    project.write("tests/test_a.py", "")
    project.shardctl("import", "-", stdin="tests/test_a.py::test_x: 1s")
    project.write("my tïmes.csv", "name,time\ntests/test_a.py::test_x,2\ntest_y,3\ntest_z,-1\n")

    first = project.shardctl("import", "my tïmes.csv")
    saved = project.store.read_bytes()
    second = project.shardctl("import", "my tïmes.csv", "--format", "json")

    assert first.out.splitlines() == [
        "my tïmes.csv: table, 2 tests, 5.0 s",
        "  1 known to the store, 1 in files of this checkout; 2 added to profile cpu",
    ]
    assert 'negative time: "test_z"' in first.err
    assert second.json["files"][0]["repeated"]
    assert project.store.read_bytes() == saved
    assert load_store(project.store).profile("cpu").tests["tests/test_a.py::test_x"].seconds == [
        1,
        2,
    ]


def test_stdin_goes_to_the_named_profile_with_the_stores_help(project):
    project.seed({"v1.2/checks.py::test_x": 1})
    xml = '<testsuite><testcase classname="v1.2.checks" name="test_x" time="4"/></testsuite>'
    project.shardctl("import", "-", "--profile", "gpu", stdin=xml)
    assert list(load_store(project.store).profile("gpu").tests) == ["v1.2/checks.py::test_x"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [('{"a": NaN}', "has the duration NaN"), ('{"format": "shardctl-durations"}', "store join")],
)
def test_one_bad_file_keeps_all_from_being_written(project, bad, cause):
    project.write("good.json", '{"a": 1}')
    project.write("bad.json", bad)
    done = project.shardctl("import", "good.json", "bad.json", code=2)
    assert done.err.startswith("error: bad.json: ")
    assert cause in done.err
    assert not project.store.parent.exists()


def test_a_newer_store_is_not_overwritten(project):
    newer = {"format": "shardctl-durations", "version": 99}
    project.seed(newer)
    assert "newer shardctl" in project.shardctl("import", "-", stdin="test_a: 1s", code=2).err
    assert json.loads(project.store.read_text()) == newer
