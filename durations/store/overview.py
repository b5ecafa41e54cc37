"""What a store holds, how old it is, and how much of today's suite it covers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from .contents import StoreContents
from .matching import match_tests


@dataclass
class Coverage:
    """How much of today's suite a profile has timings for."""

    tests: int
    """How many tests the suite has today."""
    known: int
    """How many of them have timings of their own."""
    unmatched: int
    """Entries that are none of today's tests."""


@dataclass
class ProfileOverview:
    """The figures that describe one profile of a store."""

    name: str
    default: bool
    tests: int
    samples: int
    seconds: float
    updated: float | None
    """When the run of the newest sample began, in seconds since 1970."""
    coverage: Coverage | None


def overview(store: StoreContents, tests: Collection[str] | None) -> list[ProfileOverview]:
    """Describe each profile. `tests` is today's suite, if that is known."""
    return [_profile(store, name, tests) for name in sorted(store.profiles)]


def _profile(store: StoreContents, name: str, tests: Collection[str] | None) -> ProfileOverview:
    timings = store.profiles[name].tests.values()
    seconds = store.profiles[name].estimates()
    serials: set[int] = set()
    for timing in timings:
        serials.update(timing.runs)
    updated = max((run.time for run in store.runs if run.serial in serials), default=0)
    coverage = None
    if tests is not None:
        matches = match_tests(seconds, tests)
        unmatched = len(seconds) - len(set(matches.values()))
        coverage = Coverage(tests=len(tests), known=len(matches), unmatched=unmatched)
    return ProfileOverview(
        name=name,
        default=name == store.default_profile,
        tests=len(seconds),
        samples=sum(len(timing.seconds) for timing in timings),
        seconds=round(sum(seconds.values()), 6),
        updated=updated or None,  # Plain durations have the time 0.
        coverage=coverage,
    )
