"""What ``init`` finds out about a project: its place in the repository, its branch, its Python."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ...durations.errors import ShardctlError, quote
from ...durations.files import exists, holds_file, read_text
from ...durations.project import project_root
from ...durations.settings.lookup import parse_toml
from ...workers.runs.checkout import git
from ..output.terminal import warn

_OLDEST_MINOR = 11
_NEWEST_TESTED_MINOR = 14

# Each CI system reads the paths of artifacts and caches as patterns, with no common way to escape.
_SPECIAL_IN_PATTERNS = re.compile(r"[$*?\[\]{};\\]|^[!#~ ]")
# Such a path has no "--" of its own, so that can stand for "/".
_FITS_IN_A_NAME = re.compile(r"[a-z0-9_]+(?:[-/][a-z0-9_]+)*")


@dataclass(frozen=True)
class ProjectLayout:
    repository: Path
    """The top of the checkout, where CI looks for a pipeline."""
    root: Path
    """The folder that holds ``.shardctl``. Usually that is pytest's rootdir."""
    folder: Path
    """Where the user runs pytest: the root, or a folder below it."""

    @property
    def subfolder(self) -> str:
        """The path from the repository to the folder. Empty if they are the same."""
        return _path_between(self.repository, self.folder)

    @property
    def root_in_repository(self) -> str:
        return _path_between(self.repository, self.root)

    @property
    def folder_in_root(self) -> str:
        return _path_between(self.root, self.folder)

    @property
    def name(self) -> str:
        """For files and jobs. Each folder of a repository has another."""
        if not self.subfolder:
            return "shardctl"
        if _FITS_IN_A_NAME.fullmatch(self.subfolder):
            return "shardctl-" + self.subfolder.replace("/", "--")
        words = re.findall(r"[a-z0-9_]+", self.subfolder.lower())
        digest = hashlib.sha256(os.fsencode(self.subfolder)).hexdigest()[:6]
        return "-".join(["shardctl", *words, digest])

    def folders_upwards(self) -> list[Path]:
        """The folder, and each one above it within the repository."""
        folders = [self.folder, *self.folder.parents]
        return [folder for folder in folders if folder.is_relative_to(self.repository)]

    def folders_up_to_root(self) -> list[Path]:
        return [folder for folder in self.folders_upwards() if folder.is_relative_to(self.root)]


def _path_between(outer: Path, inner: Path) -> str:
    return "/".join(inner.relative_to(outer).parts)


def find_layout() -> ProjectLayout:
    root = project_root().resolve()
    folder = Path.cwd().resolve()
    top = git(folder, "rev-parse", "--show-toplevel")
    repository = Path(top.removesuffix("\n")).resolve() if top else root
    if not root.is_relative_to(repository):  # A settings file above the checkout is not in CI.
        root = folder
    layout = ProjectLayout(repository, root, folder)

    if not holds_file(root, (".py",)):
        raise ShardctlError(f"{root}: holds no Python file", hint="run this in your project")
    if _SPECIAL_IN_PATTERNS.search(layout.subfolder) or not layout.subfolder.isprintable():
        raise ShardctlError(
            f"CI systems would take the folder {quote(layout.subfolder)} for a pattern",
            hint="give it a name of letters, digits, spaces and . _ -",
        )
    return layout


def default_branch(repository: Path) -> str:
    """The one that the remote names, or else one with a usual name, or else the current one."""
    remote_head = git(repository, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    if remote_head:
        return remote_head.strip().removeprefix("refs/remotes/origin/")
    for namespace in ("refs/remotes/origin", "refs/heads"):
        for branch in ("main", "master", "trunk", "develop"):
            if git(repository, "show-ref", "--verify", f"{namespace}/{branch}"):
                return branch
    current = git(repository, "branch", "--show-current") or ""
    return current.strip() or "main"


def read_pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    if not exists(path):
        return {}
    return parse_toml(read_text(path).encode(), path)


def table_at(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    """A nested table. One that is missing, or is no table, counts as empty."""
    for key in keys:
        value = document.get(key)
        document = value if isinstance(value, dict) else {}
    return document


def check_python(version: str) -> str:
    """Check ``--python``."""
    minor = re.fullmatch(r"3\.([0-9]{1,3})(?:\.[0-9]+)?", version)
    if minor is None or int(minor[1]) < _OLDEST_MINOR:
        raise ShardctlError(
            f"--python {quote(version)} is no version that shardctl runs on",
            hint=f"give 3.{_OLDEST_MINOR} or a later one",
        )
    return version


def choose_python(layout: ProjectLayout) -> str:
    """The project's pinned version, or else the one in use, or else the oldest that it allows."""
    pinned = _pinned_minor(layout)
    if pinned is not None and pinned >= _OLDEST_MINOR:
        return f"3.{pinned}"
    if pinned is not None:
        warn(f".python-version names 3.{pinned}, but shardctl needs 3.{_OLDEST_MINOR} or later")

    requirement = _required_python(layout)
    try:
        allowed = SpecifierSet(requirement)
    except InvalidSpecifier:  # pip will report it.
        allowed = SpecifierSet()
    for minor in (sys.version_info.minor, *range(_OLDEST_MINOR, _NEWEST_TESTED_MINOR + 1)):
        # CI takes the newest patch release, for which 99 stands.
        if f"3.{minor}.99" in allowed:
            return f"3.{minor}"
    raise ShardctlError(
        f"requires-python is {quote(requirement)}, which fits no Python that shardctl knows",
        hint=f"give one with --python; shardctl needs 3.{_OLDEST_MINOR} or later",
    )


def _required_python(layout: ProjectLayout) -> str:
    for folder in layout.folders_up_to_root():
        project = table_at(read_pyproject(folder), "project")
        if "requires-python" in project:
            return str(project["requires-python"])
    return ""


def _pinned_minor(layout: ProjectLayout) -> int | None:
    for folder in layout.folders_upwards():
        path = folder / ".python-version"
        if path.is_file():
            # The file may also hold comments, or the name of an environment.
            version = re.search(r"^\s*(?:c?python-?)?3\.([0-9]{1,3})", read_text(path), re.M)
            return int(version[1]) if version else None
    return None
