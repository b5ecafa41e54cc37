"""The page's data on kernels: each profiled test's latest profile, and what has changed."""

from __future__ import annotations

from collections.abc import Iterable

from ..durations.operators.records import ProfileHistory
from .payload import Section


def kernel_section(tests: Iterable[ProfileHistory]) -> list[Section]:
    entries = [_entry(profiled) for profiled in tests]
    return sorted(entries, key=lambda entry: -entry["total_ns"])


def _entry(profiled: ProfileHistory) -> Section:
    latest = profiled.profiles[-1]
    previous = profiled.previous
    return {
        "test": profiled.test,
        "title": latest.title,
        "time": latest.time,
        "kernels": latest.kernels,
        "total_ns": latest.total_ns,
        "wall_ns": latest.wall_ns,
        "outside_ns": latest.outside_ns,
        "previous": {"time": previous.time, "total_ns": previous.total_ns} if previous else None,
        "changes": profiled.changes(),
    }
