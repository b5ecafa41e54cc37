from support.redis_fleet import fleet  # noqa: F401


def test_logs_fetched_from_redis_go_where_logs_says(project, fleet):  # noqa: F811
    project.write("test_a.py", "def test_a(): pass")
    fleet.run("--join", "--run-id=r")
    fleet.call("merge", "--run-id=r", "--logs", project.aside / "logs")
    assert "1 passed" in project.shardctl("merge", project.aside / "logs").out


def test_a_fleets_run_shows_no_prediction(project, fleet):  # noqa: F811
    project.write("test_a.py", "def test_a(): pass")
    fleet.run("--join", "--run-id=r")
    assert project.shardctl("merge", "--run-id=r").out.splitlines()[1].split()[:3] == list("11-")
    assert "| 1 | 1 | - | " in project.shardctl("merge", "--run-id=r", "--format=markdown").out
