"""The latest runs in a folder of logs, as ``merge`` divides and judges them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..durations.errors import ShardctlError, Warn
from ..scheduler.results.events import Started
from ..scheduler.results.merging import Build, builds_among, judge_build
from ..scheduler.results.runlog import read_started
from ..scheduler.results.verdict import Verdict

_MOST_BUILDS = 8
_MOST_BYTES = 4_000_000
"""Earlier runs are read while all logs together fit in this. The latest run is always read."""


class FileState(NamedTuple):
    """What changes when a file is written to or replaced."""

    inode: int
    modified_ns: int
    size: int


def latest_runs(
    files: list[Path],
    warn: Warn,
    *,
    user_named_files: bool = False,
    run_id: str | None = None,
    judge: Callable[[Build], list[Verdict]] = judge_build,
    is_wanted: Callable[[Started], bool] = lambda started: False,
) -> list[Verdict]:
    """Judge the run `run_id`, and then as many others as fit the limits, the newest first.

    A run with a log that `is_wanted` is judged even beyond the limits. A log that cannot be read
    leaves only its own run out.
    """
    starts = first_lines(files, warn)
    still_wanted = {path for path, started in starts.items() if is_wanted(started)}
    verdicts: list[Verdict] = []
    total_bytes = 0
    for index, build in enumerate(_builds(starts, run_id, user_named_files=user_named_files)):
        total_bytes += sum(state.size for state in file_states(build.logs))
        fits = index < _MOST_BUILDS and (total_bytes <= _MOST_BYTES or not verdicts)
        if not fits and not still_wanted:
            break
        if fits or still_wanted.intersection(build.logs):
            try:
                verdicts += judge(build)
            except ShardctlError as error:
                warn(f"left out a run: {error.message}")
        still_wanted.difference_update(build.logs)
    return verdicts


def _builds(
    starts: dict[Path, Started], run_id: str | None, *, user_named_files: bool
) -> Iterator[Build]:
    named = {path: started for path, started in starts.items() if started.run == run_id}
    others = {path: started for path, started in starts.items() if path not in named}
    yield from builds_among(named, given=user_named_files)
    yield from builds_among(others, given=user_named_files)


def first_lines(files: list[Path], warn: Warn) -> dict[Path, Started]:
    """Return the first event of each log that can be read."""
    starts = {}
    for file in files:
        state = _file_state(file)
        if state is None:
            continue
        try:
            started = _cached_first_line(file, state)
        except ShardctlError as error:
            warn(f"left out {error.message}")
            continue
        if started is not None:
            starts[file] = started
    return starts


def file_states(files: Iterable[Path]) -> list[FileState]:
    """Return the states of the files that still exist."""
    states = [_file_state(file) for file in files]
    return [state for state in states if state is not None]


def _file_state(file: Path) -> FileState | None:
    try:
        stat = file.stat()
    except OSError:
        return None
    return FileState(stat.st_ino, stat.st_mtime_ns, stat.st_size)


@functools.lru_cache(maxsize=20_000)
def _cached_first_line(file: Path, state: FileState) -> Started | None:
    """A served page polls every 2 s. `state` is part of the cache's key, so a change shows."""
    return read_started(file)
