"""Timings for names that stand for many tests: a Go package, a Jest file, a class."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from ..ids import file_of, scopes_of
from ..store.matching import match_files, with_current_path
from .history import History


def with_totals(history: History, names: Collection[str]) -> History:
    """A history in which each of `names` that holds recorded tests has the sum of their times."""
    recorded = history.seconds
    listed = set(names)
    holders = listed - recorded.keys()
    if not holders:
        return history
    paths = match_files(map(file_of, recorded), map(file_of, names))
    seconds: dict[str, float] = defaultdict(float)
    for test, test_seconds in recorded.items():
        moved = with_current_path(test, paths)
        is_listed_itself = test in listed or moved in listed
        holder = None if is_listed_itself else _innermost_holder(moved, holders)
        if holder is None:
            seconds[test] += test_seconds
        elif not _is_subtest(test, recorded):
            seconds[holder] += test_seconds
    return replace(history, seconds=dict(seconds))


def _innermost_holder(test: str, holders: Collection[str]) -> str | None:
    for scope in scopes_of(test):
        if scope in holders and scope != test:
            return scope
    return None


def files_with_totals(history: History, files: Collection[str], selection: str) -> list[str]:
    """The files for which another tool has given only the time of a class, or of the whole."""
    last_run = history.profile.selections.get(selection)
    totals = []
    for name in filter(_looks_like_total, history.seconds):
        timing = history.profile.tests.get(name)
        was_run = timing is not None and not history.measured_runs.isdisjoint(timing.runs)
        # A complete run of this selection has shown that the name is none of its tests.
        ruled_out = (
            last_run is not None and file_of(name) in last_run.files and not last_run.selects(name)
        )
        if not (was_run or ruled_out):
            totals.append(name)
    return sorted(match_files(map(file_of, totals), files).values()) if totals else []


def _looks_like_total(name: str) -> bool:
    """Whether a name is that of a file or a class."""
    _, separator, last = name.rpartition("::")
    return not separator or (last[:1].isupper() and last.isidentifier())


def _is_subtest(test: str, recorded: Collection[str]) -> bool:
    """Go reports ``TestA/case`` beside ``TestA``, whose time includes it."""
    file, _, name = test.partition("::")
    return "/" in name and f"{file}::{name.partition('/')[0]}" in recorded
