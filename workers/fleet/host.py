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
from .link import Link
from .on_rq.presence import Presence, candidates, read_presences, staff_among
from .on_rq.worker import RqWorker, renew_all
from .records import AttemptStatus, Order
from .run_state import RunState

_MOST_OPEN_RUNS = 100
_FRESH_SECONDS = 0.5
_RECORDS_A_SECOND = 200
"""Each machine reads every worker's record, so in a large fleet it does that less often."""


@dataclass(frozen=True)
class HostOptions:
    lease: float = DEFAULT_LEASE
    debug: bool = False
    logs: Path | None = None
    allowed: Sequence[Path] = ()
    """What a run's arguments may reach besides the checkout."""
    bound_to: str = ""
    """The only attempt that a CI job serves."""
    own_order: Order | None = None
    """A CI job's. It has been checked against the run's, and so needs no arguments from Redis."""


class WorkerHost:
    def __init__(
        self,
        link: Link,
        machine: Machine,
        root: Path,
        note: Callable[[str], None],
        options: HostOptions,
    ) -> None:
        host = re.sub(r"[^\w-]", "-", platform.node().partition(".")[0])[:40]
        name = f"{host}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        self.machine = replace(machine, name=name, profile=clean(machine.profile or "") or None)
        self.link, self.root, self.note, self.options = link, root, note, options
        self.stopping = threading.Event()
        self.workers = describe_workers(self.machine)
        self.rq_workers: dict[str, RqWorker] = {}
        self.members: dict[str, str] = {}
        """Its membership of each attempt that it serves."""
        self.codes: dict[str, str] = {}
        """The `Spec.code` of each."""
        self.accepted: deque[str] = deque(maxlen=_MOST_OPEN_RUNS)
        """The attempts that it has lately begun to serve."""
        self._others: list[Presence] = []
        self._others_good_until = 0.0

    def register(self, first: RqWorker | None = None) -> None:
        """Give each worker an RQ worker. `first` is one that ``rq worker`` has made."""
        for name in self.workers:
            worker = None if self.rq_workers else first
            if worker is None:
                worker = self.link.call(partial(RqWorker, name=name, connection=self.link.redis))
            worker.attach(self.link, self.options.lease, partial(self._presence, name))
            self.rq_workers[name] = worker
        self.announce()

    def announce(self) -> None:
        renew_all(self.link, list(self.rq_workers.values()))

    def presences(self, *, fresh: bool = False) -> list[Presence]:
        if fresh or time.monotonic() >= self._others_good_until:
            everyone = read_presences(self.link)
            self._others = [each for each in everyone if each.worker.name not in self.workers]
            age = max(_FRESH_SECONDS, len(everyone) / _RECORDS_A_SECOND)
            self._others_good_until = time.monotonic() + age
        return [*map(self._presence, self.workers), *self._others]

    def staff(
        self, state: RunState, seen: AttemptStatus, *, fresh: bool = False
    ) -> list[WorkerInfo]:
        """The workers that an attempt can count on, this machine's included."""
        possible = candidates(self.presences(fresh=fresh), state.attempt, seen.refusals)
        return staff_among(possible, state.attempt, seen.code)

    def _presence(self, name: str) -> Presence:
        worker = self.workers[name]
        code = self.codes.get(worker.attempt, "")
        members = list(self.members.values())
        return Presence(worker, clean(str(self.root)), self.options.bound_to, code, members)
