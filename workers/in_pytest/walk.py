"""Finding the test files that pytest would import, without importing them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pytest

from ...scheduler.results.events import Walk
from ..runs.checkout import commit_of, fingerprint
from .modes import whole_suite_flag
from .naming import Names

Node = pytest.Item | pytest.Collector

_LARGEST_SOURCE = 8 << 20


def find_files(session: pytest.Session, roots: list[Node]) -> list[Node]:
    """The nodes below the folders, unexpanded and in pytest's order.

    pytest descends by calling ``session.genitems`` on each child, so standing in for that method
    lets it walk the folders by all its own rules, and stop short of the files.
    """
    descend = session.genitems
    found: list[Node] = []

    def folders_only(node: Node) -> Iterator[pytest.Item]:
        if isinstance(node, pytest.Directory):
            yield from descend(node)
        elif not _is_plain_text(node):
            found.append(node)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(session), "genitems", folders_only)
        for root in roots:
            list(folders_only(root))
    return found


def describe(config: pytest.Config, names: Names, roots: list[Node], found: list[Node]) -> Walk:
    files = {names.path(node.path): node.path for node in found}
    sources = {name: _read(path) for name, path in files.items()}
    grouped = [name for name, source in sources.items() if _mentions_groups(source)]
    folders = {folder for path in files.values() for folder in path.parents}
    for folder in folders:
        if folder.is_relative_to(config.rootpath) and (source := _read(folder / "conftest.py")):
            sources[names.path(folder / "conftest.py")] = source
    commit = commit_of(config.rootpath)
    searched = [names.path(root.path) for root in roots if isinstance(root, pytest.Directory)]
    flag = whole_suite_flag(config.option)
    return Walk(
        files=list(files),
        roots=[] if config.option.ignore or config.option.ignore_glob else searched,
        grouped=grouped,
        selection=names.selection(roots),
        checkout=fingerprint(commit, sources),
        commit=commit,
        needs_all=f"{flag} looks at every test" if flag else None,
    )


def _mentions_groups(source: bytes) -> bool:
    marked = b"xdist_group" in source or b"mark.dependency" in source
    return marked or (b"shardctl" in source and b"group" in source)


def _is_plain_text(node: Node) -> bool:
    """pytest tries every ``test*.txt`` for doctests, also one that a test has just written."""
    return type(node).__name__ == "DoctestTextfile" and b">" not in _read(node.path)


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.read() if path.stat().st_size < _LARGEST_SOURCE else b">"
    return b""
