"""``shardctl import``: other tools' files into the store."""

from __future__ import annotations

import functools
import time
from pathlib import Path

import click

from ...durations.backends import open_store
from ...durations.files import as_unicode, read_bytes
from ...durations.formats import InputFile
from ...durations.formats.importing import TimingsImporter, known_files
from ...durations.project import project_root
from ...durations.store.location import StoreLocation
from ...durations.store.store_file import as_store
from ...durations.updates.changes import Import
from ..options import EXISTING_FILE, format_option, select_option, store_option
from ..output.terminal import print_json, printable, warn
from .import_kinds import read_file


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
    # Only some kinds of file need the store's list of test files, so it is read on demand.
    files_in_store = functools.cache(lambda: known_files(as_store(backend.read(), store)))
    root = project_root()
    savers = []
    for path in files:
        source = InputFile(path, read_bytes(path), warn, select, root, files_in_store)
        savers.append(read_file(source))
    if profile:
        profile = as_unicode(profile)
    with backend.editing(warn) as edit:
        now = time.time()
        importer = TimingsImporter(edit.store, profile, now)
        summaries = [save(importer, store) for save in savers]
        if importer.files:
            edit.changes.append(Import(importer.profile, now, importer.files))
    if output == "json":
        files_json = [summary.json for summary in summaries]
        print_json({"store": as_unicode(str(store)), "files": files_json})
    else:
        click.echo(printable("\n".join(summary.text for summary in summaries)))
