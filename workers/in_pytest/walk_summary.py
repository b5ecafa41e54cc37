"""What can be told of a suite from the text of its files, before any of them is imported."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

import pytest

from ...scheduler.results.events import Walk
from ..runs.checkout import fingerprint
from .compat import (
    Node,
)
from .known_plugins import seeds_of
from .modes import whole_suite_flag, xdist_together
from .naming import NodeNames

_LARGEST_SOURCE_BYTES = 8 << 20

_GROUP_MARKERS = re.compile(rb"xdist_group|mark\.dependency|pytest_dependency|mark\.order")

# As in pytest-order's ``after="test_b.py::test_make"``, and pytest-dependency's ``depends``.
_LINK_TO_OTHER_FILE = re.compile(rb"\b(?:after|before|depends)\s*[=(][^)]{0,2000}?\.py::")


def summarize_walk(
    config: pytest.Config, names: NodeNames, roots: list[Node], found: list[Node], selection: str
) -> Walk:
    """Describe the files that were `found` under the `roots`, and the options that bear on them."""
    files = {names.path(node.path): node.path for node in found}
    sources = {name: read_source(path) for name, path in files.items()}
    grouped = [name for name, source in sources.items() if _mentions_groups(source)]
    linking = next((name for name in grouped if _LINK_TO_OTHER_FILE.search(sources[name])), None)
    for conftest in _possible_conftests(files.values(), config.rootpath):
        if source := read_source(conftest):
            sources[names.path(conftest)] = source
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


def _possible_conftests(files: Iterable[Path], root: Path) -> list[Path]:
    """Where a conftest.py within the rootdir would apply to one of these files."""
    folders: set[Path] = set()
    for file in files:
        folders.update(file.parents)
    return [folder / "conftest.py" for folder in folders if folder.is_relative_to(root)]


def _mentions_groups(source: bytes) -> bool:
    return bool(_GROUP_MARKERS.search(source)) or (b"shardctl" in source and b"group" in source)


def read_source(path: Path) -> bytes:
    """A file's bytes, or none if it cannot be read.

    A file that is too large reads as ">", so that it is not taken for a text without doctests.
    """
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.read() if path.stat().st_size < _LARGEST_SOURCE_BYTES else b">"
    return b""
