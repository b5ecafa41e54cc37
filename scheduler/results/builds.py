"""Telling one build from the next where no CI system names them.

Shards of the same plan and code derive the same run id, today and tomorrow. So a green merge
closes the attempts that it has judged, and a shard that runs again after that begins a new build.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path

from .events import Started
from .runs import SuiteRun, has_derived_id

_CLOSINGS = "merged.txt"
"""A file beside the logs. A line has an attempt's id, and when a green merge first judged it."""


def close_build(run: SuiteRun, now: float) -> None:
    """Record that a green merge has judged this run's attempts."""
    if not has_derived_id(run.started):
        return
    closed = _read_closings({attempt.logs[0].path.parent for attempt in run.attempts})
    for attempt in run.attempts:
        if attempt.started.attempt in closed:
            continue
        path = attempt.logs[0].path.with_name(_CLOSINGS)
        with contextlib.suppress(OSError), path.open("a") as stream:  # It may be read-only.
            stream.write(f"{attempt.started.attempt} {now}\n")


def earlier_builds(logs: Mapping[Path, Started]) -> set[str]:
    """The ids of the attempts that were closed before the latest build began."""
    local = {path: started for path, started in logs.items() if has_derived_id(started)}
    closed_at = _read_closings({path.parent for path in local})
    leads = [started for started in local.values() if started.worker is None]
    build_began = 0.0
    # When each shard of the current build was closed. One that is still open has infinity.
    shard_closed_at: dict[object, float] = {}
    for started in sorted(leads, key=lambda started: started.time):
        shard = started.suite, started.lane, started.shard, started.shards
        if shard_closed_at.get(shard, math.inf) < started.time:
            build_began = started.time
            shard_closed_at = {
                other: time for other, time in shard_closed_at.items() if time > build_began
            }
        shard_closed_at[shard] = closed_at.get(started.attempt, math.inf)
    return {attempt for attempt, time in closed_at.items() if time < build_began}


def _read_closings(folders: set[Path]) -> dict[str, float]:
    closed = {}
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            for line in (folder / _CLOSINGS).read_text().splitlines():
                attempt, time = line.split()
                closed[attempt] = float(time)
    return closed
