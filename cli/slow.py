"""``shardctl slow``: the dashboard's answers in the terminal."""

from __future__ import annotations

import math
from pathlib import Path

import click

from ..dashboard.rankings import find_flaky
from ..dashboard.regressions import SLOW_MACHINE, Regression, find_regressions, measure_pace
from ..durations.history import History
from ..durations.store import Store
from ..durations.units import show_count, show_seconds
from ..scheduler.results.verdict import ExitCode
from .options import format_option
from .slow_tables import GROUPINGS, flaky_table, regressions_table, slowest_table
from .sources import read_source, require_store, source_options
from .tables import FORMATS, print_tables
from .terminal import note, warn

_USUAL_TOP = 20


@click.command()
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"How many rows; 0 for all.  [default: {_USUAL_TOP} of the slowest]",
)
@click.option("--by", type=click.Choice(GROUPINGS), default="test", show_default=True)
@click.option("--regressions", is_flag=True, help="Tests that have slowed down.")
@click.option("--flaky", is_flag=True, help="Tests that fail and pass on the same code.")
@click.option("--fail-on-regression", "gate", is_flag=True, help="List slow-downs; exit 1 if any.")
@click.option(
    "--within",
    type=click.IntRange(1),
    metavar="N",
    help="Only slow-downs that began in a test's last N runs.",
)
@format_option(*FORMATS)
@source_options
def command(
    top: int | None,
    by: str,
    regressions: bool,
    flaky: bool,
    gate: bool,
    within: int | None,
    output: str,
    profile: str | None,
    durations: Path | None,
    select: str | None,
    store: Path,
) -> None:
    """List the slowest, slowed-down or flaky tests.

    \b
    Example:
      shardctl slow --top 10
      shardctl slow --by op --durations slow_tests.json
      shardctl slow --fail-on-regression --format markdown
    """
    regressions |= gate
    if regressions and flaky and output == "csv":
        raise click.UsageError("a CSV file holds one table: give --regressions or --flaky")
    if durations is None:
        require_store(store)
    content, renames = read_source(store, durations, select, profile)
    history = History.of(content, profile, renames.names)
    tables, slowed = [], []
    if regressions:
        slowed = _slowed(content, history, within)
        tables.append(regressions_table(slowed))
    if flaky:
        tables.append(flaky_table(find_flaky(content, history.profile_name)))
    if not tables:
        tables.append(slowest_table(history, by))
        # Totals that programs read should add up to the suite's.
        if top is None and (by == "test" or output in ("table", "markdown")):
            top = _USUAL_TOP
    for table in tables:
        table.cut(top)
    total = round(math.fsum(history.seconds.values()), 6)
    print_tables(tables, output, profile=history.profile_name, total_seconds=total)
    if output == "table":
        tests = show_count(len(history.seconds), "test")
        note(f"{tests} take {show_seconds(total)} on {history.profile_name}")
    if gate and slowed:
        note(f"{show_count(len(slowed), 'test')} slowed down")
        raise click.exceptions.Exit(ExitCode.FAILED)


def _slowed(store: Store, history: History, within: int | None) -> list[Regression]:
    """The slow-downs, with a word on what might make their absence misleading."""
    if not any(len(timing.seconds) > 1 for timing in history.profile.tests.values()):
        warn("no test has two samples to compare; merge or import more runs")
    pace = measure_pace(history.profile)
    if pace.runs and (latest := pace.runs[max(pace.runs)]) > SLOW_MACHINE:
        note(f"the last run was {latest:.1f}x slower throughout, which is put down to its machine")
    found = find_regressions(store, history.profile_name, pace=pace)
    return [each for each in found if within is None or each.samples <= within]
