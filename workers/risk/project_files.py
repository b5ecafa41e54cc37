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
    """Tells the project's own code from other code, also where the project is installed."""

    def __init__(self, root: Path) -> None:
        top = top_of_checkout(root)
        self._top = os.path.join(top, "")
        self._packages: dict[str, Path] = {}
        for start in (top, Path(os.path.realpath(root))):
            for folder in _SOURCE_FOLDERS:
                for init_file in (start / folder).glob("*/__init__.py"):
                    self._packages[init_file.parent.name] = init_file.parent
        self._names: dict[str, str | None] = {}

    def may_be_own(self, code: CodeType) -> bool:
        """Judge by the file's name alone, which is safe while a fixture has patched `os`."""
        if code.co_filename in self._names:
            return self._names[code.co_filename] is not None
        return self._source_of(code.co_filename) is not None

    def name(self, file: str) -> str | None:
        """The file's path in the checkout, or None for code that is not the project's."""
        if file not in self._names:
            source = self._source_of(file)
            path = os.path.realpath(source) if source else ""
            is_own = path.startswith(self._top)
            self._names[file] = clean(path.removeprefix(self._top)) if is_own else None
        return self._names[file]

    def _source_of(self, file: str) -> str | None:
        """Map an installed copy of the project's file to its source. None for others' code."""
        for folder in INSTALL_FOLDERS:
            _, _, installed_path = file.partition(f"/{folder}/")
            package, _, rest = installed_path.partition("/")
            if package in self._packages:
                return f"{self._packages[package]}/{rest}"
        if is_installed(file) or file.startswith("<"):
            return None
        return file
