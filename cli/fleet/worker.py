"""``shardctl worker``."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from ...durations.project import project_root
from ...scheduler.results.verdict import ExitCode
from ...workers.pool.machines import machine_for
from .. import options
from ..output.terminal import note, warn
from .connection import connect, lease_option, redis_option


@click.command("worker")
@redis_option("Take runs from this Redis server.", required=True)
@options.worker_options
@click.option(
    "--profile",
    metavar="NAME",
    help="Record the timings under this hardware profile.  "
    "[default: a name for this machine's hardware]",
)
@click.option(
    "--burst",
    is_flag=True,
    help="Exit when no run is left to serve, instead of waiting for the next one.",
)
@click.option(
    "--allow",
    "allowed",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Accept runs whose pytest arguments name paths in this folder outside the checkout. "
    "Give / to accept any arguments. You can repeat this option.",
)
@lease_option
@options.debug_option
def command(
    redis: str,
    jobs: str | None,
    gpus: str | None,
    workers_per_gpu: int | None,
    memory: int | None,
    profile: str | None,
    burst: bool,
    allowed: tuple[Path, ...],
    lease: float,
    debug: bool,
) -> int:
    """Run the tests that others submit to a Redis server.

    Start this command in a checkout of the project, on each machine of a fleet. `shardctl run
    --redis` submits the tests. On Ctrl-C or SIGTERM, the worker returns its unfinished tests to the
    queue.

    \b
    Example:
      shardctl worker --redis redis://queue.internal -j auto
      shardctl worker --redis redis://queue.internal --gpus auto --burst
    """
    machine = machine_for(jobs, gpus, workers_per_gpu, profile, warn=warn)
    machine = replace(machine, memory=memory or 0)
    link = connect(redis)
    from ...workers.fleet.host import HostOptions, WorkerHost
    from ...workers.fleet.standing_worker import serve_runs

    host_options = HostOptions(lease=lease, debug=debug, allowed=allowed)
    host = WorkerHost(link, machine, project_root(), note, host_options)
    was_signalled = serve_runs(host, most_idle=0 if burst else None)
    return ExitCode.INTERRUPTED if was_signalled else 0
