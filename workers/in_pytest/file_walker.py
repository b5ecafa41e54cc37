"""Finding the test files that pytest would import, and letting it import only some."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import pytest

from ...scheduler.results.events import Walk
from .compat import (
    Node,
    files_with_named_tests,
    filtering_files,
    has_unknown_arguments,
    name_only_files,
)
from .naming import NodeNames
from .walk_summary import read_source, summarize_walk


class FileWalker:
    """Has pytest collect only some files, in its usual single pass where that is possible.

    `preset` names them if they are known beforehand. Then each folder's conftest.py and the test
    files load in plain pytest's order. Otherwise the walk comes first, and then `choose`.
    """

    def __init__(
        self,
        names: NodeNames,
        preset: Callable[[], Container[str] | None],
        choose: Callable[[Walk], Collection[str]],
        is_left_to_others: Callable[[Path], bool],
    ) -> None:
        """Files for which `is_left_to_others` holds are never taken."""
        self.searched: list[Path] = []
        """The folders and files that pytest's arguments name."""
        self._is_left_to_others = is_left_to_others
        self.taken: list[Node] = []
        """The files that this process imports."""
        self.has_begun = False
        self._names = names
        self._preset = cache(preset)
        self._choose = choose
        self._unopened: list[str] = []
        """The tests that arguments name in files which this process must not import."""
        self._found: list[Node] = []
        """Every file that the walk has met, taken or not."""
        self._conftests: dict[Node, ModuleType | None] = {}
        """For each file that the walk has passed over, what ``import conftest`` gave then."""
        self._filter = contextlib.ExitStack()
        self._unreported_roots: list[Node] | None = None
        """With a preset, the walk's roots until `end` has reported the walk."""

    def keep_closed(self, session: pytest.Session, is_foreign: Callable[[Path], bool]) -> None:
        """Keep an argument that names a test from importing a foreign file. Call before `begin`."""
        if named := files_with_named_tests(session):
            self._preset()  # Its answer says which process this is.
            foreign = {path for path in named if is_foreign(path)}
            for path, test in name_only_files(session, foreign):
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
        # No file is admitted yet, so this only walks the folders.
        with self._filter:
            for root in roots:
                list(session.genitems(root))
        wanted = set(self._choose(self._summarize(session.config, roots)))
        self.taken = [node for node in self._found if self._is_wanted(node, wanted)]
        return self.taken

    @property
    def has_left_files_out(self) -> bool:
        """Whether files were left out for another reason than that they need a special process."""
        return len(self.taken) + len(self.left_to_others) < len(self._found)

    @property
    def left_to_others(self) -> list[Path]:
        return [node.path for node in self._found if self._is_left_to_others(node.path)]

    def before_import(self, file: Node) -> None:
        """Restore the ``conftest`` module that plain pytest has at this file's import.

        ``import conftest`` gives the one loaded last, and the walk may have gone further.
        """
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
        """Call when every file is collected. With a preset, the walk is reported only now."""
        self.close()
        roots = self._unreported_roots
        self._unreported_roots = None
        if roots is not None:
            self._choose(self._summarize(config, roots))

    def close(self) -> None:
        self._filter.close()

    def _summarize(self, config: pytest.Config, roots: list[Node]) -> Walk:
        selection = self._names.selection(roots, self._unopened)
        return summarize_walk(config, self._names, roots, self._found, selection)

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


def _is_plain_text(node: Node) -> bool:
    """Whether a node is a text file without doctests.

    pytest tries every ``test*.txt`` for doctests, also one that a test has just written.
    """
    if type(node).__name__ != "DoctestTextfile":
        return False
    text = read_source(node.path)
    return text.isascii() and b">" not in text  # pytest fails on text that it cannot decode.
