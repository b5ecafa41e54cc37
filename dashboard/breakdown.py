"""Where a run's wall time went."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from .timeline import Track

_LEAST_IDLE_SECONDS = 0.5
"""A shorter gap in a worker's timeline is pytest's own work between two tests."""
_PARTS = ("test", "startup", "import", "fixture", "retry", "other", "idle", "unknown")


@dataclass
class Breakdown:
    wall: float
    parts: dict[str, float]
    """The seconds that the average worker spent on each thing. They add up to `wall`."""


def break_down(tracks: list[Track], killed: Container[str] = ()) -> Breakdown:
    """Divide the wall time. After the logs of a `killed` attempt end, the time is unknown."""
    wall = _wall_seconds(tracks)
    totals = dict.fromkeys(_PARTS, 0.0)
    for track in tracks:
        end = 0.0
        for span in track.spans:
            part = "test" if span.kind in ("running", "unfinished") else span.kind
            # A test's span includes its shared fixtures, which also have spans of their own.
            totals[part] += span.result.seconds if span.result else span.seconds
            if span.start - end > _LEAST_IDLE_SECONDS:
                totals["idle"] += span.start - end
            end = max(end, span.end)
        was_killed = track.attempt.started.attempt in killed
        totals["unknown" if was_killed else "idle"] += wall - end
    parts = {part: seconds / len(tracks) for part, seconds in totals.items()}
    parts["other"] = max(wall - sum(parts.values()), 0.0)
    return Breakdown(wall, parts)


def _wall_seconds(tracks: list[Track]) -> float:
    attempts = {id(track.attempt): track.attempt for track in tracks}
    ends = [attempt.seconds for attempt in attempts.values()]
    for track in tracks:
        ends += [span.end for span in track.spans]
    return max([0.0, *ends])
