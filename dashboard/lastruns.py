"""The latest runs in a folder of logs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..durations.errors import ShardctlError, Warn
from ..scheduler.results.events import Started
from ..scheduler.results.runlog import read_log, read_started
from ..scheduler.results.runs import assemble
from ..scheduler.results.verdict import Verdict, judge

_MOST_RUNS = 8
_MOST_BYTES = 4_000_000
"""Earlier runs are read while their logs fit in this; the latest always is."""


def latest_runs(files: list[Path], warn: Warn) -> list[Verdict]:
    """The newest first. A log that cannot be read costs only itself."""
    runs = defaultdict(list)
    for file, started in _first_lines(files, warn):
        runs[started.run].append((started.time, file))
    verdicts: list[Verdict] = []
    size = 0
    for logs in sorted(runs.values(), key=max, reverse=True)[:_MOST_RUNS]:
        try:
            size += sum(file.stat().st_size for _, file in logs)
            if verdicts and size > _MOST_BYTES:
                break
            verdicts += map(judge, reversed(assemble(read_log(file) for _, file in logs)))
        except (ShardctlError, OSError) as error:
            warn(f"left out a run: {error}")
    return verdicts


def _first_lines(files: list[Path], warn: Warn) -> Iterator[tuple[Path, Started]]:
    for file in files:
        try:
            if started := read_started(file):
                yield file, started
        except ShardctlError as error:
            warn(f"left out {error.message}")
