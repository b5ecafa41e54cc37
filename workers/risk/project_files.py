"""Naming running code by its file's path in the checkout, as git does."""

from __future__ import annotations

import os
from pathlib import Path
from types import CodeType

from ..installed import INSTALL_FOLDERS, is_installed
from ..runs.checkout import top_of_checkout
from ..text import clean

_SOURCE_FOLDERS = ("", "src", "python", "lib")
"""Where a project keeps the packages that it installs."""


class ProjectFiles:
    def __init__(self, root: Path) -> None:
        top = top_of_checkout(root)
        self._top = os.path.join(top, "")
        self._packages = {
            marker.parent.name: marker.parent
            for start in (top, Path(os.path.realpath(root)))
            for folder in _SOURCE_FOLDERS
            for marker in (start / folder).glob("*/__init__.py")
        }
        self._names: dict[str, str | None] = {}

    def may_be_own(self, code: CodeType) -> bool:
        """It looks only at the name, and so can be asked while a fixture has patched `os`."""
        if code.co_filename in self._names:
            return self._names[code.co_filename] is not None
        return self._source_of(code.co_filename) is not None

    def name(self, file: str) -> str | None:
        """None for code that is not the project's."""
        if file not in self._names:
            source = self._source_of(file)
            path = os.path.realpath(source) if source else ""
            is_own = path.startswith(self._top)
            self._names[file] = clean(path.removeprefix(self._top)) if is_own else None
        return self._names[file]

    def _source_of(self, file: str) -> str | None:
        """For an installed copy of one of its packages, the file that the copy was made from."""
        for folder in INSTALL_FOLDERS:
            package, _, rest = file.partition(f"/{folder}/")[2].partition("/")
            if package in self._packages:
                return f"{self._packages[package]}/{rest}"
        return None if is_installed(file) or file.startswith("<") else file
