"""A worker command's threads: its heartbeat, the choice of runs, each run, each RQ worker."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Self

from .host import WorkerHost
from .maintenance import RunMaintainer
from .on_rq.worker import RqWorker
from .run_assignment import RunAssigner

_BEATS_PER_LEASE = 8
"""Several heartbeats in a row may be late before the machine is presumed dead."""
_LONGEST_BEAT_SECONDS = 1.0


class WorkerThreads:
    """Works while its `with` block lasts, or until it has had no run for `most_idle` seconds."""

    def __init__(
        self, host: WorkerHost, *, most_idle: float | None = None, first: RqWorker | None = None
    ) -> None:
        """`first` is an RQ worker that ``rq worker`` has made."""
        self._host = host
        self._first = first
        self._errors: list[BaseException] = []
        self._assigner = RunAssigner(host, most_idle, self._make_thread)
        self._assigner_thread = self._make_thread(self._assigner.work)
        self._heartbeat_thread = self._make_thread(self._beat)
        self._rq_threads: list[threading.Thread] = []
        self._services_ended = threading.Event()

    def __enter__(self) -> Self:
        self._host.register(self._first)
        rq_workers = self._host.rq_workers.values()
        self._rq_threads = [self._make_thread(worker.serve) for worker in rq_workers]
        for thread in (*self._rq_threads, self._heartbeat_thread, self._assigner_thread):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        host = self._host
        host.stopping.set()
        # No thread is to wait for a server that is away.
        former_is_closing = host.link.is_closing
        host.link.is_closing = host.stopping.is_set
        self._assigner_thread.join()
        self._assigner.join_services()
        # The heartbeat outlasts the services, or their jobs would be requeued while they still
        # store results. So do the RQ workers, through which the services hand their jobs back.
        self._services_ended.set()
        self._heartbeat_thread.join()
        for worker in host.rq_workers.values():
            worker.stop_serving()
        for thread in self._rq_threads:
            thread.join()
        host.link.is_closing = former_is_closing

    def is_working(self) -> bool:
        return self._assigner_thread.is_alive()

    def raise_errors(self) -> None:
        """Raise what has brought one of its threads down, if anything has."""
        if self._errors:
            raise self._errors[0]
        for worker in self._host.rq_workers.values():
            if worker.error is not None:
                raise worker.error

    def _make_thread(self, target: Callable[[], None]) -> threading.Thread:
        """A thread whose error is kept for `raise_errors`."""

        def run() -> None:
            try:
                target()
            except BaseException as error:
                self._errors.append(error)

        return threading.Thread(target=run, daemon=True)

    def _beat(self) -> None:
        host = self._host
        lease = host.options.lease
        maintainer = RunMaintainer(host.link, lease, host.note)
        interval = min(lease / _BEATS_PER_LEASE, _LONGEST_BEAT_SECONDS)
        while not self._services_ended.wait(interval):
            host.announce()
            maintainer.maintain(self._assigner.open_states())
