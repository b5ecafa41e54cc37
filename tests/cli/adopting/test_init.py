"""``shardctl init`` as a command. tests/examples/test_generated.py plays what it writes."""

import json
import shlex
import subprocess

import pytest
import yaml

WORKFLOW = ".github/workflows/shardctl.yml"
COPY = "--copy=team/shardctl@v1"


@pytest.fixture(autouse=True)
def suite(project):
    project.write("test_a.py", "def test_it(): pass")


def git(project, *words):
    subprocess.run(["git", *words], cwd=project.root, check=True, capture_output=True)


def files(project):
    paths = project.root.rglob("*")
    return {path: path.is_file() and path.read_bytes() for path in paths}


def test_the_workflow_stays_under_15_lines_with_every_option(project):
    project.write("libs/core/pytest.ini", "[pytest]")
    project.write("libs/core/test_b.py", "")
    project.commit()
    git(project, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/c++")
    options = ["--python=3.20", "--install=make a\nmake b", "--store=s3://team/ci/core"]
    done = project.shardctl(
        "init", "github", COPY, *options, "--", "-m", "not gpu", cwd=project.root / "libs/core"
    )
    text = (project.root / ".github/workflows/shardctl-libs--core.yml").read_text()
    assert len(text.splitlines()) < 15
    workflow = yaml.safe_load(text)
    assert workflow[True] == {
        "push": {"branches": [r"c\+\+"]},
        "pull_request": {},
        "merge_group": {},
    }
    assert workflow["jobs"]["shardctl-libs--core"] == {
        "uses": "team/shardctl/.github/workflows/pytest.yml@v1",
        "with": {
            "python-version": "3.20",
            "install": "make a\nmake b",
            "plan-args": "--shards 4",
            "pytest-args": "-m 'not gpu'",
            "working-directory": "libs/core",
            "store": "s3://team/ci",
            "suite": "core",
        },
    }
    assert '"shardctl-libs--core / merge" the required check' in done.out


def test_a_file_that_differs_is_replaced_only_with_force(project):
    project.shardctl("init", "github", COPY)
    project.shardctl("init", "github", COPY)
    project.write(".test_durations", '{"test_a.py::test_it": 2}')
    before = files(project)
    done = project.shardctl("init", "github", COPY, "--shards=2", code=2)
    assert "give --force" in done.err
    assert files(project) == before
    project.shardctl("init", "github", COPY, "--shards=2", "--force")
    assert "--shards 2" in (project.root / WORKFLOW).read_text()


@pytest.mark.parametrize("ignored", ["", ".shardctl/"])
def test_the_printed_command_commits_the_imported_timings(project, ignored):
    project.commit()
    project.write(".gitignore", ignored)
    project.write(".test_durations", '{"test_a.py::test_it": 2}')
    done = project.shardctl("init", "github", COPY)
    for line in done.out.splitlines():
        if ": git add" in line:
            git(project, *shlex.split(line.partition(": git ")[2]))
    git(project, "ls-files", "--error-unmatch", WORKFLOW, ".shardctl/durations.json")
    stored = json.loads(project.store.read_text())
    assert list(stored["profiles"]["cpu"]["tests"]) == ["test_a.py::test_it"]


def test_an_unreadable_timing_file_that_was_only_found_costs_a_warning(project):
    project.write(".test_durations", '{"test_a.py::test_it": "fast"}')
    done = project.shardctl("init", "github", COPY)
    assert "no timings were imported" in done.err
    assert (project.root / WORKFLOW).exists()


def test_the_report_of_another_languages_tests_is_not_imported(project):
    case = '<testcase classname="com.x.Foo" name="bar" time="3"/>'
    project.write("report.xml", f"<testsuite>{case}</testsuite>")
    done = project.shardctl("init", "github", COPY)
    assert "report.xml names no test of this checkout" in done.err
    assert not project.store.exists()


def test_a_variable_may_stand_for_a_password_in_the_install_command(project):
    install = 'API_TOKEN="$A" pip install -i "https://me:${B}@example.org/simple" .'
    project.shardctl("init", "github", COPY, "--install", install)
    assert install in (project.root / WORKFLOW).read_text()


def test_it_names_the_folder_and_says_when_it_installs_nothing(project):
    project.write("backend/test_b.py", "")
    done = project.shardctl("init", "github", COPY, cwd=project.root / "backend")
    assert "folder:   backend" in done.out
    assert "--install COMMAND" in done.out


def test_nothing_is_sent_to_a_bucket_and_the_import_is_left_to_the_user(project):
    project.write(".test_durations", '{"test_a.py::test_it": 2}')
    bucket = project.aside / "bucket"
    done = project.shardctl("init", "buildkite", COPY, "--store", bucket.as_uri())
    assert f"shardctl import .test_durations --store {bucket.as_uri()}" in done.out
    assert not bucket.exists()


BAD = {
    "timings": (["gitlab", COPY, "--timings=bad.json"], '"fast"'),
    "credential": (["gitlab", "--copy=https://me:hush@example.org/a/b.git"], "has a login"),
    "install": (["github", COPY, "--install=pip install -i https://me:hush@h/s ."], "a password"),
    "token": (["gitlab", COPY, "--install=API_TOKEN='hush' make"], "a password"),
    "argument": (["gitlab", COPY, "--", "--db-password", "hush"], "PYTEST_ADDOPTS"),
    "other host": (["github", "--copy=https://example.org/a/b.git"], "only in a repository on"),
    "python": (["github", COPY, "--python=3.9"], "no version that shardctl runs on"),
    "whole bucket": (["github", COPY, "--store=s3://team"], "needs a folder"),
    "shards": (["gitlab", COPY, "--shards=50"], "49 shards at most"),
    "backslash": (["buildkite", COPY, "--", "-k", "a\\$"], "would drop the backslash"),
}


@pytest.mark.parametrize(("arguments", "cause"), BAD.values(), ids=BAD)
def test_a_failure_names_its_cause_and_writes_nothing(project, arguments, cause):
    project.write("bad.json", '{"test_a.py::test_it": "fast"}')
    project.write(".gitlab-ci.yml", "lint: {script: [ruff check]}\n")
    before = files(project)
    done = project.shardctl("init", *arguments, code=2)
    assert cause in done.err
    assert "hush" not in done.text
    assert files(project) == before


def test_a_pipeline_of_buildkite_that_the_user_wrote_stays_even_with_force(project):
    own = project.write(".buildkite/pipeline.yml", "steps: [{command: make}]\n")
    done = project.shardctl("init", "buildkite", COPY, "--force")
    assert own.read_text() == "steps: [{command: make}]\n"
    assert "buildkite-agent pipeline upload .buildkite/shardctl.yml" in done.out
    assert (project.root / ".buildkite/shardctl.yml").exists()
