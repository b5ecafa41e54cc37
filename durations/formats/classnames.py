"""From a report's ``classname`` and ``name`` back to a pytest id.

pytest writes ``tests/test_io.py::TestRead::test_all`` as ``tests.test_io.TestRead`` and
``test_all``, which no longer shows where the folders end and the classes begin.
"""

from __future__ import annotations

import os
from functools import lru_cache

from .reading import InputFile

_MAX_PARTS = 40
"""A class name with more dots is no path. The search of the checkout tries each dot two ways."""


class IdBuilder:
    """Makes test ids for the rows of one report, and looks each class name up only once."""

    def __init__(self, source: InputFile) -> None:
        self._source = source
        self._prefixes: dict[tuple[str, str, bool], str] = {}

    def test_id(
        self, classname: str, name: str, file: str = "", *, from_pytest: bool = False
    ) -> str:
        """A pytest id where there is one, else ``[file::]classname::name``."""
        if classname == name and not from_pytest:  # Some runners repeat the name as the class.
            classname = ""
        key = (classname, file, from_pytest)
        if key not in self._prefixes:
            self._prefixes[key] = self._prefix(classname, file, from_pytest)
        prefix = self._prefixes[key]
        return f"{prefix}::{name}" if prefix else name

    def _prefix(self, classname: str, file: str, from_pytest: bool) -> str:
        """The part of an id before the test's own name."""
        file = file.replace("\\", "/").removeprefix("./")
        parts = classname.split(".")
        if classname and len(parts) <= _MAX_PARTS:
            is_python = from_pytest or file.endswith(".py")
            file_and_classes = self._file_and_classes(parts, file, is_python)
            if file_and_classes:
                return "::".join(file_and_classes)
        if file and classname and file != classname:
            return f"{file}::{classname}"
        return file or classname

    def _file_and_classes(self, parts: list[str], file: str, is_python: bool) -> list[str] | None:
        """Ask the report, the store, the checkout and naming habits, the surest first."""
        found = _split_at_file(parts, file) if is_python else None
        if found is None:
            found = self._in_store(parts)
        if found is None:
            found = self._in_checkout(parts, is_python)
        if found is None and is_python:
            found = _by_convention(parts)
        return found

    def _in_store(self, parts: list[str]) -> list[str] | None:
        known = _by_dotted_name(self._source.known_files())
        for end in range(len(parts), 0, -1):
            if file := known.get(".".join(parts[:end])):
                return [file, *parts[end:]]
        return None

    def _in_checkout(self, parts: list[str], is_python: bool, folder: str = "") -> list[str] | None:
        """Try each dot as a slash and as a dot, since folders and files may hold dots too."""
        for end, last_part in enumerate(parts, 1):
            if not last_part or "/" in last_part:
                return None
            path = folder + ".".join(parts[:end])
            full_path = os.path.join(self._source.root, path)
            if os.path.isdir(full_path):
                found = self._in_checkout(parts[end:], is_python, f"{path}/")
                if found:
                    return found
            if os.path.isfile(f"{full_path}.py"):
                return [f"{path}.py", *parts[end:]]
            if is_python and os.path.isfile(full_path):  # A doctest, or a plugin's kind of file.
                return [path, *parts[end:]]
        return None


@lru_cache(maxsize=1)  # All files of an import ask about the same store.
def _by_dotted_name(files: frozenset[str]) -> dict[str, str]:
    return {_dotted_name(file): file for file in sorted(files)}


def _dotted_name(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def _split_at_file(parts: list[str], file: str) -> list[str] | None:
    """Believe `file` only where the class name agrees: an inherited test names its base's file."""
    if not file:
        return None
    module = _dotted_name(file).split(".")
    # --junit-prefix puts parts of its own in front.
    for start in range(len(parts)):
        end = start + len(module)
        if parts[start:end] == module:
            return [file, *parts[end:]]
    return None


def _by_convention(parts: list[str]) -> list[str] | None:
    """End the path at the last part that is named like a module."""
    for end in range(len(parts), 0, -1):
        if _looks_like_module(parts[end - 1]):
            return ["/".join(parts[:end]) + ".py", *parts[end:]]
    return None


def _looks_like_module(part: str) -> bool:
    """Modules are called ``test_*`` or ``*_test``, or at least are not capitalised like classes."""
    first_letter = part.lstrip("_")[:1]
    return first_letter.islower() or part.startswith("test_") or part.endswith("_test")
