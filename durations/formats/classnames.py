"""From a report's ``classname`` and ``name`` back to a pytest id.

pytest writes ``tests/test_io.py::TestRead::test_all`` as ``tests.test_io.TestRead`` and
``test_all``, which no longer shows where the folders end and the classes begin.
"""

from __future__ import annotations

import os
from functools import lru_cache

from .reading import InputFile

_MAX_PARTS = 40


class Namer:
    def __init__(self, source: InputFile) -> None:
        self._source = source
        self._holders: dict[tuple[str, str, bool], str] = {}

    def name(self, classname: str, name: str, file: str = "", *, pytest: bool = False) -> str:
        """A pytest id where there is one, else ``[file::]classname::name``."""
        key = ("" if classname == name and not pytest else classname, file, pytest)
        if key not in self._holders:
            self._holders[key] = self._holder(key[0], file.replace("\\", "/"), pytest)
        return f"{self._holders[key]}::{name}" if self._holders[key] else name

    def _holder(self, classname: str, file: str, pytest: bool) -> str:
        file = file.removeprefix("./")
        parts = classname.split(".")
        if classname and len(parts) <= _MAX_PARTS:
            python = pytest or file.endswith(".py")
            found = (
                (python and _split_at(parts, file))
                or self._in_store(parts)
                or self._in_checkout(parts, python)
                or (python and _by_convention(parts))
            )
            if found:
                return "::".join(found)
        return "::".join(dict.fromkeys(filter(None, (file, classname))))

    def _in_store(self, parts: list[str]) -> list[str] | None:
        known = _by_dotted(self._source.known_files())
        for end in range(len(parts), 0, -1):
            if file := known.get(".".join(parts[:end])):
                return [file, *parts[end:]]
        return None

    def _in_checkout(self, parts: list[str], python: bool, folder: str = "") -> list[str] | None:
        """Try each dot as a slash and as a dot, since folders and files may hold dots too."""
        for end in range(1, len(parts) + 1):
            path = folder + ".".join(parts[:end])
            if not parts[end - 1] or "/" in parts[end - 1]:
                return None
            full = os.path.join(self._source.root, path)
            if os.path.isdir(full) and (
                found := self._in_checkout(parts[end:], python, f"{path}/")
            ):
                return found
            if os.path.isfile(f"{full}.py"):
                return [f"{path}.py", *parts[end:]]
            if python and os.path.isfile(full):  # A doctest, or a plugin's own kind of file.
                return [path, *parts[end:]]
        return None


@lru_cache(maxsize=1)  # All files of an import ask about the same store.
def _by_dotted(files: frozenset[str]) -> dict[str, str]:
    return {_dotted(file): file for file in sorted(files)}


def _dotted(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def _split_at(parts: list[str], file: str) -> list[str] | None:
    """Believe `file` only where the class name agrees: an inherited test names its base's file."""
    module = _dotted(file).split(".")
    # --junit-prefix puts parts of its own in front.
    for start in range(len(parts) if file else 0):
        if parts[start : start + len(module)] == module:
            return [file, *parts[start + len(module) :]]
    return None


def _by_convention(parts: list[str]) -> list[str] | None:
    """Modules are called ``test_*`` or ``*_test``, or at least not capitalised like classes."""
    modules = [i for i, part in enumerate(parts) if part.lstrip("_")[:1].islower()]
    named = [i for i, p in enumerate(parts) if p.startswith("test_") or p.endswith("_test")]
    if not modules and not named:
        return None
    end = max(modules + named) + 1
    return ["/".join(parts[:end]) + ".py", *parts[end:]]
