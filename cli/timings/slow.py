"""``shardctl slow``: the dashboard's answers in the terminal."""

from __future__ import annotations

import math
from pathlib import Path
from statistics import median

import click

from ...dashboard.pace import SLOW_MACHINE_RATIO, Pace, measure_pace
from ...dashboard.rankings import find_flaky
from ...dashboard.regressions import Regression, find_regressions
from ...dashboard.suite_slowdown import WHOLE_SUITE, find_suite_slowdown, runs_to_confirm
from ...dashboard.todays_suite import todays_history
from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.estimates.history import History
from ...durations.store.contents import StoreContents
from ...durations.store.location import StoreLocation
from ...durations.units import show_count, show_seconds
from ...scheduler.results.verdict import ExitCode
from ..options import format_option
from ..output.tables import FORMATS, Table, print_tables
from ..output.terminal import note, warn
from .slow_tables import (
    GROUPINGS,
    earlier_slowdowns_table,
    flaky_table,
    regressions_table,
    slowest_table,
)
from .sources import read_source, require_store, source_options

_DEFAULT_TOP = 20


@click.command()
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help="Show only the first N rows, or all rows with 0.  "
    f"[default: {_DEFAULT_TOP} in a list of the slowest, otherwise all]",
)
@click.option(
    "--by",
    type=click.Choice(GROUPINGS),
    default="test",
    show_default=True,
    help="List the slowest tests, fixtures or imports, or add the tests' times up by one of the "
    "other choices.",
)
@click.option("--regressions", is_flag=True, help="List the tests that have become slower.")
@click.option(
    "--flaky",
    is_flag=True,
    help="List the tests that have both failed and passed on the same code.",
)
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help="List the tests that have become slower, and exit with 1 if there are any.",
)
@click.option(
    "--within",
    type=click.IntRange(1),
    metavar="N",
    help="Count a slow-down only if it began in the test's last N runs.",
)
@format_option(*FORMATS)
@source_options
def command(
    top: int | None,
    by: str,
    regressions: bool,
    flaky: bool,
    fail_on_regression: bool,
    within: int | None,
    output: str,
    profile: str | None,
    durations: Path | None,
    select: str | None,
    store: StoreLocation,
) -> None:
    """List the slowest tests, the slow-downs, or the flaky tests.

    The command runs no test. It reads the timings that earlier runs have recorded.

    \b
    Example:
      shardctl slow --top 10
      shardctl slow --by op --durations slow_tests.json
      shardctl slow --fail-on-regression --format markdown
    """
    if fail_on_regression:
        regressions = True
    if regressions and flaky and output == "csv":
        raise click.UsageError("a CSV file holds one table: give --regressions or --flaky")
    if durations is None:
        require_store(store)
    content, renames = read_source(store, durations, select, profile)
    history = todays_history(History.of(content, profile, renames.names))
    tables = []
    slowdowns = []
    if regressions:
        slowdowns = _recent_slowdowns(content, history, within)
        tables.append(regressions_table(slowdowns))
    # The trend adds a second table. A timing file has no trend, and CSV holds only one table.
    only_recent = fail_on_regression or within
    if regressions and not only_recent and durations is None and output != "csv":
        earlier = _earlier_slowdowns(store, history.profile_name, slowdowns)
        if earlier.rows or output == "json":
            tables.append(earlier)
    if flaky:
        tables.append(flaky_table(find_flaky(content, history.profile_name)))
    if not tables:
        tables.append(slowest_table(history, by))
        # JSON and CSV get all totals, so that they add up to the suite's time.
        if top is None and (by == "test" or output in ("table", "markdown")):
            top = _DEFAULT_TOP
    for table in tables:
        table.keep_top(top)
    total = round(math.fsum(history.seconds.values()), 6)
    print_tables(tables, output, profile=history.profile_name, total_seconds=total)
    if output == "table":
        tests = show_count(len(history.seconds), "test")
        note(f"{tests} take {show_seconds(total)} on {history.profile_name}")
    if fail_on_regression and slowdowns:
        is_suite = slowdowns[0].test == WHOLE_SUITE
        subject = WHOLE_SUITE if is_suite else show_count(len(slowdowns), "test")
        note(f"{subject} slowed down")
        raise click.exceptions.Exit(ExitCode.FAILED)


def _recent_slowdowns(
    store: StoreContents, history: History, within: int | None
) -> list[Regression]:
    """Return the slow-downs, the whole suite's first. Say so if some could have been missed."""
    if not any(len(timing.seconds) > 1 for timing in history.profile.tests.values()):
        warn("no test has two samples to compare; merge or import more runs")
    profile = history.profile_name
    pace = measure_pace(history.profile)
    slowdowns = find_regressions(store, profile, pace=pace)
    if within is not None:
        slowdowns = [slowdown for slowdown in slowdowns if slowdown.samples <= within]
    of_suite = find_suite_slowdown(store, profile)
    if of_suite is None:
        _note_slow_machine(store, profile, pace)
    elif within is None or of_suite.samples < within + runs_to_confirm(store, profile):
        # For the suite, --within counts from the run that confirmed the slow-down.
        slowdowns.insert(0, of_suite)
    return slowdowns


def _note_slow_machine(store: StoreContents, profile: str, pace: Pace) -> None:
    """If the last run was slow throughout, say why that does not count as a slow-down."""
    last_run = max(pace.runs, default=None)
    if last_run is None or pace.runs[last_run] <= SLOW_MACHINE_RATIO:
        return
    text = f"the last run was {pace.runs[last_run]:.1f}x slower throughout"
    machines = {run.serial: run.machine for run in store.runs if run.serial in pace.runs}
    last_machine = machines.pop(last_run, None)
    earlier = [machine for machine in machines.values() if machine and machine.usual]
    if last_machine is None or not earlier:
        note(f"{text}, which is put down to its machine: there is no measure of that to compare")
        return
    comparable = [machine.usual for machine in earlier if machine.workers == last_machine.workers]
    if not comparable:
        workers = show_count(last_machine.workers, "worker")
        note(f"{text}, which is not judged: no earlier run had {workers} to a machine")
        return
    text += f", and its machine took {last_machine.usual / median(comparable):.1f}x its usual time"
    if runs_to_confirm(store, profile) > 1:
        text += "; on a GPU, only a second slow run counts"
    note(text)


def _earlier_slowdowns(store: StoreLocation, profile: str, recent: list[Regression]) -> Table:
    """Return the table of the year's slow-downs, without the tests that are in `recent`."""
    from ...dashboard.trend_slowdowns import find_slowdowns  # Imported late: it loads numpy.

    try:
        found = find_slowdowns(*open_store(store).read_with_trend(), profile)
    except ShardctlError as error:
        warn(f"earlier slow-downs are unknown: {error}")
        found = []
    listed = {regression.test for regression in recent}
    return earlier_slowdowns_table([slowdown for slowdown in found if slowdown.test not in listed])
