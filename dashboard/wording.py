"""Times in the sentences that the page is handed."""

from __future__ import annotations

from ..durations.units import show_seconds


def show_time(seconds: float) -> str:
    """As `showSeconds` in format.js: minutes fill the gap between "99.9 s" and "1 h 00 min"."""
    if not 99.95 <= seconds < 3599.5:
        return show_seconds(seconds)
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s"
