import json
import subprocess
import sys

import pytest

from shardctl.cli.adopting.init_copy import installed_copy, parse_copy
from shardctl.durations.errors import ShardctlError


@pytest.mark.parametrize(
    ("text", "pip_url", "on_github"),
    [
        ("team/copy", "git+https://github.com/team/copy", ("team/copy", "main")),
        ("team/copy@rel/1", "git+https://github.com/team/copy@rel/1", ("team/copy", "rel/1")),
        ("git@github.com:a/b.git@v1", "git+ssh://git@github.com/a/b.git@v1", ("a/b", "v1")),
        ("https://example.org/a/b/c.git", "git+https://example.org/a/b/c.git", None),
        ("https://example.org/shardctl.whl", "https://example.org/shardctl.whl", None),
        ("https://ci:${TOKEN}@example.org/a", "git+https://ci:${TOKEN}@example.org/a", None),
        ("/opt/my copy", "file:///opt/my%20copy", None),
    ],
)
def test_each_way_to_name_a_copy_is_understood(text, pip_url, on_github):
    copy = parse_copy(text)
    assert (copy.pip_url, copy.on_github()) == (pip_url, on_github)


@pytest.mark.parametrize(
    "text",
    [
        "hush",
        "https://hush@example.org/a.git",
        "ssh://me:hush@example.org/a.git",
        "https://me:hush/x@example.org/a.git",
        "https://example.org/a.whl?token=hush",
        "https://example.org/$(hush)",
        'team/copy@"hush"',
        "https://[hush/a",
    ],
)
def test_a_credential_or_shell_syntax_is_refused_and_not_repeated(text):
    with pytest.raises(ShardctlError) as caught:
        parse_copy(text)
    assert "hush" not in str(caught.value)


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    """Put another record of shardctl's installation before the real one."""

    def find_copy(url, commit=None):
        folder = tmp_path / "site" / "shardctl-0.dist-info"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "METADATA").write_text("Name: shardctl\nVersion: 0\n")
        record = {"url": url} | ({"vcs_info": {"commit_id": commit}} if commit else {})
        (folder / "direct_url.json").write_text(json.dumps(record))
        monkeypatch.setattr(sys, "path", [str(folder.parent), *sys.path])
        copy = installed_copy()
        return copy and copy.pip_url

    return find_copy


@pytest.mark.parametrize(
    ("url", "commit", "expected"),
    [
        ("https://me:hush@example.org/a.git", "abc", "git+https://example.org/a.git@abc"),
        ("https://hush@example.org/a.git", "abc", "git+https://example.org/a.git@abc"),
        ("ssh://git@example.org/a.git", "abc", "git+ssh://git@example.org/a.git@abc"),
        ("https://example.org/a.whl?token=hush", None, "https://example.org/a.whl"),
        ("file:///downloads/shardctl.whl", None, None),
    ],
)
def test_the_default_is_the_installed_commit_without_credentials(
    installed_from, url, commit, expected
):
    assert installed_from(url, commit) == expected


def test_a_local_clone_stands_for_its_remote_if_it_has_one(project, installed_from):
    project.commit()
    assert installed_from(project.root.as_uri()) is None
    remote = "https://me:hush@github.com/team/copy.git"
    subprocess.run(["git", "remote", "add", "origin", remote], cwd=project.root, check=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project.root, text=True)
    expected = f"git+https://github.com/team/copy.git@{head.strip()}"
    assert installed_from(project.root.as_uri()) == expected
