"""What the workers of one process share: their machine, and a recent view of the fleet."""

from __future__ import annotations

import os
import platform
import re
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...scheduler.engine.batches import Seat
from ...scheduler.engine.gpu_sharing import Admission, Device
from ...scheduler.results.events import Needs
from ..pool.job import Job
from ..text import clean
from .ledger import Ledger
from .link import Link
from .roster import Presence, announce, candidates, read_roster

_FRESH_SECONDS = 0.5


@dataclass(frozen=True)
class Machine:
    root: Path
    workers: int = 1
    devices: Sequence[Device] = ()
    pin: bool = False
    profile: str | None = None
    lease: float = 8.0
    """How long its workers may be silent before they are presumed dead."""


class Station:
    def __init__(
        self, link: Link, machine: Machine, note: Callable[[str], None], bound_to: str = ""
    ) -> None:
        self.link, self.machine, self.note = link, machine, note
        self.stopping = threading.Event()
        self.job = Job(workers=machine.workers, devices=machine.devices, pin=machine.pin)
        host = re.sub(r"[^\w-]", "-", platform.node().partition(".")[0])[:40]
        name = f"{host}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        homes = {f"{name}/{n + 1}": self.job.home_of(n) for n in range(machine.workers)}
        seats = [self._seat(seat, home) for seat, home in homes.items()]
        self.presence = Presence(name, clean(str(machine.root)), seats, bound_to)
        self.admission = Admission(machine.devices, homes)
        self._lock = threading.Lock()
        self._roster: tuple[float, list[Presence]] = (-_FRESH_SECONDS, [])

    def announce(self) -> None:
        announce(self.link, self.presence, self.machine.lease)

    def roster(self, *, fresh: bool = False) -> list[Presence]:
        if fresh or time.monotonic() - self._roster[0] >= _FRESH_SECONDS:
            others = [each for each in read_roster(self.link) if each.name != self.presence.name]
            self._roster = time.monotonic(), [self.presence, *others]
        return self._roster[1]

    def peers(self, seat: Seat, ledger: Ledger, *, fresh: bool = False) -> list[Seat]:
        """The other workers that serve an attempt, or are free to."""
        others = candidates(self.roster(fresh=fresh), ledger.attempt, ledger.standing().refusals)
        return [
            each for each in others if each is not seat and each.attempt in ("", ledger.attempt)
        ]

    def admit(self, seat: Seat, needs: Needs, memory: int) -> bool:
        with self._lock:
            return self.admission.admit(seat.name, needs, memory)

    def release(self, seat: Seat) -> bool:
        """Whether the worker had company on its GPU."""
        with self._lock:
            crowded = self.admission.was_crowded(seat.name)
            self.admission.release(seat.name)
        return crowded

    def _seat(self, name: str, home: Device | None) -> Seat:
        devices = sorted(self.machine.devices, key=lambda device: device != home)
        profile = clean(self.machine.profile or "") or (home.profile if home else "cpu")
        return Seat(name, profile, [device.memory for device in devices])
