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

_PATIENCE = 5.0
_MOST_ENDED = 10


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
    link = connect(redis, _PATIENCE)
    from ...workers.fleet.overview import read_overview

    overview = read_overview(link)
    if output == "json":
        print_json(overview)
    else:
        _show_runs(overview)
        _show_workers(overview)


def _show_runs(overview: Overview) -> None:
    ended = [run for run in overview.runs if run.state in ("done", "ended early")]
    runs = [run for run in overview.runs if run not in ended] + ended[:_MOST_ENDED]
    rows = [
        (
            ", ".join(filter(None, [run.run_id, run.suite, run.lane])),
            run.state,
            f"{show_seconds(max(time.time() - run.started, 0))} ago",
            (run.commit or "")[:12],
            str(run.workers),
            f"{run.queued:,}",
        )
        for run in runs
    ]
    _table(("run", "state", "started", "commit", "workers", "batches queued"), rows, "no runs")
    if len(ended) > _MOST_ENDED:
        click.echo(f"and {show_count(len(ended) - _MOST_ENDED, 'older run')}, in --format json")
    for run in (run for run in runs if run.state != "done"):
        for worker, reason in run.refusals.items():
            click.echo(printable(f"{worker} refuses {run.run_id}: {reason}"))


def _show_workers(overview: Overview) -> None:
    click.echo()
    rows = [(w.name, w.profile, w.run_id or "idle", w.folder) for w in overview.workers]
    _table(("worker", "profile", "run", "checkout"), rows, "no workers")


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> None:
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    click.echo("\n".join(lines) if rows else empty)
