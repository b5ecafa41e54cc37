"""``shardctl merge --redis``: fetching a run's logs, which are then judged like any others."""

from __future__ import annotations

from pathlib import Path

from ...scheduler.results.verdict import ExitCode
from ...workers.fleet.following import RunFollower
from ...workers.fleet.lease import DEFAULT_LEASE
from ...workers.fleet.log_reader import LogReader, read_attempts, save
from ..fleet.connection import connect, find_run
from ..fleet.live import FleetDisplay

_RECONNECT_SECONDS = 60.0


def fetch_logs(url: str, run_id: str, suite: str | None, runs: Path) -> list[Path]:
    """Save a run's logs in the folder `runs`, and return their paths. Wait for the run to end."""
    link = connect(url, _RECONNECT_SECONDS)
    paths = []
    for attempts in find_run(link, run_id, suite, exit_code=ExitCode.INCOMPLETE):
        *earlier, state = attempts
        status = state.status()
        reader = LogReader(state, runs)
        if status.phase != "done":
            with FleetDisplay() as display:
                status = RunFollower(reader, display, DEFAULT_LEASE).follow(wait=0)
        run, _ = read_attempts(earlier, reader, status)
        for attempt in run.attempts:
            save(attempt)
            paths += [log.path for log in attempt.logs]
    return paths
