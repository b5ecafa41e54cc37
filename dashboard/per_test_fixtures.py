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
from ..scheduler.results.runlog import Log
from ..scheduler.results.verdict import Verdict


class RunKind(NamedTuple):
    """Runs of one kind have the same tests on the same hardware."""

    profile: str
    selection: str
    lane: Lane | None


@dataclass
class PerTestFixture:
    """The time that one fixture took in one run."""

    name: str
    setups: int = 0
    seconds: float = 0.0
    """The time of all its set-ups and teardowns."""
    share: float = 0.0
    """Its share of the run's test time."""
    file_shares: dict[str, float] = field(default_factory=dict)
    """Its share of the test time of each file that uses it."""

    def seconds_in(self, tests: Mapping[str, float]) -> dict[str, float]:
        """Estimate how many of each test's seconds the fixture takes.

        No log says which tests of a file use the fixture, so each gets the file's share.
        """
        in_fixture = {}
        for test, seconds in tests.items():
            share = self.file_shares.get(file_of(test))
            if share:
                in_fixture[test] = seconds * share
        return in_fixture


def latest_whole_runs(verdicts: Iterable[Verdict]) -> dict[RunKind, Verdict]:
    """Return the latest run of each kind that ran all its tests. `verdicts` are newest first."""
    latest: dict[RunKind, Verdict] = {}
    for verdict in verdicts:
        has_ended = all(shard.finished for shard in verdict.shards)
        if not has_ended or verdict.missing_shards or verdict.not_run:
            continue
        started = verdict.run.started
        # Take the profile from the logs with results. A pool's lead log may name another one.
        for log in verdict.run.logs:
            if any(log.all(TryResult)):
                kind = RunKind(log.started.profile, started.selection, started.lane)
                latest.setdefault(kind, verdict)
    return latest


def rank_per_test_fixtures(verdict: Verdict, profile: str) -> list[PerTestFixture]:
    """Return the run's per-test fixtures, the most expensive first."""
    logs = _logs_of_profile(verdict, profile)
    events: list[PerTestFixtures] = []
    for log in logs:
        events += log.all(PerTestFixtures)
    if not events:
        return []
    seconds_by_file = _test_seconds_by_file(logs)
    all_seconds = math.fsum(seconds_by_file.values())
    fixtures: dict[str, PerTestFixture] = {}
    for event in events:
        for name, uses in event.fixtures.items():
            fixture = fixtures.setdefault(name, PerTestFixture(name))
            for file, use in uses.items():
                fixture.setups += use.setups
                fixture.seconds += use.seconds
                fixture.share = _share(fixture.seconds, all_seconds)
                earlier_share = fixture.file_shares.get(file, 0.0)
                added_share = _share(use.seconds, seconds_by_file[file])
                fixture.file_shares[file] = min(earlier_share + added_share, 1)
    return sorted(fixtures.values(), key=lambda fixture: (-fixture.seconds, fixture.name))


def _logs_of_profile(verdict: Verdict, profile: str) -> list[Log]:
    logs = []
    for attempts in verdict.run.standing():
        for attempt in attempts:
            logs += [log for log in attempt.logs if log.started.profile == profile]
    return logs


def _test_seconds_by_file(logs: list[Log]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for log in logs:
        for result in log.all(TryResult):
            seconds[file_of(result.test)] += result.seconds
    return seconds


def _share(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole else 0.0
