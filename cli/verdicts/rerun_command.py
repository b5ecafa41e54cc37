"""The ``shardctl rerun`` command that a verdict's summary offers."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from ...durations.store.store_file import project_root
from ...scheduler.results.runlog import runs_folder
from ...scheduler.results.unfinished import has_unfinished
from ...scheduler.results.verdict import Verdict


def rerun_command(verdict: Verdict) -> str | None:
    """For a shell in the current folder. None if it would have nothing to run."""
    started = verdict.run.started
    shards = {shard.index for shard in verdict.shards}.union(verdict.missing_shards)
    # One shard's own verdict is not the run's, and a replay's logs are gone by now.
    has_logs = all(log.path.exists() for log in verdict.run.logs)
    if len(shards) < started.shards or not has_logs or not has_unfinished(verdict):
        return None
    words = ["shardctl", "rerun", *_folders(verdict), f"--run-id={started.run}"]
    if started.suite:
        words.append(f"--suite={started.suite}")
    return shlex.join(words)


def _folders(verdict: Verdict) -> list[str]:
    folders = sorted({Path(os.path.abspath(log.path.parent)) for log in verdict.run.logs})
    common, here = Path(os.path.commonpath(folders)), Path.cwd()
    if common.is_relative_to(runs_folder(project_root())):
        return []
    if not here.is_relative_to(common):  # Or the whole project would be searched for logs.
        folders = [common]
    words = [str(each.relative_to(here) if each.is_relative_to(here) else each) for each in folders]
    return [f"./{word}" if word.startswith("-") else word for word in words]
