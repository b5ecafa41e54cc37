"""Formatting times for the sentences that Python writes for the page."""

from __future__ import annotations

from ..durations.units import show_seconds


def show_time(seconds: float) -> str:
    """Format a time as `showSeconds` in format.js does, with minutes from 100 s up to an hour."""
    if not 99.95 <= seconds < 3599.5:
        return show_seconds(seconds)
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s"
