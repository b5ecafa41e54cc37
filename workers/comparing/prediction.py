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
    # are scaled down until one shard takes no longer than plain pytest did. They are never scaled
    # up, because a shard can be faster than plain pytest, as it freezes the heap.
    planner = Planner(suite, keep, None, SLOW_SECONDS)
    scale = min(plain.seconds / planner.forecast(1).makespan, 1.0)
    around_tests = _seconds_around_tests(workers)
    forecasts = []
    for count in SHARD_COUNTS:
        forecast = planner.forecast(count)
        seconds = forecast.makespan * scale + around_tests
        forecasts.append(replace(forecast, makespan=seconds))
    return forecasts


def _seconds_around_tests(workers: WorkersResult) -> float:
    """What a plan leaves out: the command's own start, and the exit after the last test.

    With a large library such as torch, that exit takes a second or more on every shard.
    """
    began = workers.verdict.run.started.time
    results = workers.verdict.results.values()
    ends = [result.time + result.seconds + result.shared_seconds for result in results]
    until_last_test = max(ends, default=began) - began
    return max(workers.seconds - until_last_test, 0.0)
