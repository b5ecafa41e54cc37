"""What the workers of one command share: their machine, and a recent view of the fleet."""

from __future__ import annotations

import os
import platform
import re
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...scheduler.engine.workers import WorkerInfo
from ..pool.job import Machine
from ..text import clean
from .heartbeats import Heartbeat, announce, candidates, read_heartbeats
from .link import Link
from .run_state import RunState

DEFAULT_LEASE = 8.0

_FRESH_SECONDS = 0.5


class WorkerHost:
    def __init__(
        self,
        link: Link,
        machine: Machine,
        root: Path,
        note: Callable[[str], None],
        *,
        lease: float = DEFAULT_LEASE,
        bound_to: str = "",
        debug: bool = False,
        logs: Path | None = None,
    ) -> None:
        """`lease` is how long it may be silent before its workers are presumed dead."""
        host = re.sub(r"[^\w-]", "-", platform.node().partition(".")[0])[:40]
        name = f"{host}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        self.machine = replace(machine, name=name, profile=clean(machine.profile or "") or None)
        self.link, self.root, self.note, self.lease, self.debug = link, root, note, lease, debug
        self.logs = logs
        self.stopping = threading.Event()
        self.workers = {each: self.machine.info(each) for each in self.machine.worker_names}
        self.heartbeat = Heartbeat(name, clean(str(root)), list(self.workers.values()), bound_to)
        self._heartbeats: tuple[float, list[Heartbeat]] = (-_FRESH_SECONDS, [])

    def announce(self) -> None:
        announce(self.link, self.heartbeat, self.lease)

    def heartbeats(self, *, fresh: bool = False) -> list[Heartbeat]:
        if fresh or time.monotonic() - self._heartbeats[0] >= _FRESH_SECONDS:
            own = self.heartbeat
            others = [each for each in read_heartbeats(self.link) if each.name != own.name]
            self._heartbeats = time.monotonic(), [own, *others]
        return self._heartbeats[1]

    def staff(self, state: RunState, *, fresh: bool = False) -> list[WorkerInfo]:
        """The workers that serve an attempt, or are free to, this machine's included."""
        known = candidates(self.heartbeats(fresh=fresh), state.attempt, state.standing().refusals)
        return [worker for worker in known if worker.attempt in ("", state.attempt)]
