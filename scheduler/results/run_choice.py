"""Which run a merge is about, when the user has named none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ...durations.errors import ShardctlError, quote
from .events import Lane, Started
from .runs import has_derived_id

_MOST_IDS_LISTED = 10


def choose_run_ids(logs: list[Started], *, given: bool) -> set[str]:
    """The id of the latest run. Derived ids differ by suite, so there each suite has its latest.

    `given` says that the user has named these logs. None of them may then be passed over if it
    could be a part of the build.
    """
    all_ids = {started.run for started in logs}
    if given and len(all_ids) > 1 and not all(map(has_derived_id, logs)):
        raise ShardctlError(
            f"the logs are of {len(all_ids)} runs: {list_run_ids(all_ids)}",
            hint="choose one with --run-id",
        )
    if not logs:
        return set()
    logs = sorted(logs, key=lambda started: started.time)
    last = logs[-1]
    if not has_derived_id(last):
        return {last.run}

    latest_by_suite = {}
    for started in filter(has_derived_id, logs):
        # Nobody clears the default folder, so only the named suites of this commit belong together.
        goes_with_last = started.suite and last.suite and started.commit == last.commit
        if given or goes_with_last:
            latest_by_suite[started.suite] = started.run
    chosen = {last.run, *latest_by_suite.values()}
    if given and _leaves_out_another_job(logs, chosen):
        raise ShardctlError(
            f"the logs are of several jobs that ran the same shard: {list_run_ids(all_ids)}",
            hint="give each job of a matrix its own --suite, or choose one run with --run-id",
        )
    return chosen


def list_run_ids(ids: Iterable[str]) -> str:
    return ", ".join(map(quote, sorted(ids)[:_MOST_IDS_LISTED]))


def _leaves_out_another_job(logs: list[Started], chosen: set[str]) -> bool:
    """An older run of the same checkout is history. One of another checkout is another job."""
    chosen_checkouts: dict[tuple[str, Lane | None, int], set[str]] = defaultdict(set)
    left_out = []
    for started in logs:
        if started.version_of_code is None:
            continue
        shard = started.suite, started.lane, started.shard
        checkout = started.version_of_code.workspace
        if started.run in chosen:
            chosen_checkouts[shard].add(checkout)
        else:
            left_out.append((shard, checkout))
    return any(
        shard in chosen_checkouts and checkout not in chosen_checkouts[shard]
        for shard, checkout in left_out
    )
