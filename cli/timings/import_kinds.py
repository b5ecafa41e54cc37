"""The kinds of file that ``shardctl import`` reads.

Each file is read and checked first, and saved only once all files have been accepted.
"""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass

from ...durations.files import as_unicode
from ...durations.formats import InputFile, is_own_file, read_timings
from ...durations.formats.importing import Imported, TimingsImporter
from ...durations.operators.namemap import read_name_map
from ...durations.operators.names import load_names, names_path, save_names
from ...durations.operators.nsys import is_nsys
from ...durations.operators.opperf import read_opperf
from ...durations.operators.storage import save_benchmark
from ...durations.store.location import StoreLocation
from ...durations.units import show_count, show_seconds


@dataclass(frozen=True)
class ImportSummary:
    """What the command prints about one file."""

    json: object
    text: str


SaveFile = Callable[[TimingsImporter, StoreLocation], ImportSummary]
"""Saves what was read from one file, in the store or beside it."""


def read_file(source: InputFile) -> SaveFile:
    """Read and check a file of any kind, and write nothing. Return the function that saves it."""
    # Timings come last, because their reader refuses every file that it does not know.
    return _read_benchmark(source) or _read_name_map(source) or _read_timings(source)


def _read_benchmark(source: InputFile) -> SaveFile | None:
    benchmark = read_opperf(source)
    if benchmark is None:
        return None

    def save(importer: TimingsImporter, store: StoreLocation) -> ImportSummary:
        benchmark.time = time.time()
        save_benchmark(store, benchmark)
        file = as_unicode(source.path)
        rows = len(benchmark.rows)
        operators = len({row.operator for row in benchmark.rows})
        text = (
            f"{file}: operator benchmark, {show_count(rows, 'row')}, "
            f"{show_count(operators, 'operator')}\n"
            f"  kept apart from your own figures; see `shardctl ops {shlex.quote(benchmark.name)}`"
        )
        json = {"file": file, "kind": "operator benchmark", "entries": rows, "operators": operators}
        return ImportSummary(json, text)

    return save


def _read_name_map(source: InputFile) -> SaveFile | None:
    name_map = read_name_map(source)
    if name_map is None:
        return None
    load_names(source.root)  # If the project's saved map is damaged, fail before saving any file.

    def save(importer: TimingsImporter, store: StoreLocation) -> ImportSummary:
        save_names(source.root, load_names(source.root).updated(name_map.names))
        file = as_unicode(source.path)
        renames = len(name_map.names.renames)
        gradients = len(name_map.names.gradients)
        lines = [
            f"{file}: operator names, {show_count(name_map.operators, 'operator')}, "
            f"{show_count(renames, 'old name')}, {show_count(gradients, 'gradient')}",
            f"  saved in {os.path.relpath(names_path(source.root))}; commit it for CI to use",
        ]
        if name_map.kept:
            lines.append(f"  both old and current, so left as they are: {', '.join(name_map.kept)}")
        json = {
            "file": file,
            "kind": "operator names",
            "entries": name_map.operators,
            "renames": renames,
            "gradients": gradients,
            "kept": name_map.kept,
        }
        return ImportSummary(json, "\n".join(lines))

    return save


def _read_timings(source: InputFile) -> SaveFile:
    if is_own_file(source.data):
        raise source.error(
            "is one of shardctl's own files",
            hint="add a store with `shardctl store join`, and a run log with `shardctl merge`",
        )
    if is_nsys(source.data):
        raise source.error(
            "is a report of Nsight Systems, which times kernels and not tests",
            hint="attach it to its test with `shardctl profile TEST --from FILE`",
        )
    timings = read_timings(source)

    def save(importer: TimingsImporter, store: StoreLocation) -> ImportSummary:
        imported = importer.add(source, timings)
        return ImportSummary(imported, _describe_timings(imported))

    return save


def _describe_timings(imported: Imported) -> str:
    kind = imported.kind
    if imported.selected:
        kind += f" ({imported.selected})"
    heading = f"{imported.file}: {kind}, {show_count(imported.entries, imported.unit)}"
    if not imported.entries:
        return f"{heading}\n  nothing to add"
    if imported.repeated:
        result = "imported before, so nothing was added"
    else:
        result = f"{imported.added:,} added to profile {imported.profile}"
        if imported.added < imported.entries:
            result += ", which has class totals for the others"
    return (
        f"{heading}, {show_seconds(imported.seconds)}\n"
        f"  {imported.known:,} known to the store, {imported.in_checkout:,} in files of this "
        f"checkout; {result}"
    )
