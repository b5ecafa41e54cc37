"""Saving the operators' measurements of a run beside the store."""

from __future__ import annotations

from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.store.location import StoreLocation
from ...scheduler.results.verdict import Verdict
from ..output.terminal import warn


def save_measurements(store: StoreLocation, verdicts: list[Verdict]) -> None:
    """Copy the measurements out of the logs, which get pruned or expire as CI artifacts."""
    if not any(_has_properties(verdict) for verdict in verdicts):
        return
    # Most runs measure nothing, and should not wait for these imports.
    from ...durations.operators.storage import save_benchmark
    from .ops_sources import measured_in

    try:
        for benchmark in measured_in(verdict.run for verdict in verdicts):
            save_benchmark(store, benchmark)
    except ShardctlError as error:
        open_store(store).warn_of(error, "the operators' measurements were not saved", warn)


def _has_properties(verdict: Verdict) -> bool:
    """A test hands its measurement over as a recorded property."""
    return any(result.properties for result in verdict.results.values())
