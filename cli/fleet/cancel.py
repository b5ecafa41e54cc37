"""``shardctl cancel``."""

from __future__ import annotations

import click

from .. import options
from ..output.terminal import note
from .connection import connect, find_run, named_run, redis_option

_RECONNECT_SECONDS = 10.0


@click.command("cancel")
@redis_option("Cancel the run on this Redis server.", required=True)
@options.run_id_option
@options.suite_option
def command(redis: str, run_id: str | None, suite: str | None) -> None:
    """Cancel a run that a fleet of workers is serving.

    The results so far are kept. `shardctl run --resume` with the same --redis and --run-id
    continues from them.

    \b
    Example:
      shardctl cancel --redis redis://queue.internal --run-id nightly-12
    """
    run_id = named_run(run_id)
    link = connect(redis, _RECONNECT_SECONDS)
    unfinished = []
    for attempts in find_run(link, run_id, suite):
        latest = attempts[-1]
        if latest.status().phase in ("running", "closing"):
            unfinished.append(latest)
    for attempt in unfinished:
        attempt.end("the run was cancelled")
    if unfinished:
        note(f"cancelled run {run_id}")
    else:
        note(f"run {run_id} had already ended")
