"""Fixtures that are set up anew for each test, as the latest runs' logs have timed them.

The store does not have them: their time is part of the tests' own, and no plan needs it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..durations.ids import file_of
from ..scheduler.results.events import Lane, PerTestFixtures, TryResult
from ..scheduler.results.verdict import Verdict


class RunKind(NamedTuple):
    profile: str
    selection: str
    lane: Lane | None


@dataclass
class PerTestFixture:
    name: str
    setups: int = 0
    seconds: float = 0.0
    """Of all its set-ups and teardowns in one run."""
    share: float = 0.0
    """Of that run's test time."""
    file_shares: dict[str, float] = field(default_factory=dict)
    """The same for each file in which tests have used it."""

    def seconds_in(self, tests: Mapping[str, float]) -> dict[str, float]:
        """No log says which of a file's tests use it, so each is given the file's share."""
        shares = ((test, self.file_shares.get(file_of(test))) for test in tests)
        return {test: tests[test] * share for test, share in shares if share}


def latest_whole_runs(verdicts: Iterable[Verdict]) -> dict[RunKind, Verdict]:
    """Of each kind, the first of `verdicts` that has run all its tests."""
    latest: dict[RunKind, Verdict] = {}
    for verdict in verdicts:
        has_ended = all(shard.finished for shard in verdict.shards)
        if has_ended and not (verdict.missing_shards or verdict.not_run):
            # A pool's workers may have another profile than its lead log, and they ran the tests.
            started = verdict.run.started
            for log in verdict.run.logs:
                if any(log.all(TryResult)):
                    kind = RunKind(log.started.profile, started.selection, started.lane)
                    latest.setdefault(kind, verdict)
    return latest


def rank_per_test_fixtures(verdict: Verdict, profile: str) -> list[PerTestFixture]:
    """The most expensive comes first."""
    attempts = [attempt for chain in verdict.run.standing() for attempt in chain]
    logs = [log for attempt in attempts for log in attempt.logs if log.started.profile == profile]
    totals = [event for log in logs for event in log.all(PerTestFixtures)]
    if not totals:
        return []
    test_seconds: dict[str, float] = defaultdict(float)
    for log in logs:
        for result in log.all(TryResult):
            test_seconds[file_of(result.test)] += result.seconds
    whole = math.fsum(test_seconds.values())
    found: dict[str, PerTestFixture] = {}
    for event in totals:
        for name, uses in event.fixtures.items():
            fixture = found.setdefault(name, PerTestFixture(name))
            for file, use in uses.items():
                fixture.setups += use.setups
                fixture.seconds += use.seconds
                fixture.share = _share(fixture.seconds, whole)
                so_far = fixture.file_shares.get(file, 0.0)
                fixture.file_shares[file] = min(so_far + _share(use.seconds, test_seconds[file]), 1)
    return sorted(found.values(), key=lambda fixture: (-fixture.seconds, fixture.name))


def _share(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole else 0.0
