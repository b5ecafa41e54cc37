"""The table of profiles that ``shardctl store`` prints."""

from __future__ import annotations

import time

from ...durations.store.overview import ProfileOverview
from ...durations.units import show_count, show_seconds
from ..output.terminal import console, printable

_UNITS_OF_AGE = (("day", 86400), ("hour", 3600), ("minute", 60))


def print_profiles(profiles: list[ProfileOverview]) -> None:
    from rich.table import Column, Table  # The other subcommands start faster without rich.

    headings = ["tests", "samples", "time", "updated"]
    if any(profile.coverage for profile in profiles):
        headings += ["covers today's suite", "unmatched"]
    columns = [Column(heading, justify="right") for heading in headings]
    table = Table("profile", *columns, box=None, pad_edge=False)
    for profile in profiles:
        table.add_row(*_cells(profile))
    console().print(table)


def _cells(profile: ProfileOverview) -> list[str]:
    name = printable(profile.name)
    if profile.default:
        name += " (default)"
    age = _show_age(time.time() - profile.updated) if profile.updated else "unknown"
    cells = [name, f"{profile.tests:,}", f"{profile.samples:,}", show_seconds(profile.seconds), age]
    coverage = profile.coverage
    if coverage:
        percent = coverage.known * 100 // coverage.tests
        cells.append(f"{coverage.known:,} of {coverage.tests:,} ({percent}%)")
        cells.append(f"{coverage.unmatched:,}")
    return cells


def _show_age(seconds: float) -> str:
    for unit, unit_seconds in _UNITS_OF_AGE:
        if seconds >= unit_seconds:
            return f"{show_count(int(seconds // unit_seconds), unit)} ago"
    return "just now"
