"""Finding the tests that ``shardctl plan`` divides: in a list, in the history, or with pytest."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...durations.errors import ShardctlError
from ...durations.estimates.history import History
from ...durations.estimates.suite import (
    EstimatedSuite,
    suite_of_files,
    suite_of_history,
    suite_of_tests,
)
from ...durations.estimates.totals import with_totals
from ...durations.files import holds_file, read_text
from ...durations.ids import file_of
from ...durations.secrets import Secrets
from ...durations.units import show_count
from ...scheduler.planning.share import keep_new_functions_whole, suite_of_collected
from ...scheduler.results.events import Collected
from ...workers.gpu.devices import any_devices, local_profile
from ..output.terminal import note, warn
from .plan_request import ShardPlanRequest

if TYPE_CHECKING:
    from ...workers.pool.collect_only import CollectedSuite


def find_suite(
    request: ShardPlanRequest, history: History, *, may_collect: bool = True
) -> EstimatedSuite:
    """Return the tests to plan, with their estimates."""
    arguments = request.pytest_arguments()
    source = request.tests or request.durations or "the store"
    has_timings = bool(history.seconds or history.borrowed)
    if request.tests is not None:
        suite = _suite_of_list(request.tests, history)
    elif request.no_collect:
        suite = _recorded_suite(history, arguments)
    elif has_timings and _is_for_other_hardware(request, history):
        note(f"this machine is unlike {history.profile_name}: planning the tests in its history")
        suite = _recorded_suite(history, arguments)
    else:
        found = collect_tests(request, history, arguments) if may_collect else None
        if found is not None:
            return _collected_suite(history, found)
        if not has_timings:
            raise ShardctlError(
                "found no tests here, and no timings that name any",
                hint="run this in your project, or give --durations FILE",
            )
        note(f"found no tests here: planning those that {source} names")
        suite = suite_of_history(history)
    if not suite.seconds:
        raise ShardctlError(f"{source} names no test", hint="give tests, or timings of some")
    return suite


def recorded_selection(history: History, arguments: list[str]) -> str | None:
    """Return the selection that the history has for these pytest arguments, if it has one."""
    without_secrets = Secrets.of_process().in_arguments(arguments)
    return history.profile.selection_for(without_secrets)


def collect_tests(
    request: ShardPlanRequest, history: History, arguments: list[str]
) -> CollectedSuite | None:
    """Ask pytest for today's tests. Return None if there is no suite here."""
    # With --durations, the folder may hold only data. A quick look saves starting pytest there.
    if request.durations is not None and not arguments and not _may_hold_tests():
        return None
    from ...workers.pool.collect_only import collect_suite

    found = collect_suite(arguments)
    by_file = {collected.file: collected for collected in found.collections}
    if not found.tests and not found.errors:
        if any(collected.deselected for collected in by_file.values()):
            raise ShardctlError("the arguments select no test", hint="check -k and -m")
        return None
    for error in found.errors:
        warn(f"{error.name} cannot be collected, and will fail its shard: {error.message}")
    by_file.update(_recorded_tests_of_broken_files(history, found))
    return replace(found, collections=list(by_file.values()))


def _recorded_tests_of_broken_files(
    history: History, found: CollectedSuite
) -> dict[str, Collected]:
    """Assume that a file which cannot be imported here holds the tests that it held before."""
    names_with_errors = {error.name for error in found.errors}
    broken = {file: Collected(file=file) for file in names_with_errors.intersection(found.files)}
    if broken:
        recorded = suite_of_files(history, found.files, found.walk.selection)
        for test in recorded.seconds:
            file = file_of(test)
            if file in broken:
                broken[file].tests.append(test)
    return broken


def _suite_of_list(path: Path, history: History) -> EstimatedSuite:
    """Return the tests that a file names, one on each line, without repeats."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    tests = dict.fromkeys(line for line in lines if line)
    return suite_of_tests(with_totals(history, tests), tests)


def _recorded_suite(history: History, arguments: list[str]) -> EstimatedSuite:
    selection = recorded_selection(history, arguments)
    if arguments and selection is None:
        warn("no complete run with these pytest arguments is recorded: planning all known tests")
    return suite_of_history(history, selection)


def _collected_suite(history: History, found: CollectedSuite) -> EstimatedSuite:
    suite = suite_of_collected(history, found.collections, found.walk.selection)
    if suite.from_totals:
        # The shards then collect the suite too, and must arrive at this same plan.
        keep_new_functions_whole(suite)
    if found.walk.whole_files:
        suite.whole.update(collected.file for collected in found.collections)
    if history.seconds and len(suite.guessed) == len(suite.seconds):
        timings = show_count(len(history.seconds), "timing")
        warn(f"none of the {timings} is of a test here; --no-collect plans the tests they name")
    return suite


def _is_for_other_hardware(request: ShardPlanRequest, history: History) -> bool:
    """Return whether the plan is for a machine whose test ids would differ from those here.

    A suite may have ids with ``_cuda_`` on one machine, and with ``_cpu_`` on another.
    """
    kind = history.profile_name.partition(":")[0]
    if kind not in ("cpu", "cuda"):
        return False
    if local_profile(any_devices()).startswith(kind):
        return False
    return bool(request.profile or history.profile.startup)


def _may_hold_tests() -> bool:
    """Return whether there is a Python or configuration file in or below the current folder."""
    return holds_file(Path(), (".py", ".ini", ".toml", ".cfg"))
