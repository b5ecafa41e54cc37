"""``shardctl merge --redis``: fetching a run's logs, which are then judged like any others."""

from __future__ import annotations

from pathlib import Path

from ...scheduler.results.verdict import ExitCode
from ...workers.fleet.following import Follower
from ...workers.fleet.lease import DEFAULT_LEASE
from ...workers.fleet.log_reader import LogReader, read_attempts, save
from ..fleet.connection import connect, find_run
from ..fleet.live import Display

_PATIENCE = 60.0


def fetch_logs(url: str, run_id: str, suite: str | None, runs: Path) -> list[Path]:
    """A run that workers are still serving is waited for."""
    link = connect(url, _PATIENCE)
    paths = []
    for *earlier, state in find_run(link, run_id, suite, code=ExitCode.INCOMPLETE):
        standing = state.standing()
        reader = LogReader(state, runs)
        if standing.phase != "done":
            with Display() as display:
                standing = Follower(reader, display, DEFAULT_LEASE).follow(wait=0)
        run, _ = read_attempts(earlier, reader, standing)
        for attempt in run.attempts:
            save(attempt)
            paths += [log.path for log in attempt.logs]
    return paths
