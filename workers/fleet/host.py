"""What the workers of one command share: their machine, and a recent view of the fleet."""

from __future__ import annotations

import os
import platform
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...scheduler.engine.workers import WorkerInfo
from ..pool.job import Machine
from ..text import clean
from .kinds import describe_workers
from .lease import DEFAULT_LEASE
from .link import RedisLink
from .on_rq.worker import RqWorker, renew_all
from .on_rq.worker_records import WorkerRecord, available_among, candidates, read_worker_records
from .records import AttemptStatus, SubmittedOptions
from .run_state import RunState

_MOST_OPEN_RUNS = 100
"""How many attempts a machine remembers that it has accepted."""
_FRESH_SECONDS = 0.5
"""How long the other workers' records are used before they are read again."""
_RECORDS_A_SECOND = 200
"""Each machine reads every worker's record, so in a large fleet it does that less often."""


@dataclass(frozen=True)
class HostOptions:
    """What the command that starts the workers has chosen."""

    lease: float = DEFAULT_LEASE
    debug: bool = False
    logs: Path | None = None
    allowed: Sequence[Path] = ()
    """What a run's arguments may reach besides the checkout."""
    bound_to: str = ""
    """The only attempt that a CI job serves."""
    own_order: SubmittedOptions | None = None
    """A CI job's own order. It matches the run's, so the job takes no arguments from Redis."""


class WorkerHost:
    """All threads of a worker command share one."""

    def __init__(
        self,
        link: RedisLink,
        machine: Machine,
        root: Path,
        note: Callable[[str], None],
        options: HostOptions,
    ) -> None:
        host = re.sub(r"[^\w-]", "-", platform.node().partition(".")[0])[:40]
        name = f"{host}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        self.machine = replace(machine, name=name, profile=clean(machine.profile or "") or None)
        self.link = link
        self.root = root
        self.note = note
        self.options = options
        self.stopping = threading.Event()
        self.workers = describe_workers(self.machine)
        self.rq_workers: dict[str, RqWorker] = {}
        self._members: dict[str, str] = {}
        """The id of its membership in each attempt that it serves."""
        self._codes: dict[str, str] = {}
        """The `AttemptSpec.code` of each attempt that it serves."""
        self._accepted: deque[str] = deque(maxlen=_MOST_OPEN_RUNS)
        self._others: list[WorkerRecord] = []
        self._others_good_until = 0.0

    def register(self, first: RqWorker | None = None) -> None:
        """Give each worker an RQ worker. `first` is one that ``rq worker`` has made."""
        for name in self.workers:
            if first is not None and not self.rq_workers:
                worker = first
            else:
                worker = self.link.call(partial(RqWorker, name=name, connection=self.link.redis))
            worker.attach(self.link, self.options.lease, partial(self._record_of, name))
            self.rq_workers[name] = worker
        self.announce()

    def announce(self) -> None:
        """Send the heartbeat of every worker, with its record."""
        renew_all(self.link, list(self.rq_workers.values()))

    def begin_serving(self, attempt: str, member: str, code: str) -> None:
        self._members[attempt] = member
        self._codes[attempt] = code

    def end_serving(self, attempt: str) -> None:
        """Forget an attempt, and free its workers."""
        del self._members[attempt]
        del self._codes[attempt]
        for worker in self.workers.values():
            if worker.attempt == attempt:
                self.release(worker.name)

    def assign(self, worker: str, attempt: str) -> None:
        self.workers[worker].attempt = attempt

    def release(self, worker: str) -> None:
        self.workers[worker].attempt = ""

    def note_accepted(self, attempt: str) -> None:
        self._accepted.append(attempt)

    def has_accepted(self, attempt: str) -> bool:
        """Whether the machine has begun to serve the attempt before."""
        return attempt in self._accepted

    def worker_records(self, *, fresh: bool = False) -> list[WorkerRecord]:
        """Those of the whole fleet. Without `fresh`, the other machines' may be a moment old."""
        if fresh or time.monotonic() >= self._others_good_until:
            everyone = read_worker_records(self.link)
            self._others = [record for record in everyone if record.worker.name not in self.workers]
            age = max(_FRESH_SECONDS, len(everyone) / _RECORDS_A_SECOND)
            self._others_good_until = time.monotonic() + age
        own = [self._record_of(name) for name in self.workers]
        return own + self._others

    def available_workers(
        self, state: RunState, status: AttemptStatus, *, fresh: bool = False
    ) -> list[WorkerInfo]:
        """The workers that an attempt can count on, this machine's included."""
        possible = candidates(self.worker_records(fresh=fresh), state.attempt, status.refusals)
        return available_among(possible, state.attempt, status.code)

    def _record_of(self, name: str) -> WorkerRecord:
        worker = self.workers[name]
        code = self._codes.get(worker.attempt, "")
        members = list(self._members.values())
        return WorkerRecord(worker, clean(str(self.root)), self.options.bound_to, code, members)
