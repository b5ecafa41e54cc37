"""``shardctl worker``."""

from __future__ import annotations

import time

import click

from ..durations.storage import project_root
from ..durations.units import show_count
from ..scheduler.results.verdict import ExitCode
from ..workers.pool.supervisor import TICK_SECONDS, catching_signals
from . import options
from .fleet import connect, lease_option, redis_option
from .run_options import plan_workers
from .terminal import note


@click.command("worker")
@redis_option("The server that runs are submitted to.", required=True)
@options.worker_options
@click.option("--profile", metavar="NAME", help="Record under this name, not the hardware's.")
@click.option("--burst", is_flag=True, help="Leave once no run is left to serve.")
@lease_option
def command(
    redis: str,
    jobs: str | None,
    gpus: str | None,
    workers_per_gpu: int | None,
    profile: str | None,
    burst: bool,
    lease: float,
) -> int:
    """Serve the runs that are submitted to Redis. Start it in a checkout of the project.

    On Ctrl-C or SIGTERM, its unfinished tests go back to the queue.

    \b
    Example:
      shardctl worker --redis redis://queue.internal -j auto
      shardctl worker --redis redis://queue.internal --gpus auto --burst
    """
    workers, devices = plan_workers(jobs, gpus, workers_per_gpu)
    link = connect(redis)
    from ..workers.fleet.crew import Crew
    from ..workers.fleet.station import Machine, Station

    machine = Machine(project_root(), workers, devices, gpus is not None, profile, lease)
    station = Station(link, machine, note)
    with catching_signals() as signals, Crew(station, burst=burst) as crew:
        note(f"{station.presence.name}: {show_count(workers, 'worker')} ready for {link.address}")
        while crew.is_working() and not signals:
            crew.raise_errors()
            time.sleep(TICK_SECONDS)
        crew.raise_errors()
    return ExitCode.INTERRUPTED if signals else 0
