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
from .scaling import Curve, PlanOptions, recommend
from .todays_suite import RunSize, todays_suite, usual_selection, usual_size

ASSUMED_SHARDS = 4


@dataclass(frozen=True)
class PlanRequest:
    options: PlanOptions = field(default_factory=PlanOptions)
    shards: int | None = None
    """How many the suite runs on now, if the user has said so."""
    sizes: dict[str, RunSize] = field(default_factory=dict)
    """See `sizes_by_selection`."""
    whole_runs: dict[RunKind, Verdict] = field(default_factory=dict)
    """See `latest_whole_runs`."""


class PlanningPayload:
    def __init__(self, history: History, request: PlanRequest) -> None:
        self._profile = history.profile
        self.selection = usual_selection(history.profile)
        size = usual_size(request.sizes, history.profile, self.selection)
        options, self._shards = request.options, request.shards
        if size is not None:
            options = replace(options, lane=options.lane or size.lane)
            self._shards = request.shards or size.workers
        self._curve = Curve(todays_suite(history, self.selection), options)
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
        counts = {now.shards, recommendation.shards, *(point.shards for point in curve.survey)}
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
                    "name": each.name,
                    "setups": each.setups,
                    "seconds": each.seconds,
                    "share": each.share,
                }
                for each in self._fixtures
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
        """From a run of the tests that are planned, so that a run of a few changes no advice."""
        for kind, verdict in runs.items():
            if self.selection is None:  # The recorded selections are small parts of the suite.
                is_usual = kind.selection not in self._profile.selections
            else:
                is_usual = kind.selection == self.selection
            if is_usual and (kind.profile, kind.lane) == (profile, self._curve.options.lane):
                return rank_per_test_fixtures(verdict, profile)
        return []

    def _command(self) -> str:
        """The one that prints the same times."""
        options = self._curve.options
        words = ["shardctl", "plan", "--shards", "N"]
        if options.lane:
            words += ["--lane", options.lane]
        if self.selection is not None:
            arguments = self._profile.selections[self.selection].arguments
            words += ["--", *arguments] if arguments else []
        return shlex.join(words)
