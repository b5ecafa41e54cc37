"""The tests that the page plans for, and the number of shards that they run on."""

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
"""The usual arguments that select nothing, and that people give one day and not the next."""


@dataclass(frozen=True)
class RunSize:
    workers: int
    """Those of all shards together."""
    lane: Lane | None


def usual_selection(profile: Profile) -> str | None:
    """The recorded selection with the most tests, so that a run of a few changes no advice.

    None stands for all known tests, where most of them are in no recorded selection.
    """
    if not profile.selections:
        return None
    existing = [test for test, timing in profile.tests.items() if not timing.missed]
    unselected = set(existing)
    ranks = {}
    for key, selection in profile.selections.items():
        selected = list(filter(selection.selects, existing))
        unselected.difference_update(selected)
        ranks[key] = len(selected), selection.run
    widest = max(_current_selections(profile), key=ranks.__getitem__)
    if len(unselected) > ranks[widest][0]:
        return profile.selection_for([])
    return widest


def _current_selections(profile: Profile) -> list[str]:
    """Without those whose arguments now select other tests, as after a change to ``addopts``."""
    latest = {}
    for key, selection in sorted(profile.selections.items(), key=lambda pair: pair[1].run):
        selecting = tuple(w for w in selection.arguments if not _OUTPUT_OPTION.fullmatch(w))
        latest[selecting] = key
    return list(latest.values())


def todays_tests(profile: Profile, selection: str | None) -> list[RankedTest]:
    """The tests that still exist, slowest first. One that `selection` skips now takes no time."""
    files = profile.selections[selection].files if selection is not None else {}
    skipped = {f"{file}::{name}" for file, entry in files.items() for name in entry.skipped}
    return rank_tests(profile, skipped)


def todays_history(history: History) -> History:
    """With the times of `todays_tests` in the usual selection."""
    rows = todays_tests(history.profile, usual_selection(history.profile))
    return replace(history, seconds={row.test: row.seconds for row in rows})


def todays_suite(history: History, selection: str | None) -> EstimatedSuite:
    """What ``plan`` would collect, as far as the runs have shown it."""
    suite = suite_of_history(history, selection)
    # A later run of another selection may have shown that a test is gone.
    gone = {test for test, timing in history.profile.tests.items() if timing.missed}
    if gone.isdisjoint(suite.seconds):
        return suite
    return suite.part((test for test in suite.seconds if test not in gone), suite.files)


def sizes_by_selection(first_lines: Iterable[Started]) -> dict[str, RunSize]:
    """The latest run of each selection, the newest last."""
    leads = []
    workers = defaultdict(set)
    for started in first_lines:
        if started.worker is not None:
            workers[started.attempt].add(started.worker)
        elif started.checkout:  # Without one, pytest never got as far as a selection.
            leads.append(started)
    sizes: dict[str, RunSize] = {}
    # Of two lanes the fast one counts, which is the one that people wait for.
    for lead in sorted(leads, key=lambda lead: (lead.lane != "slow", lead.time)):
        each = max(lead.workers, len(workers[lead.attempt]), 1)
        sizes.pop(lead.selection, None)
        sizes[lead.selection] = RunSize(min(lead.shards * each, MAX_SHARDS), lead.lane)
    return sizes


def usual_size(
    sizes: dict[str, RunSize], profile: Profile, selection: str | None
) -> RunSize | None:
    if selection is not None:
        return sizes.get(selection)
    # The recorded selections are known to be small parts of the suite.
    others = [size for key, size in sizes.items() if key not in profile.selections]
    return others[-1] if others else None
