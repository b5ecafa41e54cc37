"""``shardctl import``: other tools' files into the store."""

from __future__ import annotations

import functools
import os
import shlex
import time
from collections.abc import Callable
from pathlib import Path

import click

from ...durations.backends import open_store
from ...durations.files import as_unicode, read_utf8
from ...durations.formats import InputFile, is_own_file, read_timings
from ...durations.formats.importing import Imported, TimingsImporter, known_files
from ...durations.operators.namemap import read_name_map
from ...durations.operators.names import load_names, names_path, save_names
from ...durations.operators.nsys import is_nsys
from ...durations.operators.opperf import read_opperf
from ...durations.operators.storage import save_benchmark
from ...durations.store.location import StoreLocation
from ...durations.store.store_file import as_store, project_root
from ...durations.units import show_count, show_seconds
from ...durations.updates.changes import Import
from ..options import EXISTING_FILE, format_option, select_option, store_option
from ..output.terminal import print_json, printable, warn

Apply = Callable[[TimingsImporter, StoreLocation], tuple[object, str]]
"""Saves what was read from one file, in or beside the store, and reports it as JSON and text."""


def _timings(source: InputFile) -> Apply:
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
    reading = read_timings(source)

    def apply(importer: TimingsImporter, store: StoreLocation) -> tuple[Imported, str]:
        imported = importer.add(source, reading)
        return imported, _describe(imported)

    return apply


def _benchmark(source: InputFile) -> Apply | None:
    benchmark = read_opperf(source)
    if benchmark is None:
        return None

    def apply(importer: TimingsImporter, store: StoreLocation) -> tuple[object, str]:
        benchmark.time = time.time()
        save_benchmark(store, benchmark)
        file, rows = as_unicode(source.path), len(benchmark.rows)
        operators = len({row.operator for row in benchmark.rows})
        return (
            {"file": file, "kind": "operator benchmark", "entries": rows, "operators": operators},
            f"{file}: operator benchmark, {show_count(rows, 'row')}, "
            f"{show_count(operators, 'operator')}\n"
            f"  kept apart from your own figures; see `shardctl ops {shlex.quote(benchmark.name)}`",
        )

    return apply


def _name_map(source: InputFile) -> Apply | None:
    found = read_name_map(source)
    if found is None:
        return None
    load_names(source.root)  # A damaged one is refused before any file is saved.

    def apply(importer: TimingsImporter, store: StoreLocation) -> tuple[object, str]:
        save_names(source.root, load_names(source.root).updated(found.names))
        file, renames, gradients = (
            as_unicode(source.path),
            found.names.renames,
            found.names.gradients,
        )
        fields = {"file": file, "kind": "operator names", "entries": found.operators}
        lines = [
            f"{file}: operator names, {show_count(found.operators, 'operator')}, "
            f"{show_count(len(renames), 'old name')}, {show_count(len(gradients), 'gradient')}",
            f"  saved in {os.path.relpath(names_path(source.root))}; commit it for CI to use",
        ]
        if found.kept:
            lines.append(f"  both old and current, so left as they are: {', '.join(found.kept)}")
        counts = {"renames": len(renames), "gradients": len(gradients), "kept": found.kept}
        return fields | counts, "\n".join(lines)

    return apply


_KINDS: tuple[Callable[[InputFile], Apply | None], ...] = (_benchmark, _name_map, _timings)
"""Each reads and checks a file without writing anything, or returns None for another kind's file.

Timings stay last, since they refuse whatever is left.
"""


@click.command()
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@select_option
@click.option(
    "--profile",
    metavar="NAME",
    help="Record the timings under this hardware profile.  [default: the store's default profile]",
)
@store_option
@format_option("text", "json")
def command(
    files: tuple[Path, ...],
    select: str | None,
    profile: str | None,
    store: StoreLocation,
    output: str,
) -> None:
    """Add the timings that you already have to the store.

    The command reads pytest-split's files, JUnit XML, pytest's report logs and --durations output,
    PyTorch's statistics, CSV, and lines such as `name: 60s`. Give the oldest file first, and `-`
    for standard input. Importing a file a second time changes nothing.

    It also reads opperf reports, and maps from old to new operator names (PaddlePaddle's, or lines
    such as `old: new`).

    \b
    Example:
      shardctl import .test_durations
      shardctl import reports/*.xml
      shardctl import test-times.json --select default/default
      shardctl import op_compat.yaml
    """
    backend = open_store(store)
    known = functools.cache(lambda: known_files(as_store(backend.read(), store)))
    root = project_root()
    pending = [_read(InputFile(path, read_utf8(path), warn, select, root, known)) for path in files]
    with backend.editing(warn) as edit:
        now = time.time()
        importer = TimingsImporter(edit.store, profile and as_unicode(profile), now)
        reports = [apply(importer, store) for apply in pending]
        if importer.files:
            edit.changes.append(Import(importer.profile, now, importer.files))
    if output == "json":
        print_json({"store": as_unicode(str(store)), "files": [fields for fields, _ in reports]})
    else:
        click.echo(printable("\n".join(text for _, text in reports)))


def _read(source: InputFile) -> Apply:
    return next(apply for kind in _KINDS if (apply := kind(source)))


def _describe(imported: Imported) -> str:
    kind = imported.kind + (f" ({imported.selected})" if imported.selected else "")
    found = f"{imported.file}: {kind}, {show_count(imported.entries, imported.unit)}"
    if not imported.entries:
        return f"{found}\n  nothing to add"
    if imported.repeated:
        result = "imported before, so nothing was added"
    else:
        result = f"{imported.added:,} added to profile {imported.profile}"
        if imported.added < imported.entries:
            result += ", which has class totals for the others"
    return (
        f"{found}, {show_seconds(imported.seconds)}\n"
        f"  {imported.known:,} known to the store, {imported.in_checkout:,} in files of this "
        f"checkout; {result}"
    )
