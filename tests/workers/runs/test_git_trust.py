"""Git reads another user's repository only if that user controls the project's tests anyway."""

import os
import subprocess

import pytest

from shardctl.workers.runs import git_trust
from shardctl.workers.runs.checkout import git, take_snapshot, top_of_checkout

OTHER_USER = 54321


@pytest.fixture(autouse=True)
def no_git_settings(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def give_away(monkeypatch):
    """Make paths another user's. Only root can really do so: for others it is pretended."""
    given = set()

    def owner_of(path):
        return OTHER_USER if path in given else os.geteuid()

    def give_away(*paths):
        if os.geteuid() == 0:
            for path in paths:
                os.lchown(path, OTHER_USER, OTHER_USER)
        else:
            given.update(paths)
            monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
            monkeypatch.setattr(git_trust, "_owner_of", owner_of)

    return give_away


@pytest.fixture
def repository(tmp_path):
    """It holds the folder `app`. Its filter leaves `filter-ran` beside it if git reads a file."""
    top = tmp_path.resolve() / "repository"
    (top / "app").mkdir(parents=True)
    top.chmod(0o755)
    (top / "app/code.py").write_text("VALUE = 1")
    (top / ".gitattributes").write_text("*.py filter=mark")
    for arguments in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "first"],
        ["config", "filter.mark.clean", "touch ../filter-ran; cat"],
    ):
        subprocess.run(["git", *arguments], cwd=top, check=True)
    (top / "app/code.py").write_text("VALUE = 2")
    return top


def has_filter_run(repository):
    return (repository.parent / "filter-ran").exists()


@pytest.mark.parametrize("folder", ["", "app"])
def test_a_checkout_that_is_all_another_users_is_read(repository, give_away, folder):
    give_away(repository, repository / ".git", repository / "app")
    state = take_snapshot(repository / folder)
    assert state.commit is not None
    assert list(state.compared) == ["app/code.py"]
    assert top_of_checkout(repository / folder) == repository
    assert has_filter_run(repository)


@pytest.mark.parametrize("path", ["", ".git"])
def test_a_checkout_whose_folder_and_git_have_different_owners_is_read(repository, give_away, path):
    give_away(repository / path)
    assert take_snapshot(repository).commit is not None


def test_a_strangers_repository_above_the_project_runs_no_program(repository, give_away):
    give_away(repository, repository / ".git")
    project = repository / "app"
    state = take_snapshot(project)
    assert state.commit is None
    assert list(state.compared) == ["code.py"]
    assert top_of_checkout(project) == project
    assert git(top_of_checkout(project), "status") is None
    assert not has_filter_run(repository)


def test_a_strangers_git_in_a_folder_that_is_open_to_all_runs_no_program(repository, give_away):
    repository.chmod(0o1777)
    give_away(repository / ".git")
    assert take_snapshot(repository).commit is None
    assert not has_filter_run(repository)


def test_an_empty_git_in_the_project_lends_no_trust_to_the_repository_above(repository, give_away):
    (repository / "app/.git").mkdir()
    give_away(repository, repository / ".git")
    assert take_snapshot(repository / "app").commit is None
    assert not has_filter_run(repository)


def test_the_users_own_safe_directory_still_counts(repository, give_away, monkeypatch, tmp_path):
    give_away(repository, repository / ".git")
    (tmp_path / "gitconfig").write_text(f"[safe]\ndirectory = {repository}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    assert take_snapshot(repository / "app").commit is not None
    assert top_of_checkout(repository / "app") == repository
