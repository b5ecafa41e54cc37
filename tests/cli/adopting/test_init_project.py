import subprocess
import sys

import pytest

from shardctl.cli.adopting.init_project import (
    ProjectLayout,
    choose_python,
    default_branch,
    find_layout,
)
from shardctl.durations.errors import ShardctlError

RUNNING = f"3.{sys.version_info.minor}"


@pytest.mark.parametrize(
    ("pinned", "required", "expected"),
    [
        (None, ">=3.8", RUNNING),
        (None, ">=3.14.1,<3.15", "3.14"),
        ("# for pyenv\n3.13.2\n", ">=3.8", "3.13"),
        ("3.9\n", ">=3.8", RUNNING),
        ("my-environment\n", "any", RUNNING),
    ],
)
def test_the_python_is_one_that_both_the_project_and_shardctl_allow(
    project, pinned, required, expected
):
    project.write("pyproject.toml", f"[project]\nrequires-python = '{required}'")
    if pinned:
        project.write(".python-version", pinned)
    assert choose_python(ProjectLayout(project.root, project.root, project.root)) == expected


def test_a_project_that_needs_an_older_python_is_refused(project):
    project.write("pyproject.toml", "[project]\nrequires-python = '<3.11'")
    with pytest.raises(ShardctlError, match="fits no Python"):
        choose_python(ProjectLayout(project.root, project.root, project.root))


def test_the_default_branch_is_not_the_feature_branch_that_is_checked_out(project):
    assert default_branch(project.root) == "main"
    project.commit()
    for words in (["branch", "-M", "trunk"], ["switch", "-c", "try-shardctl"]):
        subprocess.run(["git", *words], cwd=project.root, check=True, capture_output=True)
    assert default_branch(project.root) == "trunk"


@pytest.mark.parametrize(
    ("file", "cause"), [("docs/index.md", "holds no Python file"), ("a[1]/test_a.py", "a pattern")]
)
def test_a_folder_that_no_pipeline_could_serve_is_refused(project, monkeypatch, file, cause):
    folder = project.write(file, "").parent
    (folder / "pytest.ini").touch()
    project.commit()
    monkeypatch.chdir(folder)
    with pytest.raises(ShardctlError, match=cause):
        find_layout()
