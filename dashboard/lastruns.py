"""The latest runs in a folder of logs, as ``merge`` divides and judges them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..durations.errors import ShardctlError, Warn
from ..scheduler.results.events import Started
from ..scheduler.results.merging import Build, builds_among, judge_build
from ..scheduler.results.runlog import read_started
from ..scheduler.results.verdict import Verdict

_MOST_BUILDS = 8
_MOST_BYTES = 4_000_000
"""Earlier runs are read while their logs fit in this; the latest always is."""

FileState = tuple[int, int, int]


def latest_runs(
    files: list[Path],
    warn: Warn,
    *,
    given: bool = False,
    run_id: str | None = None,
    judge: Callable[[Build], list[Verdict]] = judge_build,
    is_wanted: Callable[[Started], bool] = lambda started: False,
) -> list[Verdict]:
    """The run `run_id`, then the newest first, and however old those with a log that `is_wanted`.

    `given` says that the user has named the files. A log that cannot be read costs only its run.
    """
    found = first_lines(files, warn)
    wanted = {path for path, started in found.items() if is_wanted(started)}
    verdicts: list[Verdict] = []
    size = 0
    for place, build in enumerate(_builds(found, run_id, given=given)):
        size += sum(length for _, _, length in file_states(build.logs))
        fits = place < _MOST_BUILDS and (size <= _MOST_BYTES or not verdicts)
        if not (fits or wanted):
            break
        if fits or not wanted.isdisjoint(build.logs):
            try:
                verdicts += judge(build)
            except ShardctlError as error:
                warn(f"left out a run: {error.message}")
        wanted.difference_update(build.logs)
    return verdicts


def _builds(found: dict[Path, Started], run_id: str | None, *, given: bool) -> Iterator[Build]:
    named = {path: started for path, started in found.items() if started.run == run_id}
    others = {path: started for path, started in found.items() if path not in named}
    yield from builds_among(named, given=given)
    yield from builds_among(others, given=given)


def first_lines(files: list[Path], warn: Warn) -> dict[Path, Started]:
    found = {}
    for file in files:
        try:
            for state in file_states([file]):
                if started := _first_line(file, state):
                    found[file] = started
        except ShardctlError as error:
            warn(f"left out {error.message}")
    return found


def file_states(files: Iterable[Path]) -> list[FileState]:
    """They differ once a file has changed. One that is gone has none."""
    states = []
    for file in files:
        with contextlib.suppress(OSError):
            stat = file.stat()
            states.append((stat.st_ino, stat.st_mtime_ns, stat.st_size))
    return states


@functools.lru_cache(maxsize=20_000)
def _first_line(file: Path, state: FileState) -> Started | None:
    """A server asks every other second."""
    return read_started(file)
