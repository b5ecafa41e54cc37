"""Keeping what a run has learned about which tests reach which functions."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...durations.errors import ShardctlError, Warn
from ...durations.ids import file_of, has_volatile_id
from ...durations.reach import Function, Trace, load_reach, reach_path, save_reach
from ...scheduler.results.events import Collected, Reached
from ...scheduler.results.runlog import Log
from ..system import locked


def save_traces(logs: Sequence[Log], root: Path, logs_folder: Path | None, warn: Warn) -> None:
    traces = _traces(logs)
    if not traces:
        return
    path = reach_path(root, logs_folder)
    try:
        with locked(path.with_name(f".{path.name}.lock")):
            reach = load_reach(path)
            gone = _in_deleted_files(reach.tests, logs, root)
            gone |= _no_longer_collected(reach.tests, logs)
            reach.update(traces, forget=gone - traces.keys())
            save_reach(path, reach)
    except ShardctlError as error:
        warn(f"what the tests reach was not saved: {error.message}")


def _traces(logs: Iterable[Log]) -> dict[str, Trace]:
    traces: dict[str, Trace] = {}
    for log in logs:
        numbered: list[Function] = []
        for event in log.all(Reached):
            numbered += [Function(*pair) for pair in event.new_functions]
            if has_volatile_id(event.test):  # No later run has that id.
                continue
            trace = traces.setdefault(event.test, Trace(set()))
            trace.functions.update(numbered[at] for at in event.functions if at < len(numbered))
            trace.is_partial |= event.is_partial
    return traces


def _in_deleted_files(tests: Sequence[str], logs: Iterable[Log], root: Path) -> set[str]:
    """An installed test file does not lie under the root, so only its log shows that it exists."""
    collected = {each.file for log in logs for each in log.all(Collected)}
    unseen = set(map(file_of, tests)) - collected
    deleted = {file for file in unseen if not os.path.exists(root / file)}
    return {test for test in tests if file_of(test) in deleted}


def _no_longer_collected(tests: Iterable[str], logs: Iterable[Log]) -> set[str]:
    """Only a log that lists all of a file's tests can tell."""
    listed: dict[str, set[str]] = {}
    for log in logs:
        for each in log.all(Collected):
            if each.unlisted is None and not each.partial and (each.tests or each.elsewhere):
                own = listed.setdefault(each.file, set())
                own.update(each.tests, each.elsewhere, each.other_lane, each.deselected)
    return {test for test in tests if test not in listed.get(file_of(test), (test,))}
