"""The folders that logs came in. Whoever wrote the logs may have put code there too."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...durations.errors import ShardctlError
from ..runs.checkout import git, top_of_checkout

_KEEP_OUT_PLUGIN = "shardctl.workers.in_pytest.keep_out"


def find_downloads(root: Path, named: Iterable[Path], logs: Iterable[Path]) -> list[Path]:
    """Find the folders that were downloaded with the logs.

    `named` are the folders that the user has given, and `logs` the files found in them. A download
    may begin above the folder that was named, as with ``artifacts/shard-1``, or below it, as with
    ``.``. So a download is the topmost folder around a log in which git tracks no Python file.
    """
    root = Path(os.path.realpath(root))
    top = top_of_checkout(root)
    tracked = _folders_with_tracked_code(top)
    named_folders = _with_real_paths(named)
    in_use = _folders_in_use(named_folders)
    # Where git tracks nothing, all folders above the named ones count as the project's own.
    above_named = _with_parents(named_folders) - named_folders
    presumed_own = {root, *root.parents, *above_named}
    downloads = set()
    for folder in named_folders | _with_real_paths(log.parent for log in logs):
        own = tracked if tracked and folder.is_relative_to(top) else presumed_own
        download = _topmost_without(folder, own | in_use)
        if download is not None:
            downloads.add(download)
    found = sorted(downloads)
    for folder in found:
        _refuse_unavoidable(folder, root)
    return found


def keep_out_arguments(downloads: Sequence[Path]) -> list[str]:
    """The arguments that keep pytest from loading anything in these folders."""
    if not downloads:
        return []
    return ["-p", _KEEP_OUT_PLUGIN, *(f"--shardctl-keep-out={folder}" for folder in downloads)]


def _folders_with_tracked_code(top: Path) -> set[Path]:
    listing = git(top, "ls-files", "-z", "--", "*.py") or ""
    files = listing.split("\0")[:-1]
    folders = {os.path.dirname(file) for file in files}
    return _with_parents({top / folder for folder in folders})


def _folders_in_use(named: set[Path]) -> set[Path]:
    """The folders that tests need even if logs lie there, such as ``build/`` or ``/tmp``."""
    in_use = _with_real_paths(map(Path, [sys.prefix, sys.base_prefix, tempfile.gettempdir()]))
    for folder in _with_real_paths(Path(entry) for entry in sys.path if entry):
        is_among_logs = any(folder.is_relative_to(log_folder) for log_folder in named)
        if not is_among_logs:
            in_use.add(folder)
    return _with_parents(in_use)


def _with_parents(folders: set[Path]) -> set[Path]:
    found = set(folders)
    for folder in folders:
        found.update(folder.parents)
    return found


def _with_real_paths(folders: Iterable[Path]) -> set[Path]:
    """Each folder under both names: pytest walks a link by its own, Python may use its target's."""
    absolute = {Path(os.path.abspath(folder)) for folder in folders}
    return absolute | {Path(os.path.realpath(folder)) for folder in absolute}


def _topmost_without(folder: Path, excluded: set[Path]) -> Path | None:
    """Walk up from `folder`, and return the last folder before one of the `excluded`."""
    topmost = None
    for ancestor in (folder, *folder.parents):
        if ancestor in excluded:
            break
        topmost = ancestor
    return topmost


def _refuse_unavoidable(folder: Path, root: Path) -> None:
    """Raise an error for a download whose code Python might load whatever pytest is told."""
    if root.is_relative_to(folder):
        raise ShardctlError(
            f"{folder}: holds both the logs and the project, and git tracks none of its code",
            hint="run the command in your own checkout, and keep the logs outside it",
        )
    # Python would find it from the folder above, and it could take an installed package's place.
    if folder.is_relative_to(root) and any(folder.glob("__init__.*")):
        raise ShardctlError(
            f"{folder}: holds logs and is a Python package, so it may be imported",
            hint="move the logs out of the project",
        )
