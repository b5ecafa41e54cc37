"""The workers of one process: a thread for each, and one that gives signs of life and reaps."""

from __future__ import annotations

import contextlib
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Self

from ...durations.errors import ShardctlError
from ...scheduler.engine.batches import Seat
from ..text import clean
from .ledger import Ledger, open_attempts
from .link import Outage
from .process import Dismissed, LostClaim
from .records import Standing
from .roster import Reaper, withdraw
from .session import Session
from .shift import Shift
from .station import Station

_BEATS_PER_LEASE = 8
_LOOK_SECONDS = 0.2
_STAY_SECONDS = 2.0
"""A move to another run costs a start of pytest, so a worker thinks of one only this often."""


class Crew:
    """Works while its `with` block lasts. With `burst`, only until no run is open to it."""

    def __init__(self, station: Station, *, burst: bool = False) -> None:
        self._station, self._burst = station, burst
        self._errors: list[BaseException] = []
        self._lock = threading.Lock()
        self._seen: tuple[float, dict[str, Standing]] = (-_LOOK_SECONDS, {})
        self._ended = threading.Event()
        self._heart = self._thread(self._beat)
        seats = range(len(station.presence.seats))
        self._threads = [self._thread(self._work, number) for number in seats]

    def __enter__(self) -> Self:
        self._station.announce()
        for thread in (self._heart, *self._threads):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        station = self._station
        station.stopping.set()
        before, station.link.is_closing = station.link.is_closing, station.stopping.is_set
        for thread in self._threads:
            thread.join()
        self._ended.set()
        self._heart.join()
        with contextlib.suppress(ShardctlError):
            withdraw(station.link, station.presence.name)
        station.link.is_closing = before

    def is_working(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def raise_errors(self) -> None:
        """Raise what has brought one of its threads down, if anything has."""
        if self._errors:
            raise self._errors[0]

    def _thread(self, target: Callable[..., None], *arguments: int) -> threading.Thread:
        def guarded() -> None:
            try:
                target(*arguments)
            except BaseException as error:
                self._errors.append(error)

        return threading.Thread(target=guarded, daemon=True)

    def _beat(self) -> None:
        station = self._station
        reaper = Reaper(station.link, station.machine.lease)
        while not self._ended.wait(min(station.machine.lease / _BEATS_PER_LEASE, 1.0)):
            station.announce()
            for seat in reaper.reap(Ledger(station.link, each) for each in self._attempts()):
                station.note(f"worker {seat} is presumed dead; its tests go to the others")

    def _work(self, number: int) -> None:
        station = self._station
        seat = station.presence.seats[number]
        while not station.stopping.is_set():
            if attempt := self._take_seat(seat):
                self._serve(number, Ledger(station.link, attempt))
                seat.attempt = ""
                self._open_runs(fresh=True)
            elif self._burst and not any(map(self._runs_for, station.presence.seats)):
                # All at once: the fleet would leave work to one that was gone, but still listed.
                station.stopping.set()
            else:
                station.stopping.wait(_LOOK_SECONDS / 2)

    def _serve(self, number: int, ledger: Ledger) -> None:
        station = self._station
        seat, refusal = station.presence.seats[number], None
        name = ledger.attempt
        with (
            tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as scratch,
            contextlib.ExitStack() as cleanup,
        ):
            try:
                name = ledger.spec.lead.run
                session = Session(station, number, ledger, Path(scratch))
                cleanup.callback(session.abandon)
                self._tell(f"worker {seat.name} serves run {name}")
                Shift(session).serve(self._mover(seat))
            except LostClaim:
                station.note(f"worker {seat.name} has lost its claim on run {name}")
            except (Dismissed, Outage):
                pass
            except (ShardctlError, OSError) as error:  # One bad run must not end the whole fleet.
                reason = error.message if isinstance(error, ShardctlError) else str(error)
                refusal = clean(station.link.hide(reason))
                self._tell(f"worker {seat.name} refuses run {name}: {refusal}")
            finally:
                ledger.leave(seat.name, refusal)

    def _tell(self, message: str) -> None:
        if not self._station.presence.bound_to:  # A CI job shows the run's own progress.
            self._station.note(message)

    def _attempts(self) -> list[str]:
        bound_to = self._station.presence.bound_to
        return [bound_to] if bound_to else open_attempts(self._station.link)

    def _open_runs(self, *, fresh: bool = False) -> dict[str, Standing]:
        if fresh or time.monotonic() - self._seen[0] >= _LOOK_SECONDS:
            found = {each: Ledger(self._station.link, each).standing() for each in self._attempts()}
            live = {each: s for each, s in found.items() if s.phase in ("running", "closing")}
            self._seen = time.monotonic(), live
        return self._seen[1]

    def _runs_for(self, seat: Seat) -> dict[str, Standing]:
        return {each: s for each, s in self._open_runs().items() if seat.name not in s.refusals}

    def _staff(self) -> Counter[str]:
        roster = self._station.roster()
        return Counter(seat.attempt for presence in roster for seat in presence.seats)

    def _take_seat(self, seat: Seat) -> str | None:
        """Choose the run with the fewest workers, among those that have work waiting if any has."""
        with self._lock:
            runs = {each: s for each, s in self._runs_for(seat).items() if s.phase == "running"}
            if not runs:
                return None
            staff = self._staff() if len(runs) > 1 else Counter()
            seat.attempt = min(runs, key=lambda each: (not runs[each].queued, staff[each]))
        self._station.announce()
        return seat.attempt

    def _mover(self, seat: Seat) -> Callable[[bool], bool]:
        looked = time.monotonic()

        def needed_elsewhere(idle: bool) -> bool:
            nonlocal looked
            if time.monotonic() - looked < _STAY_SECONDS:
                return False
            looked = time.monotonic()
            runs = self._runs_for(seat)
            waiting = [each for each, s in runs.items() if s.queued and each != seat.attempt]
            if not waiting:
                return False
            staff = self._staff()
            return idle or min(staff[each] for each in waiting) + 1 < staff[seat.attempt]

        return needed_elsewhere
