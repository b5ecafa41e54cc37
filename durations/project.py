"""A project's root, and the ``.shardctl`` folder in it."""

from __future__ import annotations

import os
from pathlib import Path

from .errors import ShardctlError
from .files import exists, read_utf8
from .writing import cannot_write, write_atomic

FOLDER = ".shardctl"
STORE_NAME = "durations.json"

_PYTEST_FILES = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}
"""The files that make a folder pytest's rootdir, each with the text that it must hold for that."""


def project_root(here: Path | None = None) -> Path:
    """The folder that holds ``.shardctl``: pytest's rootdir, found without starting pytest."""
    try:
        here = here or Path.cwd()
    except OSError as error:
        raise ShardctlError(
            f"the current folder cannot be found: {error.strerror}", hint="change to the project"
        ) from error
    if os.path.isdir(here / FOLDER):
        return here
    folders = (here, *here.parents)
    for folder in folders:
        for name, section in _PYTEST_FILES.items():
            if os.path.isfile(folder / name) and section.encode() in read_utf8(folder / name):
                return folder
    for name in ("pyproject.toml", "setup.py"):
        for folder in folders:
            if os.path.isfile(folder / name):
                return folder
    return here


def store_path(root: Path) -> Path:
    return root / FOLDER / STORE_NAME


def make_folder(folder: Path) -> None:
    """Create a folder, and have git see nothing but the store in the ``.shardctl`` above it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
    for parent in (folder, *folder.parents):
        if parent.name == FOLDER:
            if not exists(parent / ".gitignore"):
                write_atomic(parent / ".gitignore", f"*\n!{STORE_NAME}\n".encode())
            return
