"""The ``shardctl rerun`` command that a verdict's summary offers."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from ...durations.project import project_root
from ...scheduler.results.runlog import runs_folder
from ...scheduler.results.unfinished import has_unfinished
from ...scheduler.results.verdict import Verdict


def rerun_command(verdict: Verdict) -> str | None:
    """Return the command for a shell in the current folder, or None if it could run nothing."""
    started = verdict.run.started
    judged_shards = {shard.index for shard in verdict.shards}
    judged_shards.update(verdict.missing_shards)
    if len(judged_shards) < started.shards:  # This is one shard's verdict, and not the run's.
        return None
    if not all(log.path.exists() for log in verdict.run.logs):  # A replay deletes its logs.
        return None
    if not has_unfinished(verdict):
        return None
    words = ["shardctl", "rerun", *_log_arguments(verdict), f"--run-id={started.run}"]
    if started.suite:
        words.append(f"--suite={started.suite}")
    return shlex.join(words)


def _log_arguments(verdict: Verdict) -> list[str]:
    """Return the folders in which ``rerun`` finds the logs. The default folder needs no naming."""
    folders = sorted({Path(os.path.abspath(log.path.parent)) for log in verdict.run.logs})
    common = Path(os.path.commonpath(folders))
    if common.is_relative_to(runs_folder(project_root())):
        return []
    # A common folder is shorter to name, unless the whole project would then be searched for logs.
    if not Path.cwd().is_relative_to(common):
        folders = [common]
    return [_as_argument(folder) for folder in folders]


def _as_argument(folder: Path) -> str:
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    if str(folder).startswith("-"):  # It would be read as a flag.
        return f"./{folder}"
    return str(folder)
