"""``shardctl status``."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from ...durations.units import show_count, show_seconds
from .. import options
from ..output.terminal import print_json, printable
from .connection import connect, redis_option

if TYPE_CHECKING:
    from ...workers.fleet.overview import Overview

_RECONNECT_SECONDS = 5.0
_MOST_ENDED_RUNS_SHOWN = 10


@click.command("status")
@redis_option("Show the fleet that uses this Redis server.", required=True)
@options.format_option("text", "json")
def command(redis: str, output: str) -> None:
    """List the runs and the workers of a fleet.

    A fleet is the machines that take their tests from one Redis server.

    \b
    Example:
      shardctl status --redis redis://queue.internal
    """
    link = connect(redis, _RECONNECT_SECONDS)
    from ...workers.fleet.overview import read_overview

    overview = read_overview(link)
    if output == "json":
        print_json(overview)
    else:
        _show_runs(overview)
        _show_workers(overview)


def _show_runs(overview: Overview) -> None:
    ended = [run for run in overview.runs if run.state in ("done", "ended early")]
    still_open = [run for run in overview.runs if run not in ended]
    shown = still_open + ended[:_MOST_ENDED_RUNS_SHOWN]
    rows = []
    for run in shown:
        name = ", ".join(filter(None, [run.run_id, run.suite, run.lane]))
        age = show_seconds(max(time.time() - run.started, 0))
        commit = (run.commit or "")[:12]
        rows.append((name, run.state, f"{age} ago", commit, str(run.workers), f"{run.queued:,}"))
    headings = ("run", "state", "started", "commit", "workers", "batches queued")
    _print_table(headings, rows, if_empty="no runs")
    hidden = len(ended) - _MOST_ENDED_RUNS_SHOWN
    if hidden > 0:
        click.echo(f"and {show_count(hidden, 'older run')}, in --format json")
    for run in shown:
        if run.state != "done":
            for worker, reason in run.refusals.items():
                click.echo(printable(f"{worker} refuses {run.run_id}: {reason}"))


def _show_workers(overview: Overview) -> None:
    click.echo()
    rows = [
        (worker.name, worker.profile, worker.run_id or "idle", worker.folder)
        for worker in overview.workers
    ]
    _print_table(("worker", "profile", "run", "checkout"), rows, if_empty="no workers")


def _print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, if_empty: str) -> None:
    if not rows:
        click.echo(if_empty)
        return
    grid = []
    for row in (headings, *rows):
        grid.append([printable(cell).replace("\n", " ") for cell in row])
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    for cells in grid:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        click.echo("  ".join(padded).rstrip())
