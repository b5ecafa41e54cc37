"""The page's data on plans: the forecasts, the recommendation and the advice."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..durations.history import History
from ..durations.opnames import OpName
from .advice import advise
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


class Planning:
    def __init__(self, history: History, request: PlanRequest) -> None:
        self._profile = history.profile
        self._selection = usual_selection(history.profile)
        size = usual_size(request.sizes, history.profile, self._selection)
        options, self._shards = request.options, request.shards
        if size is not None:
            options = replace(options, lane=options.lane or size.lane)
            self._shards = request.shards or size.workers
        self._curve = Curve(todays_suite(history, self._selection), options)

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
            "advice": advise(
                curve, self._profile, now=now, regressions=regressions, operators=operators
            ),
        }

    def _command(self) -> str:
        """The one that prints the same times."""
        options = self._curve.options
        words = ["shardctl", "plan", "--shards", "N"]
        if options.lane:
            words += ["--lane", options.lane]
        if self._selection is not None:
            arguments = self._profile.selections[self._selection].arguments
            words += ["--", *arguments] if arguments else []
        return shlex.join(words)
