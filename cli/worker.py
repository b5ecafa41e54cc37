"""``shardctl worker``."""

from __future__ import annotations

import time

import click

from ..durations.storage import project_root
from ..durations.units import show_count
from ..scheduler.results.verdict import ExitCode
from ..workers.pool.child import TICK_SECONDS
from ..workers.system import catching_signals
from . import options
from .fleet import connect, lease_option, redis_option
from .run_options import machine_for
from .terminal import note


@click.command("worker")
@redis_option("The server that runs are submitted to.", required=True)
@options.worker_options
@click.option("--profile", metavar="NAME", help="Record under this name, not the hardware's.")
@click.option("--burst", is_flag=True, help="Leave once no run is left to serve.")
@lease_option
@options.debug_option
def command(
    redis: str,
    jobs: str | None,
    gpus: str | None,
    workers_per_gpu: int | None,
    profile: str | None,
    burst: bool,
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
    machine = machine_for(jobs, gpus, workers_per_gpu, profile)
    link = connect(redis)
    from ..workers.fleet.host import WorkerHost
    from ..workers.fleet.worker_threads import WorkerThreads

    host = WorkerHost(link, machine, project_root(), note, lease=lease, debug=debug)
    with catching_signals() as signals, WorkerThreads(host, burst=burst) as threads:
        workers = show_count(machine.workers, "worker")
        note(f"{host.machine.name}: {workers} ready for {link.address}")
        while threads.is_working() and not signals:
            threads.raise_errors()
            time.sleep(TICK_SECONDS)
        threads.raise_errors()
    return ExitCode.INTERRUPTED if signals else 0
