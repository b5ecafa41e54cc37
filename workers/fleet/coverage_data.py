"""coverage.py's measurements as JSON, so that they can travel between checkouts."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from ..installed import INSTALL_FOLDERS


class FileMeasurement(Struct, omit_defaults=True):
    """What ran of one file in one context."""

    path: str
    below: str = ""
    """Where `path` starts: "project", "imports" for a folder of ``sys.path``, or "" as it is."""
    context: str = ""
    lines: list[int] | None = None
    arcs: list[tuple[int, int]] | None = None
    tracer: str = ""


def export(data: Any, root: Path) -> list[FileMeasurement]:
    """The contents of a ``CoverageData``, with paths that hold in any checkout."""
    measured = []
    has_contexts = any(data.measured_contexts())
    for file in sorted(data.measured_files()):
        path, below = _portable(file, root)
        data.set_query_contexts(None)
        contexts = _contexts_of(data, file) if has_contexts else set()
        for context in contexts or {""}:
            if has_contexts:
                data.set_query_context(context)
            part = FileMeasurement(path, below, context, tracer=data.file_tracer(file) or "")
            if data.has_arcs():
                part.arcs = data.arcs(file) or []
            else:
                part.lines = data.lines(file) or []
            measured.append(part)
    data.set_query_contexts(None)
    return measured


def add_to(data: Any, measured: Iterable[FileMeasurement], root: Path) -> None:
    """Add what another machine has exported to a ``CoverageData``."""
    for part in measured:
        file = _local(part, root)
        data.set_context(part.context)
        if part.arcs is not None:
            data.add_arcs({file: part.arcs})
        else:
            data.add_lines({file: part.lines or []})
        data.touch_file(file, part.tracer)


def _contexts_of(data: Any, file: str) -> set[str]:
    contexts: set[str] = set()
    for contexts_of_line in data.contexts_by_lineno(file).values():
        contexts.update(contexts_of_line)
    return contexts


def _portable(file: str, root: Path) -> tuple[str, str]:
    """The `path` and `below` of a `FileMeasurement` for a file of this machine."""
    path = Path(file)
    import_folders = [(Path(os.path.realpath(folder)), "imports") for folder in sys.path]
    project = (Path(os.path.realpath(root)), "project")
    # A virtual environment may lie within the project on one machine, and elsewhere on another.
    installed = [
        (folder, below) for folder, below in import_folders if folder.name in INSTALL_FOLDERS
    ]
    for folder, below in [*installed, project, *import_folders]:
        if path.is_relative_to(folder):
            return str(path.relative_to(folder)), below
    return file, ""


def _local(part: FileMeasurement, root: Path) -> str:
    """Where the file lies on this machine."""
    if not part.below:
        return part.path
    if part.below == "imports":
        for folder in sys.path:
            if Path(folder, part.path).exists():
                return os.path.realpath(Path(folder, part.path))
    return os.path.realpath(root / part.path)
