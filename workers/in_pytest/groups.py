"""Tests that need each other although no group is declared, and so must share a process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import ModuleType

import pytest

from ...durations.ids import file_of, function_of, scopes_of
from ...scheduler.ties import Ties
from .compat import imported_module

_DEPENDENCY = "pytest-dependency"
"""The one group of all files that use that plugin."""

_NAMING_KEYWORDS = {"order": ("after", "before"), "dependency": ("depends",)}
"""By marker, the keywords whose values name other tests."""


def groups_of(items: Mapping[str, pytest.Item], declared: Mapping[str, str]) -> dict[str, str]:
    """The group of each test that has one. `declared` has those that markers name."""
    ties = Ties()
    finder = _TestFinder(items)
    files: dict[str, dict[str, pytest.Item]] = defaultdict(dict)
    for test, item in items.items():
        files[file_of(test)][test] = item
    # The NUL sorts first, so that a group's name leads its tests.
    for test, group in declared.items():
        ties.tie(test, f"\0{group}")
    for file, members in files.items():
        if file_group := _group_of_file(file, members):
            for test in members:
                ties.tie(test, f"\0{file_group}")
    for test, item in items.items():
        for named in _named_by(item):
            for other in finder.find(named, file_of(test)):
                ties.tie(test, other)
    return {test: ties.leader(test).removeprefix("\0") for test in items if test in ties}


def _group_of_file(file: str, members: Mapping[str, pytest.Item]) -> str | None:
    """The group of a file whose tests must all stay together, or None for any other file."""
    first = next(iter(members.values()))
    module = first.getparent(pytest.Module)
    if module is None:
        # Not Python: a notebook's cells share a kernel, and a document's examples their names.
        return file if len(members) > 1 else None
    # pytest-dependency skips a test unless those that it names have passed in its process. Either
    # end of such a link may lack the marker, so the whole file is kept.
    marked = any(item.get_closest_marker("dependency") for item in members.values())
    if marked or _imports_dependency(imported_module(module)):
        return _DEPENDENCY
    return None


def _imports_dependency(module: ModuleType | None) -> bool:
    names = vars(module) if module is not None else {}
    depends = names.get("depends")
    is_theirs = getattr(depends, "__module__", None) == "pytest_dependency"
    return is_theirs or "pytest_dependency" in names


def _named_by(item: pytest.Item) -> Iterator[str]:
    """The tests that pytest-order's or pytest-dependency's marker names."""
    for mark in item.iter_markers():
        keys = _NAMING_KEYWORDS.get(mark.name, ())
        for key in keys:
            named = mark.kwargs.get(key) or ()
            if isinstance(named, str):
                yield named
            else:
                yield from map(str, named)


class _TestFinder:
    """Finds tests by the end of their id, their function's or their class's."""

    def __init__(self, items: Mapping[str, pytest.Item]) -> None:
        self._tests = items
        self._by_last_part: dict[str, list[str]] = defaultdict(list)

    def find(self, name: str, own_file: str) -> list[str]:
        """The tests that a marker in `own_file` means by this name."""
        if not self._by_last_part:  # Most suites name no test, and need no index.
            for test in self._tests:
                for scope in scopes_of(test):
                    self._by_last_part[scope.rpartition("::")[2]].append(test)
        last_part = function_of(f"::{name}").rpartition("::")[2]
        candidates = self._by_last_part.get(last_part, [])
        if ".py::" not in name:
            candidates = [test for test in candidates if file_of(test) == own_file]
        return [test for test in candidates if _ends_with(test, name)]


def _ends_with(test: str, name: str) -> bool:
    ends = (f"::{name}", f"/{name}")
    return any(scope == name or scope.endswith(ends) for scope in (test, *scopes_of(test)))
