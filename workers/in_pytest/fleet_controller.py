"""xdist's controller on one machine of a fleet. Its supervisor stands between it and Redis."""

from __future__ import annotations

import threading
from typing import Any

import pytest
from msgspec.structs import replace

from ...durations.secrets import Secrets
from ...scheduler.digest import digest
from ...scheduler.engine.engine import Engine
from ...scheduler.engine.messages import Recalled, Stopped, Tick
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.engine.shared_queue import Outbox, SharedQueue
from ...scheduler.planning.share import Share
from ...scheduler.results.events import Collected, Event, Started, Voided
from ...scheduler.results.masking import has_free_text, mask_event
from ..channel import ChildEnd
from ..clock import now
from ..fleet.coverage_data import Measured
from ..fleet.exchange import End, MakeWay, Recall, Update, Work, WorkerOffer, decode_instruction
from ..fleet.records import StreamEntry, View
from ..pool.job import Job
from ..protocol import encode
from .controller import Controller
from .coverage_gate import CoverageHandover
from .fleet_coverage import CoverageSender
from .launcher import Launcher
from .naming import secrets_of
from .relay import ReportWriter

_UPDATE_SECONDS = 0.05
"""Results are stored this often. What a worker waits for is sent at once."""


class _RemoteLog:
    """A `RunLog` that gathers events for the next update."""

    is_open = True

    def __init__(self, lead: Started) -> None:
        self.entries: dict[str, StreamEntry] = {}
        self._lead = lead

    def open(self, share: Share | None, **fields: Any) -> None:
        """The lead log was begun by whoever created the run."""

    def open_worker(self, **fields: Any) -> _RemoteWriter:
        if self._lead.profile:  # The submitter has named one for all workers.
            del fields["profile"]
        started = replace(self._lead, **fields)
        self.add(started.writer, started)
        return _RemoteWriter(self, started.writer)

    def write(self, *events: Event) -> None:
        self.add(self._lead.attempt, *events)

    def withdraw(self, writer: str, voided: Voided) -> None:
        self.add(writer, voided)

    def add(self, writer: str, *events: Event) -> None:
        for event in filter(has_free_text, events):
            mask_event(event, Secrets.of_process())
        if events:
            self.entries.setdefault(writer, StreamEntry(writer)).events += events


class _RemoteWriter:
    def __init__(self, log: _RemoteLog, writer: str) -> None:
        self._log, self._writer = log, writer

    def write(self, event: Event) -> None:
        if not isinstance(event, Collected):  # Those go with their view, once for the whole fleet.
            self._log.add(self._writer, event)

    def close(self) -> None:
        pass


class FleetController(Controller):
    def __init__(
        self, config: pytest.Config, job: Job, launcher: Launcher, channel: ChildEnd, lead: Started
    ) -> None:
        self._channel = channel
        self._secrets = secrets_of(config)
        self._update = Update()
        self._remote_log = _RemoteLog(lead)
        self._tasks = SharedQueue()
        self._sent_files: set[str] = set()
        self._collected_on: set[str] = set()
        self._sent_failures = 0
        self._next_update = 0.0
        self._told_to_end = self._has_halted = False
        super().__init__(config, job, launcher, self._remote_log, self._note)
        config.pluginmanager.register(ReportWriter(config, self._add_report))
        gate = CoverageHandover(config, self._remote_log.write)
        config.pluginmanager.register(gate)
        config.pluginmanager.register(CoverageSender(config, gate, self._add_coverage))

    def make_queue(self) -> SharedQueue:
        return self._tasks

    def begin(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()

    def on_instruction(self, instruction: object) -> None:
        if isinstance(instruction, WorkerOffer):
            self.pool.offer([instruction.worker])
        elif isinstance(instruction, Recall):
            self.pool.tell(Recalled(instruction.worker))
        elif isinstance(instruction, Work):
            self._tasks.deliver(instruction.worker, instruction.job, instruction.batch, now())
            self.pool.tell(Tick())
        elif isinstance(instruction, MakeWay):
            self._tasks.make_way()
        else:
            self._told_to_end = True
            self.pool.tell(Stopped("the fleet has nothing more for this machine"))

    def retired(self, worker: str, fault: str | None) -> None:
        self._update.retired[worker] = fault

    def after_step(self) -> None:
        engine, update = self.decider, self._update
        assert isinstance(engine, Engine)
        update.outbox = self._tasks.take_outbox(engine.held_tasks())
        while self._tasks.views:
            view = self._tasks.views.pop(0)
            self._add_view(view)
            self._collected_on.add(view.worker)
        if not engine.is_discovering:  # Until then the run must not end, whatever the queues hold.
            update.collected_on += sorted(self._collected_on)
            self._collected_on.clear()
        if engine.stopping and not (self._told_to_end or self.interrupted or self._has_halted):
            update.halt = self._has_halted = True
        urgent = update.outbox != Outbox() or update.views or update.retired or update.halt
        if urgent or self.pool.finished or now() >= self._next_update:
            update.new_failures = engine.failures - self._sent_failures
            self._sent_failures = engine.failures
            self._send_update()

    def pytest_sessionfinish(self) -> None:
        """Coverage is known only once the last worker has ended."""
        self._send_update()

    def _send_update(self) -> None:
        update = self._update
        update.entries, self._remote_log.entries = list(self._remote_log.entries.values()), {}
        if update != Update():
            self._channel.send(encode(update))
        self._update = Update()
        self._next_update = now() + _UPDATE_SECONDS

    def _add_view(self, view: ProcessView) -> None:
        files = [
            digest(each.file, sorted(each.tests), each.values, each.signature)
            for each in view.collections
        ]
        if self._sent_files and self._sent_files.issuperset(files):
            return
        self._sent_files.update(files)
        seen = View(view.worker, list(view.order), view.ordered, list(view.tiers))
        self._update.views[digest(sorted(files))] = StreamEntry(
            view.log, list(view.collections), view=seen
        )

    def _listen(self) -> None:
        """Runs in a thread of its own, and wakes the controller's loop."""
        events = self._launcher.session.queue
        while (message := self._channel.receive()) is not None:
            events.put(("instruction", {"instruction": decode_instruction(message)}))
        events.put(("instruction", {"instruction": End()}))

    def _add_coverage(self, measured: list[Measured]) -> None:
        self._update.coverage = measured

    def _note(self, message: str) -> None:
        self._update.notes.append(message)

    def _add_report(self, line: str) -> None:
        self._update.reports.append(self._secrets.in_data(line))
