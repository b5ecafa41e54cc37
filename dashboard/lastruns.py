"""The latest runs in a folder of logs, and where their wall time went."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..durations.errors import ShardctlError, Warn
from ..durations.files import exists
from ..scheduler.events import Started
from ..scheduler.runlog import read_log, read_started
from ..scheduler.runs import assemble
from ..scheduler.verdict import Verdict, judge
from .timeline import Track

_MOST_RUNS = 8
_MOST_BYTES = 4_000_000
"""Earlier runs are read while their logs fit in this; the latest always is."""
_IDLE_GAP = 0.5


@dataclass
class Breakdown:
    wall: float
    bound: float
    """The tests alone, spread evenly over the workers; or the longest of them."""
    parts: dict[str, float]
    """The average worker's seconds. They add up to `wall`."""


def log_files(paths: Iterable[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if exists(path):
            is_dir = path.is_dir()
            files += [*path.rglob("*.jsonl"), *path.rglob("*.jsonl.gz")] if is_dir else [path]
    return sorted(file for file in files if file.is_file())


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


def break_down(tracks: list[Track]) -> Breakdown:
    attempts = {id(track.attempt): track.attempt for track in tracks}
    ends = [span.start + span.seconds for track in tracks for span in track.spans]
    wall = max([0.0, *ends, *(attempt.seconds for attempt in attempts.values())])
    parts = dict.fromkeys(("test", "startup", "import", "fixture", "retry", "other", "idle"), 0.0)
    longest = 0.0
    for track in tracks:
        for span in track.spans:
            own = span.result.seconds if span.result else span.seconds
            kind = "test" if span.kind == "running" else span.kind
            parts[kind] += own
            longest = max(longest, own if kind == "test" else 0.0)
        parts["idle"] += _idle(track, wall)
    parts = {name: seconds / len(tracks) for name, seconds in parts.items()}
    parts["other"] = max(wall - sum(parts.values()), 0.0)
    return Breakdown(wall, max(parts["test"], longest), parts)


def _idle(track: Track, wall: float) -> float:
    """The wait at the end, and long gaps. Short ones are pytest's own work between tests."""
    idle = end = 0.0
    for span in track.spans:
        if span.start - end > _IDLE_GAP:
            idle += span.start - end
        end = max(end, span.start + span.seconds)
    return idle + wall - end
