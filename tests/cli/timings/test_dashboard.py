from support.browser import data_of


def test_unmerged_logs_from_elsewhere_are_enough(project):
    project.write("test_a.py", "def test_one(): pass\ndef test_two(): pass\n")
    project.run_shards(2)
    (project.root / ".shardctl" / "runs").rename(project.root / "artifacts")
    project.shardctl("dashboard", "artifacts")
    data = data_of((project.root / "shardctl-report.html").read_text())
    assert sorted(data["names"]) == ["test_a.py::test_one", "test_a.py::test_two"]
    assert [len(run["tracks"]) for run in data["runs"]] == [2]
    assert data["planning"]["now"]["shards"] == 2
    assert not project.store.exists()


def test_open_hands_the_file_to_the_browser(project):
    project.seed({"a.py::t": 1})
    browser = project.write("browser", '#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o755)
    project.shardctl("dashboard", "--out", "r.html", "--open", env={"BROWSER": str(browser)})
    assert (project.root / "opened").read_text().strip() == (project.root / "r.html").as_uri()


def test_bad_input_writes_nothing(project):
    timings = project.write("t.json", '{"a.py::t": 1}')
    project.write("bad.json", '{"a.py::t": "fast"}')
    assert '"fast"' in project.shardctl("dashboard", "--durations", "bad.json", code=2).err
    project.shardctl("dashboard", "--durations", "t.json", "--profile", "tpu", code=2)
    project.shardctl("dashboard", "--durations", "t.json", "--out", "t.json", code=2)
    assert timings.read_text() == '{"a.py::t": 1}'
    assert not list(project.root.glob("*.html"))
