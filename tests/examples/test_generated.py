"""The pipelines that ``shardctl init`` writes, played on this machine."""

import json
import re
import subprocess

import pytest
import yaml

from support.github_player import GitHub
from support.pipelines import Build, Buildkite, GitLab

TESTS = [f"test_{name}.py::test_it" for name in "abc"]


def write_suite(project, folder="."):
    project.write(f"{folder}/pyproject.toml", "[project]\nname = 'x'\n[tool.pytest.ini_options]")
    for name in "abc":
        project.write(
            f"{folder}/test_{name}.py",
            f"import os\ndef test_it(): assert os.environ.get('BROKEN') != '{name}'",
        )
    (project.root / "pytest.ini").unlink()
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=project.root, check=True)


def generate(project, system, *arguments, folder="."):
    copy = "--copy=YOUR-ORG/shardctl"
    project.shardctl("init", system, copy, *arguments, cwd=project.root / folder)
    if system == "gitlab":
        return GitLab(project, project.root / ".gitlab-ci.yml")
    player = GitHub if system == "github" else Buildkite
    (path,) = project.root.glob(f".{system}/**/*.yml")
    return player(project, path)


@pytest.mark.parametrize("system", ["github", "gitlab", "buildkite"])
def test_it_plans_from_imported_timings_fails_with_a_test_and_passes_on_a_rerun(project, system):
    folder = "libs/it's: core"
    write_suite(project, folder)
    project.write(f"{folder}/.test_durations", json.dumps(dict.fromkeys(TESTS, 60)))
    awkward = "junit_suite_name=$(exit 1) `false` $HOME ${{ github.ref }} \"a\": 'b' #c"
    arguments = ["--shards=2", "--", "-k", "not test_c", "-o", awkward]
    player = generate(project, system, *arguments, folder=folder)

    project.env["BROKEN"] = "a"
    build = player.play(Build("1", "main"))
    assert not build.green
    assert "FAILED test_a.py::test_it" in build.gate_log, build.log
    assert "This run has no history" not in build.log
    assert project.ran() == TESTS[:2]
    assert "-m pip install --editable ." in player.installs()
    logs = "".join(log.read_text() for log in player.artifacts.rglob("*.jsonl"))
    assert json.dumps(awkward) in logs
    if system != "buildkite":
        runs = json.loads(player.newest_saved("durations.json").read_text())["runs"]
        assert [run.get("source") or run["id"] for run in runs] == [".test_durations", "1"]

    del project.env["BROKEN"]
    assert player.play(build).green, build.log
    assert project.ran() == TESTS[:1]


@pytest.mark.parametrize("system", ["github", "gitlab", "buildkite"])
def test_it_is_red_if_a_part_of_the_installing_fails(project, system):
    write_suite(project)
    player = generate(project, system, "--shards=1", "--install=false && true")
    build = player.play(Build("1", "main"))
    assert not build.green
    assert any("merge" in job for job, _ in build.passed)
    assert project.ran() == []
    assert not player.saved_stores()


@pytest.mark.parametrize("system", ["github", "gitlab", "buildkite"])
def test_with_a_url_only_the_main_branch_saves_and_to_that_very_url(project, system):
    write_suite(project)
    bucket = project.aside / "bucket" / "timings"
    player = generate(project, system, "--shards=1", f"--store={bucket.as_uri()}")
    assert player.play(Build("1", "feature")).green, player.build.log
    assert not list(bucket.rglob("*"))
    assert player.play(Build("2", "main")).green, player.build.log
    shown = project.shardctl("store", "--store", bucket.as_uri(), "--no-collect", "--format=json")
    assert shown.json["runs"] == 1
    assert any("[cloud]" in install for install in player.installs())


def test_the_reusable_workflow_serves_a_merge_queue_and_hands_on_variables(project):
    write_suite(project)
    project.write("test_env.py", "import os\ndef test_it(): assert os.environ['A'] == 'b=c'")
    project.write("test_key.py", "import os\ndef test_it(): assert os.environ['KEY'] == 'hush'")
    player = generate(project, "github", "--shards=1")
    job = player.pipeline["jobs"]["shardctl"]
    job["with"]["env"] = "A=b=c\n"
    job["secrets"] = {"env": "KEY=hush\nABSENT=\n"}
    build = player.play(Build("1", "queue", event="merge_group"))
    assert build.green, build.log
    assert "::add-mask::hush" in build.log
    assert not player.saved_stores()

    # The first attempt's logs are whole, and must not cover for a re-run that is cancelled.
    build.passed = {("plan", 0): True}
    build.cancelled = {1}
    assert not player.play(build).green
    assert "5 passed" in build.gate_log


def test_the_include_runs_in_the_merge_request_pipelines_of_an_existing_file(project):
    write_suite(project)
    project.write(
        ".gitlab-ci.yml",
        """
        stages: [check, ship]
        default:
          before_script: ["false"]
        lint:
          stage: check
          before_script: []
          script: ["true"]
          rules:
            - if: $CI_PIPELINE_SOURCE == "merge_request_event"
        """,
    )
    player = generate(project, "gitlab", "--shards=1")
    build = player.play(Build("1", "feature", event="merge_request_event"))
    assert build.green, build.log
    assert build.passed["lint", 0]
    assert project.ran() == TESTS
    assert not player.saved_stores()


WORKFLOW_RULES = {
    "workflow": {
        "rules": [
            {"if": '$CI_PIPELINE_SOURCE == "merge_request_event"'},
            {"if": "$CI_COMMIT_BRANCH"},
        ]
    }
}
LATER_JOBS = {
    "a variable": {"lint": {"script": ["true"], "rules": [{"if": "$CI_MERGE_REQUEST_IID"}]}},
    "changes": {"lint": {"script": ["true"], "rules": [{"changes": ["**/*"]}]}},
    "always": {"lint": {"script": ["true"], "rules": [{"when": "always"}]}},
    "workflow": {"lint": {"script": ["true"]}, **WORKFLOW_RULES},
}


@pytest.mark.parametrize("before", [{}, WORKFLOW_RULES], ids=["plain", "workflow"])
def test_every_pipeline_has_the_tests_once_however_the_file_changes_later(project, before):
    write_suite(project)
    project.write(".gitlab-ci.yml", yaml.safe_dump(before) if before else "")
    player = generate(project, "gitlab")
    generated = {key: value for key, value in player.pipeline.items() if key != "workflow"}
    for later in LATER_JOBS.values():
        player.pipeline = generated | later
        for event in ("push", "merge_request_event"):
            jobs = player.jobs_of(Build("1", "feature", event=event))
            assert len([name for name in jobs if "merge" in name]) == 1


def test_the_tests_start_no_merge_request_pipeline_that_would_lack_the_other_jobs(project):
    write_suite(project)
    project.write(".gitlab-ci.yml", "lint: {script: [ruff check]}")
    player = generate(project, "gitlab")
    assert not player.jobs_of(Build("1", "feature", event="merge_request_event"))
    assert player.jobs_of(Build("2", "feature")).keys() >= {"lint", "shardctl-merge"}


@pytest.mark.parametrize(
    ("system", "arguments"),
    [("github", ["--", "tests"]), ("github", []), ("gitlab", ["--", "tests"]), ("buildkite", [])],
)
def test_it_runs_what_pytest_runs_in_the_folder_where_init_was_called(project, system, arguments):
    write_suite(project)
    project.write("pyproject.toml", "[tool.ruff]\n[tool.shardctl]\nretries = 1")
    project.write("tests/test_top.py", "def test_it(): pass")
    project.write("backend/requirements.txt", "")
    project.write("backend/tests/test_back.py", "def test_it(): assert False")
    player = generate(project, system, "--shards=1", *arguments, folder="backend")
    build = player.play(Build("1", "main"))
    # Before pytest 8.1, a pyproject.toml without a table for pytest does not set the rootdir.
    assert re.search(r"FAILED (backend/)?tests/test_back.py::test_it", build.gate_log), build.log
    # Twice, since the settings in the root still apply.
    assert [test.removeprefix("backend/") for test in project.ran()] == [
        "tests/test_back.py::test_it"
    ] * 2
    assert "-m pip install -r requirements.txt" in player.installs()
    assert bool(player.saved_stores()) == (system != "buildkite")
