"""How long the suite would take on several shards, each with one worker on a machine like this."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ...durations.estimates.history import History
from ...durations.estimates.suite import suite_of_history
from ...durations.store.store_file import load_store
from ...scheduler.planning.plan import Keep
from ...scheduler.planning.planner import SLOW_SECONDS, Forecast, Planner
from .results import PlainResult, WorkersResult

SHARD_COUNTS = (2, 4, 8)


def predict_shards(
    store: Path, plain: PlainResult, workers: WorkersResult, keep: Keep | None
) -> list[Forecast]:
    """`store` has the workers' timings, which tell a test's own time from imports and fixtures."""
    started = workers.verdict.run.started
    history = History.of(load_store(store), started.profile)
    suite = suite_of_history(history, started.selection)
    if not suite.seconds:
        return []
    # Workers slow each other down, which shards on machines of their own do not. So all times
    # are scaled, until one shard takes as long as plain pytest did.
    planner = Planner(suite, keep, None, SLOW_SECONDS)
    scale = plain.seconds / planner.forecast(1).makespan
    forecasts = []
    for count in SHARD_COUNTS:
        forecast = planner.forecast(count)
        forecasts.append(replace(forecast, makespan=forecast.makespan * scale))
    return forecasts
