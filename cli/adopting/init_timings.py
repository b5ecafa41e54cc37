"""Giving a new pipeline's first run the timings that the project has already."""

from __future__ import annotations

import os
import shlex
import time
from pathlib import Path

import click

from ...durations.errors import ShardctlError
from ...durations.files import exists, read_bytes
from ...durations.formats import InputFile, read_timings
from ...durations.formats.importing import TimingsImporter
from ...durations.project import store_path
from ...durations.store.contents import StoreContents
from ...durations.store.location import StoreLocation
from ...workers.runs.checkout import git
from ..output.terminal import warn
from ..timings import import_
from .init_project import ProjectLayout

# The most telling first: a file that was kept for splitting, and then the report of some run.
_USUAL_FILES = (
    ".test_durations",
    ".test_durations.json",
    "test_durations.json",
    "tests/.test_durations",
    ".github/.test_durations",
    "junit.xml",
    "test-results.xml",
    "report.xml",
)


def bring_timings(layout: ProjectLayout, given: Path | None, store: StoreLocation) -> list[str]:
    """Import a timing file, and return what the user has left to do about the store."""
    root = layout.root
    file = given or _find_timing_file(layout)
    if not isinstance(store, Path):
        return _steps_for_bucket(root, file, str(store))

    if file is not None:
        try:
            click.get_current_context().invoke(import_.command, files=(file,), store=store)
        except ShardctlError as error:
            if given is not None:
                raise
            warn(f"no timings were imported: {error}")
    if store != store_path(root):
        warn(f"the pipeline keeps only .shardctl/durations.json up to date, and not {store}")
    if not exists(store):
        return []

    # `git add` skips a file that is ignored, and many projects ignore all of .shardctl.
    is_ignored = git(root, "check-ignore", "--", str(store.absolute())) is not None
    add = "git add --force" if is_ignored else "git add"
    return [f"Commit the timings, for CI to start from: {add} {_as_argument(store)}"]


def _find_timing_file(layout: ProjectLayout) -> Path | None:
    for folder in layout.folders_up_to_root():
        for name in _USUAL_FILES:
            file = Path(os.path.relpath(folder / name))
            if os.path.isfile(file) and _times_this_project(file, layout.root):
                return file
    return None


def _times_this_project(file: Path, root: Path) -> bool:
    """A file with a usual name may be the report of another language's tests."""
    trial = TimingsImporter(StoreContents(), None, time.time())
    try:
        # The real import repeats any warning, so the trial drops them.
        source = InputFile(file, read_bytes(file), warn=lambda _: None, root=root)
        imported = trial.add(source, read_timings(source))
    except ShardctlError as error:
        warn(f"no timings were imported: {error}")
        return False
    if not imported.in_checkout:
        warn(f"{file} names no test of this checkout; to import it anyway, give --timings {file}")
    return imported.in_checkout > 0


def _steps_for_bucket(root: Path, file: Path | None, url: str) -> list[str]:
    """A write to a bucket needs credentials and cannot be undone, so the user makes it."""
    steps = []
    local_store = store_path(root)
    if exists(local_store):
        arguments = f"--store {_as_argument(local_store)} {shlex.quote(url)}"
        steps.append(f"Copy your store to the bucket: shardctl store copy {arguments}")
    if file is not None:
        arguments = f"{_as_argument(file)} --store {shlex.quote(url)}"
        steps.append(f"Import your timings into the bucket: shardctl import {arguments}")
    return steps


def _as_argument(path: Path) -> str:
    return shlex.quote(os.path.relpath(path))
