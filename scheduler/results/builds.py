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
from .runs import LOCAL_PREFIX, SuiteRun

_CLOSINGS = "merged.txt"
"""Beside the logs. Each line has an attempt's id, and when a green merge first judged it."""


def close_build(run: SuiteRun, now: float) -> None:
    if not run.started.run.startswith(LOCAL_PREFIX):
        return
    closed = _closings({attempt.logs[0].path.parent for attempt in run.attempts})
    for attempt in run.attempts:
        if attempt.started.attempt in closed:
            continue
        path = attempt.logs[0].path.with_name(_CLOSINGS)
        with contextlib.suppress(OSError), path.open("a") as stream:  # It may be read-only.
            stream.write(f"{attempt.started.attempt} {now}\n")


def earlier_builds(logs: Mapping[Path, Started]) -> set[str]:
    """The ids of the attempts that were closed before the latest build began."""
    local = {path: each for path, each in logs.items() if each.run.startswith(LOCAL_PREFIX)}
    closed = _closings({path.parent for path in local})
    leads = [started for started in local.values() if started.worker is None]
    latest_begin = 0.0
    places: dict[object, float] = {}
    """When each shard of the current build was closed."""
    for started in sorted(leads, key=lambda started: started.time):
        place = started.suite, started.lane, started.shard, started.shards
        if places.get(place, math.inf) < started.time:
            latest_begin = started.time
            places = {other: time for other, time in places.items() if time > latest_begin}
        places[place] = closed.get(started.attempt, math.inf)
    return {attempt for attempt, time in closed.items() if time < latest_begin}


def _closings(folders: set[Path]) -> dict[str, float]:
    closed = {}
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            for line in (folder / _CLOSINGS).read_text().splitlines():
                attempt, time = line.split()
                closed[attempt] = float(time)
    return closed
