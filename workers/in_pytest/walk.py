"""Finding the test files that pytest would import, without importing them."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

import pytest

from ...scheduler.results.events import Walk
from ..runs.checkout import commit_of, fingerprint
from .compat import Node, nodes_below_folders
from .modes import whole_suite_flag, xdist_together
from .naming import Names

_LARGEST_SOURCE = 8 << 20
_GROUPS = re.compile(rb"xdist_group|mark\.dependency|pytest_dependency|mark\.order")
# As in pytest-order's ``after="test_b.py::test_make"``, and pytest-dependency's ``depends``.
_LINK = re.compile(rb"\b(?:after|before|depends)\s*[=(][^)]{0,2000}?\.py::")


def find_files(session: pytest.Session, roots: list[Node]) -> list[Node]:
    return [node for node in nodes_below_folders(session, roots) if not _is_plain_text(node)]


def describe(config: pytest.Config, names: Names, roots: list[Node], found: list[Node]) -> Walk:
    files = {names.path(node.path): node.path for node in found}
    sources = {name: _read(path) for name, path in files.items()}
    grouped = [name for name, source in sources.items() if _mentions_groups(source)]
    linking = next((name for name in grouped if _LINK.search(sources[name])), None)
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
        linking=linking,
        whole_files=xdist_together(config) is not None,
    )


def _mentions_groups(source: bytes) -> bool:
    return bool(_GROUPS.search(source)) or (b"shardctl" in source and b"group" in source)


def _is_plain_text(node: Node) -> bool:
    """pytest tries every ``test*.txt`` for doctests, also one that a test has just written."""
    return type(node).__name__ == "DoctestTextfile" and b">" not in _read(node.path)


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.read() if path.stat().st_size < _LARGEST_SOURCE else b">"
    return b""
