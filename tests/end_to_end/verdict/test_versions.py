"""A result belongs to one version of the code."""

import os
import shutil
import subprocess

import pytest

from shardctl.scheduler.results.events import is_same_version
from shardctl.workers.runs import checkout
from shardctl.workers.runs.workspace import Workspace

TESTS = """
def read(): return open("value.json").read()
def test_one(): assert read() == "1"
def test_two(): assert read() == "2"
"""
ANOTHER_OWNER = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}


@pytest.fixture
def two_shards(project):
    project.write("value.json", "1")
    project.write("test_a.py", TESTS)
    project.seed({"test_a.py::test_one": 20, "test_a.py::test_two": 10})
    return project


@pytest.mark.parametrize("setting", ["git", "another owner", "no git"])
def test_an_edit_between_two_shards_is_not_green(two_shards, setting):
    project = two_shards
    if setting != "no git":
        project.commit()
    project.env.update(ANOTHER_OWNER if setting == "another owner" else {})
    project.shardctl("run", "--shard=1/2", "--run-id=1")
    project.write("value.json", "2")
    project.pytest("--shardctl-shard=2/2", "--shardctl-run-id=1")
    assert "checkouts differ" in project.shardctl("merge", "--run-id=1", code=3).out


def test_nor_is_a_commit_between_two_suites(project):
    project.write("test_a.py", "def test_a(): pass")
    for suite in "ab":
        project.commit()
        project.pytest("--shardctl-shard=1/1", "--shardctl-run-id=1", f"--shardctl-suite={suite}")
    assert "ran on different code" in project.shardctl("merge", "--run-id=1", code=3).out


def test_resume_after_an_edit_runs_all_tests_again(two_shards):
    project = two_shards
    project.commit()
    project.shardctl("run", code=1)
    project.write("value.json", "2")
    resumed = project.shardctl("run", "--resume", "--format=json", code=1)
    assert "the code has changed" in resumed.err
    assert [each["test"] for each in resumed.json["suites"][0]["failures"]] == [
        "test_a.py::test_one"
    ]


def test_a_suite_that_writes_into_its_checkout_stays_green(project):
    project.write("output.txt", "")
    project.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.mark.parametrize("n", range(2))
        def test_n(n):
            for name in "output.txt", f"made_{n}.py":
                with open(name, "a") as stream: stream.write(f"# {os.getpid()}\\n")
        """,
    )
    project.seed({"test_a.py::test_n[0]": 10, "test_a.py::test_n[1]": 10})
    project.commit()
    project.run_shards(2)
    merged = project.shardctl("merge", "--format=json").json["suites"][0]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project.root, text=True)
    assert (merged["counts"], merged["commit"]) == ({"passed": 2}, head.strip())
    # The store is committed too, and has changed since.
    assert f"commit {head[:12]}" in project.shardctl("merge").out


@pytest.mark.parametrize("committed", [True, False])
def test_merge_does_not_pass_an_older_run_off_as_the_checkouts(project, committed):
    project.write("test_a.py", "def test_a(): pass")
    project.write("app.py", "")
    project.commit()
    project.shardctl("run", "--shard=1/1", "--run-id=old")
    project.write("app.py", "broken")
    if committed:
        project.commit()
    assert "--run-id old" in project.shardctl("merge", code=3).out
    named = project.shardctl("merge", "--run-id=old")
    assert ("this checkout is at commit" in named.err) == committed


def version(project, during=lambda: None):
    with Workspace(project.root, None).running_tests() as code:
        during()
    return code.version


@pytest.mark.parametrize("with_git", [True, False])
@pytest.mark.parametrize("name", ["app.py", "data.csv", "deep/er/Makefile"])
def test_every_kind_of_file_counts(project, with_git, name):
    version(project)
    project.write(name, "1")
    if with_git:
        project.commit()
    first = version(project)
    assert is_same_version(first, version(project))
    project.write(name, "22")
    assert not is_same_version(first, version(project))


@pytest.mark.parametrize("with_git", [True, False])
def test_what_tests_write_is_no_edit_but_source_edited_meanwhile_is(project, with_git):
    project.write("app.py", "1")
    project.write("log.txt", "1")
    if with_git:
        project.commit()
    first = version(project, lambda: project.write("log.txt", "22"))
    project.write("report.xml", "from merge")
    assert is_same_version(first, version(project, lambda: project.write("app.py", "2")))
    assert not is_same_version(first, version(project))


def test_an_edit_of_a_tracked_file_that_tests_write_too_counts(project):
    project.write("golden.txt", "1")
    project.commit()
    first = version(project, lambda: project.write("golden.txt", "2"))
    project.write("golden.txt", "3")
    assert not is_same_version(first, version(project))


def test_a_shard_that_starts_beside_another_does_not_take_its_output_for_an_edit(project):
    project.write("log.txt", "1")
    project.commit()
    with Workspace(project.root, None).running_tests() as first:
        project.write("log.txt", "2")
        assert is_same_version(first.version, version(project))


def test_an_untracked_source_file_counts_only_within_its_checkout(project, tmp_path):
    project.commit()
    clone = shutil.copytree(project.root, tmp_path / "clone")
    project.write("helper.py", "1")
    first = version(project)
    assert is_same_version(first, Workspace(clone, None).look().version)
    project.write("helper.py", "2")
    assert not is_same_version(first, version(project))


def test_a_project_that_the_repository_around_it_ignores_is_read_from_its_folders(project):
    project.commit()
    project.write(".gitignore", "scratch\n")
    inner = project.write("scratch/app.py", "1").parent
    first = Workspace(inner, None).look()
    project.write("scratch/app.py", "2")
    assert first.commit is None
    assert not is_same_version(first.version, Workspace(inner, None).look().version)


def test_an_edit_in_a_submodule_counts(project):
    inner = project.write("vendor/lib.py", "1").parent
    who = "-c", "user.name=test", "-c", "user.email=test@example.org"
    for words in (["init"], ["add", "-A"], [*who, "commit", "-m", "one"]):
        subprocess.run(["git", *words], cwd=inner, check=True, capture_output=True)
    project.commit()
    versions = []
    for text in "123":
        project.write("vendor/lib.py", text)
        versions.append(version(project).digest)
    assert len(set(versions)) == 3


def test_without_the_git_program_the_folders_tell_the_version(project, monkeypatch):
    project.write("app.py", "1")
    project.commit()
    monkeypatch.setenv("PATH", os.devnull)
    first = version(project)
    project.write("app.py", "2")
    assert first.digest != version(project).digest


def test_an_unknown_version_is_not_even_the_same_as_itself(project, monkeypatch):
    monkeypatch.setattr(checkout, "MOST_FILES", 0)
    assert not is_same_version(version(project), version(project))
