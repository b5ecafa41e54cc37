"""The page's data on plans: the forecasts, the recommendation and the advice."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..durations.estimates.history import History
from ..durations.operators.opnames import OpName
from ..scheduler.results.verdict import Verdict
from .advice import advise
from .per_test_fixtures import PerTestFixture, RunKind, rank_per_test_fixtures
from .regressions import Regression
from .scaling import PlanOptions, ScalingCurve, recommend
from .todays_suite import RunSize, todays_suite, usual_selection, usual_size

ASSUMED_SHARDS = 4
"""The number of shards that the page assumes if neither the user nor a run's logs give one."""


@dataclass(frozen=True)
class PlanRequest:
    """What the page's plans depend on, apart from the store."""

    options: PlanOptions = field(default_factory=PlanOptions)
    shards: int | None = None
    """The number of shards that the suite runs on now, if the user has given it."""
    sizes: dict[str, RunSize] = field(default_factory=dict)
    """The size of the latest run of each selection of tests."""
    whole_runs: dict[RunKind, Verdict] = field(default_factory=dict)
    """The latest run of each kind that ran all its tests."""


class PlanningPayload:
    """Plans the usual selection of tests, and turns the plans into the page's section."""

    def __init__(self, history: History, request: PlanRequest) -> None:
        self._profile = history.profile
        self.selection = usual_selection(history.profile)
        size = usual_size(request.sizes, history.profile, self.selection)
        options = request.options
        self._shards = request.shards
        if size is not None:
            options = replace(options, lane=options.lane or size.lane)
            self._shards = request.shards or size.workers
        self._curve = ScalingCurve(todays_suite(history, self.selection), options)
        self._fixtures = self._per_test_fixtures(request.whole_runs, history.profile_name)

    @property
    def seconds(self) -> Mapping[str, float]:
        """The tests that are planned, each with the time that it is planned with."""
        return self._curve.planner.suite.seconds

    def section(
        self, regressions: list[Regression], operators: Mapping[str, OpName]
    ) -> dict[str, Any]:
        curve = self._curve
        now = curve.at(self._shards or ASSUMED_SHARDS)
        recommendation = recommend(curve, now if self._shards else None)
        counts = {now.shards, recommendation.shards, *(point.shards for point in curve.points)}
        return {
            "curve": [curve.at(count) for count in sorted(counts)],
            "now": now,
            "assumed": self._shards is None,
            "recommendation": recommendation,
            "command": self._command(),
            "overheads": bool(curve.suite.startup or curve.suite.costs),
            "estimatedSavings": curve.is_large,
            "perTestFixtures": [
                {
                    "name": fixture.name,
                    "setups": fixture.setups,
                    "seconds": fixture.seconds,
                    "share": fixture.share,
                }
                for fixture in self._fixtures
            ],
            "advice": advise(
                curve,
                self._profile,
                now=now,
                regressions=regressions,
                operators=operators,
                fixtures=self._fixtures,
            ),
        }

    def _per_test_fixtures(
        self, runs: dict[RunKind, Verdict], profile: str
    ) -> list[PerTestFixture]:
        """Read the fixtures from a run of the planned tests. A run of a few tests is ignored."""
        for kind, verdict in runs.items():
            if self.selection is None:  # All recorded selections are small parts of the suite.
                is_usual = kind.selection not in self._profile.selections
            else:
                is_usual = kind.selection == self.selection
            if is_usual and (kind.profile, kind.lane) == (profile, self._curve.options.lane):
                return rank_per_test_fixtures(verdict, profile)
        return []

    def _command(self) -> str:
        """Return the ``shardctl plan`` command that prints the same times as the page."""
        options = self._curve.options
        words = ["shardctl", "plan", "--shards", "N"]
        if options.lane:
            words += ["--lane", options.lane]
        if self.selection is not None:
            arguments = self._profile.selections[self.selection].arguments
            if arguments:
                words += ["--", *arguments]
        return shlex.join(words)
