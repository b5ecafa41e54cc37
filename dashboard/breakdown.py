"""Where a run's wall time went."""

from __future__ import annotations

from dataclasses import dataclass

from .timeline import Track

_IDLE_GAP = 0.5


@dataclass
class Breakdown:
    wall: float
    bound: float
    """The tests alone, spread evenly over the workers; or the longest of them."""
    parts: dict[str, float]
    """The average worker's seconds. They add up to `wall`."""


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
