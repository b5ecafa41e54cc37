"""The pipelines under what CI systems really do: overlapping runs, lost caches, and limits."""

import json
import re
import shutil

import pytest
import yaml

from support.github_player import GitHub
from support.pipelines import ROOT, Build, Buildkite, GitLab

GITHUB_FILES = [
    ROOT / "action.yml",
    *ROOT.glob(".github/**/*.yml"),
    *ROOT.glob("examples/github/*"),
]

FIRST_VERSION_ON_NODE_24 = {
    "checkout": 5,
    "setup-python": 6,
    "cache": 5,
    "upload-artifact": 6,
    "download-artifact": 7,
}


@pytest.fixture(autouse=True)
def suite(project):
    project.write("test_a.py", "def test_it(): pass")


def one_shard(project, system):
    """The example, with as few processes as will do."""
    path = ROOT / "examples" / system / "tests.yml"
    if system == "gitlab":
        player = GitLab(project, path)
        script = player.pipeline["plan"]["script"]
        script[:] = [line.replace("--shards 4", "--shards 1") for line in script]
        player.pipeline["test"]["parallel"] = 1
        return player
    player = GitHub(project, path)
    for step in action_steps(player):
        step["cache"] = "false"
    action_steps(player)[0]["args"] = "--shards 1"
    return player


def action_steps(player):
    steps = [step for job in player.pipeline["jobs"].values() for step in job["steps"]]
    return [step["with"] for step in steps if "step" in step.get("with", {})]


def saved(player, name):
    return json.loads(player.newest_saved(name).read_text())


def saved_runs(player, name):
    return sorted(run["id"] for run in saved(player, name)["runs"])


@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_a_run_that_ends_late_or_judges_nothing_takes_nothing_from_the_cache(project, system):
    project.write("pyproject.toml", "[tool.shardctl]\nfailures-first = true")
    project.commit()
    player = one_shard(project, system)
    assert player.play(Build("1", "main")).green, player.build.log
    late = player.play(Build("2", "main", queued={"merge", "save"}))
    project.write("test_b.py", "def test_it(): pass")
    assert player.play(Build("3", "main")).green, player.build.log

    late.queued.clear()
    assert player.play(late).green, late.log
    assert saved_runs(player, "durations.json") == ["1", "2", "3"]
    assert saved_runs(player, "durations.trend") == ["1", "2", "3"]
    assert "test_b.py::test_it" in saved(player, "reach.json")["tests"]

    # The plan fails, in a checkout that has an old store committed.
    before = {path: path.stat().st_mtime_ns for path in player.saved.rglob("*")}
    project.seed({"test_a.py::test_it": 1})
    project.write("pytest.ini", "[pytest]\naddopts = -k no_such_test")
    assert not player.play(Build("4", "main")).green
    assert {path: path.stat().st_mtime_ns for path in player.saved.rglob("*")} == before


@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_a_run_says_that_it_has_no_history_and_a_lost_cache_fills_again(project, system):
    player = one_shard(project, system)
    first = player.play(Build("1", "main"))
    assert re.search("This run has no history.*s3://BUCKET/FOLDER", first.log)
    if system == "github":
        assert "::warning title=shardctl::This run has no history" in first.log
        assert "7 idle days" in player.summary

    second = player.play(Build("2", "main", queued={"merge", "save"}))
    assert "no history" not in second.log
    shutil.rmtree(player.saved)
    second.queued.clear()
    assert player.play(second).green, second.log
    assert not player.saved_stores()
    assert player.play(Build("3", "main")).green, player.build.log
    assert saved_runs(player, "durations.json") == ["3"]


@pytest.mark.parametrize(
    ("system", "kind"), [("github", "store"), ("github", "trend"), ("gitlab", "store")]
)
def test_an_old_run_whose_restore_fails_replaces_nothing_newer(project, system, kind):
    player = one_shard(project, system)
    player.play(Build("1", "main"))
    old = player.play(Build("2", "main", queued={"merge", "save"}))
    player.play(Build("3", "main"))
    old.queued.clear()
    player.unreachable = {kind}
    assert player.play(old).green, old.log
    assert "3" in saved_runs(player, "durations.json")
    assert "3" in saved_runs(player, "durations.trend")


@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_logs_that_have_only_their_first_line_are_not_saved(project, system):
    player = one_shard(project, system)
    build = player.play(Build("1", "main", queued={"merge", "save"}))
    for log in player.artifacts.rglob("*.jsonl"):
        log.write_text(log.read_text().splitlines(keepends=True)[0])
    build.queued.clear()
    assert not player.play(build).green
    assert "INCOMPLETE" in build.gate_log
    assert not player.saved_stores()


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/gitlab/*")), ids=lambda path: path.stem)
def test_a_push_to_a_merge_request_starts_one_pipeline_and_the_tests_are_in_it(project, path):
    player = GitLab(project, path)
    player.pipeline["lint"] = {"script": ["true"], "rules": [{"if": "$CI_MERGE_REQUEST_IID"}]}
    assert not player.jobs_of(Build("1", "feature", has_merge_request=True))
    for build in (
        Build("2", "feature", event="merge_request_event", has_merge_request=True),
        Build("3", "feature"),
        Build("4", "main", has_merge_request=True),
    ):
        assert player.jobs_of(build).keys() >= {"plan", "test", "merge"}


def test_a_committed_store_does_not_hide_that_the_cache_is_empty(project):
    project.seed({"test_a.py::test_it": 1})
    player = one_shard(project, "github")
    player.play(Build("1", "feature", queued={"test", "merge"}))
    assert re.search("planned from the committed store.*s3://BUCKET/FOLDER", player.summary)


def test_joining_does_not_keep_a_deleted_test_from_ageing(project):
    project.write("test_a.py", "def test_it(): pass\ndef test_gone(): pass")
    player = one_shard(project, "github")
    player.play(Build("1", "main"))
    project.write("test_a.py", "def test_it(): pass")
    player.play(Build("2", "main"))
    gone = saved(player, "durations.json")["profiles"]["cpu"]["tests"]["test_a.py::test_gone"]
    assert gone["missed"] == 1


def test_suites_whose_names_an_artifact_cannot_have_pass_and_stay_apart(project):
    player = one_shard(project, "github")
    for number, name in enumerate(["py:3/db", "py/3:db"]):
        for step in action_steps(player):
            step["suite"] = name
        build = player.play(Build(str(number), "main"))
        assert build.green, build.log
        assert "This run has no history" in build.log
        assert saved(player, "durations.json")["runs"][0]["suite"] == name


@pytest.mark.parametrize(
    "path", [*ROOT.glob("examples/github/*"), ROOT / ".github/workflows/ci.yml"]
)
def test_a_merge_queue_starts_the_workflow(path):
    assert "merge_group" in yaml.safe_load(path.read_text())[True]


def test_every_action_of_github_runs_on_node_24():
    text = "".join(path.read_text() for path in GITHUB_FILES)
    pins = set(re.findall(r"uses: actions/([a-z-]+)\S*@v(\d+)", text))
    assert {action for action, _ in pins} == FIRST_VERSION_ON_NODE_24.keys()
    assert [pin for pin in pins if int(pin[1]) < FIRST_VERSION_ON_NODE_24[pin[0]]] == []


def test_on_buildkite_a_cancelled_shard_leaves_no_verdict_so_the_build_is_the_check(project):
    path = ROOT / "examples" / "buildkite" / "tests.yml"
    player = Buildkite(project, path)
    build = player.play(Build("1", "main", cancelled={1, 2, 3, 4}))
    assert ("merge", 0) not in build.passed
    assert not all(build.passed.values())
    assert not player.saved_stores()
    assert "make the whole build the required check" in path.read_text()
