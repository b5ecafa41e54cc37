"""Where a run's wall time went."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from .timeline import Track

_IDLE_GAP = 0.5
_PARTS = ("test", "startup", "import", "fixture", "retry", "other", "idle", "unknown")


@dataclass
class Breakdown:
    wall: float
    parts: dict[str, float]
    """The average worker's seconds. They add up to `wall`."""


def break_down(tracks: list[Track], killed: Container[str] = ()) -> Breakdown:
    """Nothing says what the `killed` attempts did after their logs end."""
    attempts = {id(track.attempt): track.attempt for track in tracks}
    ends = [span.end for track in tracks for span in track.spans]
    wall = max([0.0, *ends, *(attempt.seconds for attempt in attempts.values())])
    parts = dict.fromkeys(_PARTS, 0.0)
    for track in tracks:
        end = 0.0
        for span in track.spans:
            kind = "test" if span.kind in ("running", "unfinished") else span.kind
            parts[kind] += span.result.seconds if span.result else span.seconds
            if span.start - end > _IDLE_GAP:  # A short gap is pytest's own work between tests.
                parts["idle"] += span.start - end
            end = max(end, span.end)
        parts["unknown" if track.attempt.started.attempt in killed else "idle"] += wall - end
    parts = {name: seconds / len(tracks) for name, seconds in parts.items()}
    parts["other"] = max(wall - sum(parts.values()), 0.0)
    return Breakdown(wall, parts)
