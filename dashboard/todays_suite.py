"""The tests that the page plans for, and the number of shards that they run on.

A *selection* is a set of tests that a run's pytest arguments chose, such as paths, -k and -m.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..durations.estimates.history import History
from ..durations.estimates.suite import EstimatedSuite, suite_of_history
from ..durations.store.contents import Profile
from ..scheduler.results.events import MAX_SHARDS, Lane, Started
from .rankings import RankedTest, rank_tests

_OUTPUT_OPTION = re.compile(r"-[qvs]+|-r\w+|--(quiet|verbose)|--(tb|color|durations|junit-?xml)=.*")
"""Common pytest arguments that select nothing, and that people give one day and not the next."""


@dataclass(frozen=True)
class RunSize:
    """How many workers a run had in all its shards together, and which lane it was."""

    workers: int
    lane: Lane | None


def usual_selection(profile: Profile) -> str | None:
    """Return the selection with the most tests, so that a run of a few changes no advice.

    None stands for all known tests. It is returned where most of them are in no selection.
    """
    if not profile.selections:
        return None
    existing = [test for test, timing in profile.tests.items() if not timing.missed]
    in_no_selection = set(existing)
    sizes = {}
    for key, selection in profile.selections.items():
        selected = list(filter(selection.selects, existing))
        in_no_selection.difference_update(selected)
        sizes[key] = len(selected)
    current = _current_selections(profile)
    largest = max(current, key=lambda key: (sizes[key], profile.selections[key].run))
    if len(in_no_selection) > sizes[largest]:
        return profile.selection_for([])
    return largest


def _current_selections(profile: Profile) -> list[str]:
    """Return the newest selection for each set of arguments.

    The same arguments can come to select other tests, as after a change to ``addopts``.
    """
    newest = {}
    for key, selection in sorted(profile.selections.items(), key=lambda item: item[1].run):
        selecting = [word for word in selection.arguments if not _OUTPUT_OPTION.fullmatch(word)]
        newest[tuple(selecting)] = key
    return list(newest.values())


def todays_tests(profile: Profile, selection: str | None) -> list[RankedTest]:
    """Return the tests that still exist, slowest first. One that is skipped now takes no time."""
    skipped: set[str] = set()
    if selection is not None:
        for file, entry in profile.selections[selection].files.items():
            skipped.update(f"{file}::{name}" for name in entry.skipped)
    return rank_tests(profile, skipped)


def todays_history(history: History) -> History:
    """Return the history with only `todays_tests`, timed as in the usual selection."""
    rows = todays_tests(history.profile, usual_selection(history.profile))
    return replace(history, seconds={row.test: row.seconds for row in rows})


def todays_suite(history: History, selection: str | None) -> EstimatedSuite:
    """Return the suite that ``plan`` would collect, as far as the recorded runs show it."""
    suite = suite_of_history(history, selection)
    # A later run of another selection may have shown that a test is gone.
    gone = {test for test, timing in history.profile.tests.items() if timing.missed}
    if gone.isdisjoint(suite.seconds):
        return suite
    return suite.part((test for test in suite.seconds if test not in gone), suite.files)


def sizes_by_selection(first_lines: Iterable[Started]) -> dict[str, RunSize]:
    """Return the size of each selection's latest run. The newest of those runs comes last."""
    lead_logs = []
    workers_by_attempt = defaultdict(set)
    for started in first_lines:
        if started.worker is not None:
            workers_by_attempt[started.attempt].add(started.worker)
        elif started.checkout:  # A log without this ended before pytest had selected any test.
            lead_logs.append(started)
    sizes: dict[str, RunSize] = {}
    # Slow lanes sort first, so a fast lane replaces them: it is the one that people wait for.
    for lead in sorted(lead_logs, key=lambda lead: (lead.lane != "slow", lead.time)):
        workers_per_shard = max(lead.workers, len(workers_by_attempt[lead.attempt]), 1)
        workers = min(lead.shards * workers_per_shard, MAX_SHARDS)
        sizes.pop(lead.selection, None)  # This moves the selection to the end.
        sizes[lead.selection] = RunSize(workers, lead.lane)
    return sizes


def usual_size(
    sizes: dict[str, RunSize], profile: Profile, selection: str | None
) -> RunSize | None:
    """Return the size of the latest run of `selection`, which `usual_selection` has returned."""
    if selection is not None:
        return sizes.get(selection)
    # All selections in the store are small parts of the suite, so take the newest other run.
    others = [size for key, size in sizes.items() if key not in profile.selections]
    return others[-1] if others else None
