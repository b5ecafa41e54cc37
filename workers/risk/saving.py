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
    """Add the logs' traces to the reach map, and drop the tests that no longer exist."""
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
    """The functions that each test has reached. A log names a function once, then by number."""
    traces: dict[str, Trace] = {}
    for log in logs:
        numbered: list[Function] = []
        for event in log.all(Reached):
            numbered += [Function(*pair) for pair in event.new_functions]
            if has_volatile_id(event.test):  # No later run has that id.
                continue
            trace = traces.setdefault(event.test, Trace(set()))
            for number in event.functions:
                if number < len(numbered):
                    trace.functions.add(numbered[number])
            trace.is_partial |= event.is_partial
    return traces


def _in_deleted_files(tests: Sequence[str], logs: Iterable[Log], root: Path) -> set[str]:
    """The tests whose file is gone.

    An installed test file does not lie under the root, so only a log shows that it exists.
    """
    unseen = {file_of(test) for test in tests}
    for log in logs:
        unseen.difference_update(event.file for event in log.all(Collected))
    deleted = {file for file in unseen if not os.path.exists(root / file)}
    return {test for test in tests if file_of(test) in deleted}


def _no_longer_collected(tests: Iterable[str], logs: Iterable[Log]) -> set[str]:
    """The tests that are missing from a file of which a log lists all tests."""
    tests_by_file: dict[str, set[str]] = {}
    for log in logs:
        for event in log.all(Collected):
            is_whole = event.unlisted is None and not event.partial
            if is_whole and (event.tests or event.elsewhere):
                listed = tests_by_file.setdefault(event.file, set())
                listed.update(event.tests, event.elsewhere, event.other_lane, event.deselected)
    gone = set()
    for test in tests:
        file = file_of(test)
        if file in tests_by_file and test not in tests_by_file[file]:
            gone.add(test)
    return gone
