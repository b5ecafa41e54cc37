"""A standing worker's life, under ``shardctl worker`` or ``rq worker``."""

from __future__ import annotations

import time

from ...durations.units import show_count
from ..pool.child import TICK_SECONDS
from ..system import catching_signals
from .host import WorkerHost
from .on_rq.worker import RqWorker
from .worker_threads import WorkerThreads


def serve_runs(host: WorkerHost, *, most_idle: float | None, first: RqWorker | None = None) -> bool:
    """Serve until a signal comes, or no run has been open to the host for `most_idle` seconds.

    Returns whether a signal ended it. `first` is an RQ worker that ``rq worker`` has made.
    """
    with catching_signals() as signals:
        host.link.is_closing = lambda: bool(signals)
        with WorkerThreads(host, most_idle=most_idle, first=first) as threads:
            workers = show_count(host.machine.workers, "worker")
            host.note(f"{host.machine.name}: {workers} ready for {host.link.address}")
            while threads.is_working() and not signals:
                threads.raise_errors()
                time.sleep(TICK_SECONDS)
            if not signals:
                threads.raise_errors()
    return bool(signals)
