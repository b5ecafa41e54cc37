"""Finding the test files that pytest would import, and letting it import only some."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import pytest

from ...scheduler.results.events import Walk
from ..runs.checkout import fingerprint
from .compat import (
    Node,
    files_with_named_tests,
    filtering_files,
    has_unknown_arguments,
    name_only_files,
)
from .known_plugins import seeds_of
from .modes import whole_suite_flag, xdist_together
from .naming import Names

_LARGEST_SOURCE = 8 << 20
_GROUPS = re.compile(rb"xdist_group|mark\.dependency|pytest_dependency|mark\.order")
# As in pytest-order's ``after="test_b.py::test_make"``, and pytest-dependency's ``depends``.
_LINK = re.compile(rb"\b(?:after|before|depends)\s*[=(][^)]{0,2000}?\.py::")


class Walker:
    """Has pytest collect only some files, in its usual single pass where that is possible.

    `preset` names them if they are known beforehand. Then each folder's conftest.py and the test
    files load in plain pytest's order. Otherwise the walk comes first, and then `choose`.
    """

    def __init__(
        self,
        names: Names,
        preset: Callable[[], Container[str] | None],
        choose: Callable[[Walk], Collection[str]],
        is_left_to_others: Callable[[Path], bool],
    ) -> None:
        """Files for which `is_left_to_others` holds are never taken."""
        self.searched: list[Path] = []
        self._is_left_to_others = is_left_to_others
        self.taken: list[Node] = []
        self.has_begun = False
        self._names, self._preset, self._choose = names, cache(preset), choose
        self._unopened: list[str] = []
        self._found: list[Node] = []
        self._conftests: dict[Node, ModuleType | None] = {}
        self._filter = contextlib.ExitStack()
        self._unreported_roots: list[Node] | None = None

    def keep_closed(self, session: pytest.Session, is_foreign: Callable[[Path], bool]) -> None:
        """Call before `begin`. An argument that names a test of such a file is not to import it."""
        if named := files_with_named_tests(session):
            self._preset()  # Its answer says which process this is.
            for path, test in name_only_files(session, set(filter(is_foreign, named))):
                self._unopened.append(f"{self._names.path(path)}::{test}")

    def begin(self, session: pytest.Session, roots: list[Node]) -> list[Node]:
        """Returns the nodes that pytest is to collect in place of `roots`."""
        self.has_begun = True
        if has_unknown_arguments(session):  # pytest is about to refuse them.
            return []
        self.searched = [root.path for root in roots if not isinstance(root, pytest.Item)]
        preset = self._preset()
        self._filter.enter_context(filtering_files(session, partial(self._admit, preset or ())))
        if preset is not None:
            self._unreported_roots = list(roots)
            return roots
        with self._filter:
            for root in roots:
                list(session.genitems(root))
        wanted = set(self._choose(self._describe(session.config, roots)))
        self.taken = [node for node in self._found if self._is_wanted(node, wanted)]
        return self.taken

    @property
    def has_left_files_out(self) -> bool:
        return len(self.taken) + len(self.left_to_others) < len(self._found)

    @property
    def left_to_others(self) -> list[Path]:
        return [node.path for node in self._found if self._is_left_to_others(node.path)]

    def before_import(self, file: Node) -> None:
        """``import conftest`` gives the one loaded last, and the walk may have gone further."""
        if conftest := self._conftests.get(file):
            sys.modules["conftest"] = conftest

    def files_after(self, file: Path, patterns: Sequence[str]) -> Iterator[Path]:
        """A guess at the test modules that are imported next. `patterns` is ``python_files``."""
        if self._unreported_roots is not None:  # The walk has come no further than this file.
            later = sorted(path for path in file.parent.glob("*.py") if path > file)
        else:
            taken = [node.path for node in self.taken]
            later = taken[taken.index(file) + 1 :] if file in taken else []
        return (path for path in later if any(map(path.match, patterns)))

    def end(self, config: pytest.Config) -> None:
        """Every file is collected."""
        self.close()
        roots, self._unreported_roots = self._unreported_roots, None
        if roots is not None:
            self._choose(self._describe(config, roots))

    def close(self) -> None:
        self._filter.close()

    def _describe(self, config: pytest.Config, roots: list[Node]) -> Walk:
        selection = self._names.selection(roots, self._unopened)
        return _describe(config, self._names, roots, self._found, selection)

    def _is_wanted(self, node: Node, files: Container[str]) -> bool:
        return self._names.path(node.path) in files and not self._is_left_to_others(node.path)

    def _admit(self, files: Container[str], node: Node) -> bool:
        if _is_plain_text(node):
            return False
        self._found.append(node)
        if not self._is_wanted(node, files):
            self._conftests[node] = sys.modules.get("conftest")
            return False
        self.taken.append(node)
        return True


def _describe(
    config: pytest.Config, names: Names, roots: list[Node], found: list[Node], selection: str
) -> Walk:
    files = {names.path(node.path): node.path for node in found}
    sources = {name: _read(path) for name, path in files.items()}
    grouped = [name for name, source in sources.items() if _mentions_groups(source)]
    linking = next((name for name in grouped if _LINK.search(sources[name])), None)
    folders = {folder for path in files.values() for folder in path.parents}
    for folder in folders:
        if folder.is_relative_to(config.rootpath) and (source := _read(folder / "conftest.py")):
            sources[names.path(folder / "conftest.py")] = source
    searched = [names.path(root.path) for root in roots if isinstance(root, pytest.Directory)]
    flag = whole_suite_flag(config.option)
    return Walk(
        files=list(files),
        roots=[] if config.option.ignore or config.option.ignore_glob else searched,
        grouped=grouped,
        selection=selection,
        checkout=fingerprint(sources),
        own_options=names.own_options(),
        needs_all=f"{flag} looks at every test" if flag else None,
        linking=linking,
        whole_files=xdist_together(config) is not None,
        seeds=seeds_of(config.option),
    )


def _mentions_groups(source: bytes) -> bool:
    return bool(_GROUPS.search(source)) or (b"shardctl" in source and b"group" in source)


def _is_plain_text(node: Node) -> bool:
    """pytest tries every ``test*.txt`` for doctests, also one that a test has just written."""
    if type(node).__name__ != "DoctestTextfile":
        return False
    text = _read(node.path)
    return text.isascii() and b">" not in text  # pytest fails on text that it cannot decode.


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.read() if path.stat().st_size < _LARGEST_SOURCE else b">"
    return b""
