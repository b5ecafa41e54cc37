"""``shardctl export``: the current estimates for other tools."""

from __future__ import annotations

from pathlib import Path

import click

from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.estimates.history import History
from ...durations.estimates.loading import load_timings
from ...durations.formats.exporting import FORMATS, export
from ...durations.project import project_root
from ...durations.store.contents import StoreContents
from ...durations.store.location import StoreLocation
from ...durations.updates.maintenance import check_profile
from ...durations.writing import write_atomic
from ..options import (
    FILE,
    Duration,
    durations_option,
    format_option,
    profile_option,
    select_option,
    store_option,
)
from ..output.terminal import note, print_document, warn
from .sources import require_store


@click.command()
@format_option(
    *FORMATS,
    help="Write this format: a JSON object of seconds by test (flat), pytest-split's "
    ".test_durations, a CSV table, or PyTorch's list of slow tests.",
)
@click.option(
    "--threshold",
    type=Duration(),
    help="Include only the tests that take longer than this.  "
    "[default: 60s for pytorch-slow, otherwise all tests]",
)
@click.option("--out", type=FILE, help="Write to this file instead of printing.")
@profile_option
@durations_option
@select_option
@store_option
def command(
    output: str,
    threshold: float | None,
    out: Path | None,
    profile: str | None,
    durations: Path | None,
    select: str | None,
    store: StoreLocation,
) -> None:
    """Print each test's estimated duration, for use in other tools.

    \b
    Example:
      shardctl export --format flat
      shardctl export --format pytest-split --out .test_durations
      shardctl export --format pytorch-slow --threshold 2m
    """
    if durations is None:
        require_store(store)
    backend = open_store(store)
    if out is not None and out.resolve() in map(Path.resolve, backend.local_files()):
        raise ShardctlError(f"{out}: is the store itself", hint="give --out another path")
    content, _ = load_timings(backend, durations, select=select, root=project_root(), warn=warn)
    if isinstance(content, StoreContents):
        check_profile(content, profile)
    text = export(History.of(content, profile).seconds, output, threshold=threshold, warn=warn)
    if out is None or str(out) == "-":
        print_document(text)
    else:
        # Without a byte-order mark, Excel reads a CSV file in the system's own encoding.
        needs_byte_order_mark = output == "csv" and not text.isascii()
        write_atomic(out, text.encode("utf-8-sig" if needs_byte_order_mark else "utf-8"))
        note(f"wrote {out}")
