"""Adding up the time of the fixtures that are set up anew for each test."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pytest

from ...durations.units import MAX_SECONDS
from ...scheduler.results.events import FixtureUse, PerTestFixtures
from ..text import clean

_MOST_FIXTURES = 10
_LEAST_SECONDS = 0.02
"""A fixture is logged from this total in one process. Most quick suites then log nothing."""
_LEAST_SECONDS_PER_SETUP = 0.0002
"""Below it, a set-up's time is mostly pytest's own."""


class PerTestTotals:
    """The set-ups and seconds of each such fixture, by test file."""

    def __init__(self) -> None:
        self.seconds = 0.0
        """The running total of them all."""
        self._uses: dict[tuple[str, str, str], FixtureUse] = defaultdict(lambda: FixtureUse(0, 0.0))
        """By where a fixture is defined, its name, and the test file."""

    def add(
        self, fixture: pytest.FixtureDef[Any], file: str, seconds: float, *, setups: int
    ) -> None:
        """Add a set-up or a teardown. This runs twice for each fixture of each test."""
        if seconds < 0:  # A plugin runs tests side by side, and others were billed meanwhile.
            seconds = 0.0
        where = getattr(fixture, "baseid", "")  # pytest has deprecated it, and no test needs it.
        use = self._uses[where, fixture.argname, file]
        use.setups += setups
        use.seconds += seconds
        self.seconds += seconds

    def event(self) -> PerTestFixtures | None:
        """The most expensive fixtures, or None if none has taken a time worth logging."""
        by_name: dict[str, dict[str, FixtureUse]] = defaultdict(dict)
        totals: dict[str, float] = defaultdict(float)
        for (where, argname, file), use in self._uses.items():
            # Plugins' fixtures have no place, and those of the root's conftest.py have ".".
            name = clean(argname if where in ("", ".") else f"{where}::{argname}")
            logged = by_name[name].setdefault(file, FixtureUse(0, 0.0))
            logged.setups += use.setups
            logged.seconds = round(min(logged.seconds + use.seconds, MAX_SECONDS), 6)
            totals[name] += use.seconds
        noticeable = []
        for name, uses in by_name.items():
            setups = sum(use.setups for use in uses.values())
            if totals[name] >= max(_LEAST_SECONDS, setups * _LEAST_SECONDS_PER_SETUP):
                noticeable.append(name)
        noticeable.sort(key=totals.__getitem__, reverse=True)
        fixtures = {name: by_name[name] for name in noticeable[:_MOST_FIXTURES]}
        return PerTestFixtures(fixtures=fixtures) if fixtures else None
