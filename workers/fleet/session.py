"""One worker's pytest processes for one run: starting them, and storing what they report."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace as altered
from pathlib import Path

from msgspec.structs import replace

from ...durations.history import History
from ...durations.quarantine import Quarantine
from ...scheduler.engine.batches import Batch, Seat
from ...scheduler.engine.health import DEATHS_OUTSIDE_TESTS
from ...scheduler.planning.share import Sharding, Share
from ...scheduler.results.events import Collected, Event, Finished, Needs, Result, Uncollected
from ...scheduler.results.views import View
from ..clock import now
from ..pool.job import Launcher
from ..pool.survey import refusal
from ..pool.worker import HASH_SEED, Exited, Message
from ..protocol import Hello, Idle, RunTests
from ..runs.journal import Identity, first_line
from .fitness import Unfit, check_machine, difference, edits_in
from .ledger import Ledger
from .process import TICK_SECONDS, Dismissed, Halted, LostClaim, Process
from .station import Station

_CHECK_SECONDS = 1.0


class Session:
    def __init__(self, station: Station, number: int, ledger: Ledger, scratch: Path) -> None:
        self.station, self.ledger, self.spec = station, ledger, ledger.spec
        self.seat: Seat = station.presence.seats[number]
        self.process: Process | None = None
        self.job: str | None = None
        """The job in hand; "" between jobs, and None before the first."""
        self.halted = False
        """pytest itself was told to stop."""
        order = self.spec.order
        check_machine(self.spec, self.seat, station.machine.root)
        job = altered(station.job, arguments=order.pytest_arguments(), timeout=order.timeout)
        self._launcher = Launcher(altered(job, cwd_first=order.cwd_first), scratch)
        self._number = number
        (scratch / "quarantine").write_text(order.quarantine, encoding="utf-8")
        self._quarantine = Quarantine(scratch / "quarantine") if order.quarantine else ()
        self._lanes = None
        if self.spec.lanes is not None:
            self._lanes = Share(Sharding(plan=self.spec.lanes), History(), self.spec.walk)
            self._lanes.settle()
        self._unimportable: dict[str, Uncollected] = {}
        self._deaths = 0
        self._synced = time.monotonic()

    def ready_for(self, batch: Batch) -> Process:
        """An idle process that may run this batch: the warm one, if it can be."""
        station, process = self.station, self.process
        devices = station.admission.devices_for(self.seat.name, batch.needs)
        if process is not None:
            worn = process.tests_run >= (self.spec.order.recycle_after or float("inf"))
            mixed = process.tests_run > 0 and process.kind != batch.process
            moved = station.machine.pin and devices != process.devices
            if not ((batch.units and (worn or mixed)) or moved):
                return process
            self.stop()
        return self._start(batch.needs)

    def load(self, batch: Batch) -> tuple[Process, list[Event]]:
        """A process that has imported a batch's files, and what that showed, not yet logged."""
        while True:
            process = self.ready_for(batch)
            files = self.spec.walked.share if self.spec.order.collect_all else batch.files
            missing = [file for file in files if file not in process.views]
            events = self._collect(process, missing) if missing else []
            if events is not None:
                return process, events

    def run(self, process: Process, command: RunTests) -> Iterator[Result]:
        """The results, each of which is logged once the caller has completed it."""
        process.worker.run(command)
        for message in process.answers(self.tend):
            if isinstance(message, Result):
                process.tests_run += 1
                self._deaths = 0
                yield message
            self._take(process, message)

    def stop(self) -> None:
        """End the process in good order. A fixture's teardown can still fail a test."""
        if (process := self.process) is not None:
            process.worker.stop()
            for message in process.answers(lambda: self.tend(closing=True)):
                self._take(process, message, asked_to_stop=True)

    def discard(self) -> None:
        """End a process whose last imports are not to count, nor the exit code that they cause."""
        if (process := self.process) is not None:
            process.worker.stop()
            for message in process.answers(self.tend):
                if isinstance(message, Result):
                    self._take(process, message)
            self.sync()
            self.abandon()

    def abandon(self) -> None:
        if self.process is not None:
            process, self.process, self.seat.process = self.process, None, ""
            process.abandon()

    def tend(self, *, closing: bool = False) -> None:
        """Store what is new, at most once a tick, and notice when the job is no longer wanted."""
        waited = time.monotonic() - self._synced
        if self.station.stopping.is_set():
            self.sync()
            raise Dismissed
        if self.job is None:
            # It has no claim to lose yet, but its pytest may hang as it starts.
            if waited >= _CHECK_SECONDS:
                self._synced = time.monotonic()
                if self.ledger.standing().phase != "running":
                    raise Dismissed
        elif waited >= TICK_SECONDS:
            phase = self.sync(ask=waited >= _CHECK_SECONDS)
            if phase == "closing" and not closing:
                raise Dismissed

    def sync(self, *, ask: bool = False) -> str | None:
        """Store the log's news. Gives the run's phase if Redis was spoken to."""
        process = self.process
        if self.job is None:
            return None
        entry = process.take_entry(self.job) if process else None
        if entry is None and not ask:
            return None
        phase = self.ledger.append(
            self.seat.name, self.job, entry, process.entries if process else 0
        )
        if phase is None:
            raise LostClaim
        if process and entry:
            process.entries += 1
        self._synced = time.monotonic()
        return phase

    def _start(self, needs: Needs) -> Process:
        machine, spec = self.station.machine, self.spec
        devices = self.station.admission.devices_for(self.seat.name, needs)
        seed = spec.lead.hash_seed or HASH_SEED
        launch = self._launcher.launch(self._number, devices)
        env = {**launch.env, "PYTHONHASHSEED": seed}
        own = first_line(Identity(machine.root))
        started = replace(
            spec.lead,
            writer=own.writer,
            time=own.time,
            host=own.host,
            environment=own.environment,
            worker=self.seat.name,
            profile=spec.order.profile or self.seat.profile,
            device=",".join(device.entry for device in devices) or None,
            hash_seed=seed,
        )
        launch = altered(launch, env=env, cwd=machine.root / spec.order.folder)
        self.process = process = Process(launch, started, devices, self.station.link.hide)
        edits = edits_in(machine.root, spec.order)
        hello = [each for each in process.answers(self.tend) if isinstance(each, Hello)]
        if not hello:
            raise Unfit(refusal(process.worker).message)
        if reason := difference(spec, hello[0].walk, edits):
            raise Unfit(reason)
        started.startup = round(now() - started.time, 4)
        self.seat.process = started.writer
        self.station.announce()
        return process

    def _collect(self, process: Process, files: Sequence[str]) -> list[Event] | None:
        """None if the process has ended over it."""
        fatal = [file for file in files if file in self._unimportable]
        events: list[Event] = [self._unimportable[file] for file in fatal]
        events += [Collected(file=file) for file in fatal]
        process.worker.collect([file for file in files if file not in fatal])
        for message in process.answers(self.tend):
            if isinstance(message, Exited):
                self._end_of_import(process, message, events)
                return None
            if isinstance(message, Collected) and self._lanes:
                events.append(self._lanes.divide(message))
            elif isinstance(message, Event):
                events.append(message)
        process.views |= {file: View(Collected(file=file), process) for file in files}
        process.views |= {e.file: View(e, process) for e in events if isinstance(e, Collected)}
        return events

    def _end_of_import(self, process: Process, end: Exited, events: Iterable[Event]) -> None:
        errors = {e.name: e for e in events if isinstance(e, Uncollected) and e.outcome == "error"}
        if end.unimportable:
            self._unimportable[end.unimportable] = errors[end.unimportable]
        elif not end.died:  # With -x, pytest leaves at the first file that it cannot import.
            process.write(*errors.values())
        self._take(process, end if end.died else altered(end, go_on=False))
        if self.halted:
            raise Halted

    def _take(self, process: Process, message: Message, *, asked_to_stop: bool = False) -> None:
        if isinstance(message, Result):
            message.retry = process.retries.get(message.test, 0)
            message.quarantined = message.test in self._quarantine
        if isinstance(message, Exited):
            self._take_exit(process, message, asked_to_stop)
        elif not isinstance(message, Hello | Idle):
            assert isinstance(message, Event)
            process.write(message)

    def _take_exit(self, process: Process, end: Exited, asked_to_stop: bool) -> None:
        # A process that never ran a test has cost nothing, if another takes its place.
        if end.problem and (process.tests_run or not end.died):
            process.write(end.problem)
        if not end.died:
            process.write(Finished(time=now()))
        self.halted |= not (end.go_on or asked_to_stop)
        self.sync()
        self.process, self.seat.process = None, ""
        if end.died and end.problem:
            self._deaths += 1
            if self._deaths >= DEATHS_OUTSIDE_TESTS:
                raise Unfit(f"{end.problem.message}, {self._deaths} times in a row")
