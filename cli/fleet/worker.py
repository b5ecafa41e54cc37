"""``shardctl worker``."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from ...durations.store.store_file import project_root
from ...scheduler.results.verdict import ExitCode
from ...workers.pool.machines import machine_for
from .. import options
from ..output.terminal import note, warn
from .connection import connect, lease_option, redis_option


@click.command("worker")
@redis_option("The server that runs are submitted to.", required=True)
@options.worker_options
@click.option("--profile", metavar="NAME", help="Record under this name, not the hardware's.")
@click.option("--burst", is_flag=True, help="Leave once no run is left to serve.")
@click.option(
    "--allow",
    "allowed",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Let a run's arguments reach this folder outside the checkout; / allows everything.",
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
    """Serve the runs that are submitted to Redis. Start it in a checkout of the project.

    On Ctrl-C or SIGTERM, its unfinished tests go back to the queue.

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
