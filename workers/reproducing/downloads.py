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
    """`named` are the folders that the user has given, and `logs` the files found in them.

    A download may begin above the folder that was named, as with ``artifacts/shard-1``, or below
    it, as with ``.``. So it is the topmost folder around a log in which git tracks no Python file.
    """
    root = Path(os.path.realpath(root))
    top = top_of_checkout(root)
    tracked = _folders_with_tracked_code(top)
    named_folders = _readings(named)
    in_use = _folders_in_use(named_folders)
    # Without git's word, only what was named can be told from the project's own folders.
    above_named = {parent for each in named_folders for parent in each.parents} - named_folders
    presumed_own = {root, *root.parents, *above_named}
    downloads = set()
    for folder in named_folders | _readings(log.parent for log in logs):
        own = tracked if tracked and folder.is_relative_to(top) else presumed_own
        downloads.add(_topmost_without(folder, own | in_use))
    found = sorted(folder for folder in downloads if folder is not None)
    for folder in found:
        _refuse_unavoidable(folder, root)
    return found


def keep_out_arguments(downloads: Sequence[Path]) -> list[str]:
    """What keeps a pytest from loading anything in these folders."""
    if not downloads:
        return []
    return ["-p", _KEEP_OUT_PLUGIN, *(f"--shardctl-keep-out={folder}" for folder in downloads)]


def _folders_with_tracked_code(top: Path) -> set[Path]:
    names = (git(top, "ls-files", "-z", "--", "*.py") or "").split("\0")[:-1]
    return _with_parents({top / folder for folder in set(map(os.path.dirname, names))})


def _folders_in_use(named: set[Path]) -> set[Path]:
    """Tests need these, also if logs lie beside them, as in ``build/`` or the temporary folder."""
    essential = _readings(map(Path, [sys.prefix, sys.base_prefix, tempfile.gettempdir()]))
    on_path = _readings(Path(entry) for entry in sys.path if entry)
    apart_from_logs = {each for each in on_path if named.isdisjoint([each, *each.parents])}
    return _with_parents(essential | apart_from_logs)


def _with_parents(folders: set[Path]) -> set[Path]:
    return {each for folder in folders for each in (folder, *folder.parents)}


def _readings(folders: Iterable[Path]) -> set[Path]:
    """pytest walks a link by its own name, and Python may reach its target by another."""
    absolute = {os.path.abspath(folder) for folder in folders}
    return {Path(each) for each in (*absolute, *map(os.path.realpath, absolute))}


def _topmost_without(folder: Path, excluded: set[Path]) -> Path | None:
    """The last on the way up from `folder` before one of the `excluded`."""
    topmost = None
    for each in (folder, *folder.parents):
        if each in excluded:
            break
        topmost = each
    return topmost


def _refuse_unavoidable(folder: Path, root: Path) -> None:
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
