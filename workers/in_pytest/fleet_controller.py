"""xdist's controller on one machine of a fleet. Its supervisor stands between it and Redis."""

from __future__ import annotations

import threading

import pytest

from ...scheduler.digest import digest
from ...scheduler.engine.engine import Engine
from ...scheduler.engine.messages import Recalled, Stopped, Tick
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.engine.shared_queue import Outbox, SharedQueue
from ...scheduler.results.events import Started
from ..channel import ChildEnd
from ..clock import now
from ..fleet.controller_messages import (
    AssignedBatch,
    ControllerUpdate,
    EndSession,
    MakeWay,
    Recall,
    WorkerOffer,
    decode_instruction,
)
from ..fleet.coverage_data import FileMeasurement
from ..fleet.records import StoredView, StreamEntry
from ..pool.job import Job
from ..protocol import encode
from .controller import Controller
from .coverage_gate import CoverageHandover
from .fleet_coverage import CoverageSender
from .launcher import Launcher
from .naming import secrets_of
from .relay import ReportWriter
from .remote_log import RemoteLog

_UPDATE_SECONDS = 0.05
"""Results are stored this often. What a worker waits for is sent at once."""


class FleetController(Controller):
    """Takes its workers and batches from the supervisor, and sends all news back to it."""

    def __init__(
        self, config: pytest.Config, job: Job, launcher: Launcher, channel: ChildEnd, lead: Started
    ) -> None:
        self._channel = channel
        self._secrets = secrets_of(config)
        self._update = ControllerUpdate()
        self._remote_log = RemoteLog(lead)
        self._shared_queue = SharedQueue()
        self._sent_files: set[str] = set()
        """A digest of each file's collection that has been sent."""
        self._collected_on: set[str] = set()
        """The workers that have collected, and of which the supervisor has not heard that yet."""
        self._sent_failures = 0
        self._next_update = 0.0
        self._told_to_end = False
        self._has_halted = False
        super().__init__(config, job, launcher, self._remote_log, self._add_note)
        config.pluginmanager.register(ReportWriter(config, self._add_report))
        gate = CoverageHandover(config, self._remote_log.write)
        config.pluginmanager.register(gate)
        config.pluginmanager.register(CoverageSender(config, gate, self._add_coverage))

    def make_queue(self) -> SharedQueue:
        return self._shared_queue

    def begin(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()

    def on_instruction(self, instruction: object) -> None:
        if isinstance(instruction, WorkerOffer):
            self.pool.offer([instruction.worker])
        elif isinstance(instruction, Recall):
            self.pool.tell(Recalled(instruction.worker))
        elif isinstance(instruction, AssignedBatch):
            self._shared_queue.deliver(
                instruction.worker, instruction.job, instruction.batch, now()
            )
            self.pool.tell(Tick())
        elif isinstance(instruction, MakeWay):
            self._shared_queue.expire_claims()
        else:
            self._told_to_end = True
            self.pool.tell(Stopped("the fleet has nothing more for this machine"))

    def on_retired(self, worker: str, fault: str | None) -> None:
        self._update.retired[worker] = fault

    def after_step(self) -> None:
        engine = self.decider
        update = self._update
        assert isinstance(engine, Engine)
        update.outbox = self._shared_queue.take_outbox(engine.held_tasks())
        while self._shared_queue.views:
            view = self._shared_queue.views.pop(0)
            self._add_view(view)
            self._collected_on.add(view.worker)
        if not engine.is_discovering:  # Until then the run must not end, whatever the queues hold.
            update.collected_on += sorted(self._collected_on)
            self._collected_on.clear()
        is_stop_known = self._told_to_end or self.interrupted or self._has_halted
        if engine.stopping and not is_stop_known:  # As for -x: the other machines are to stop too.
            update.halt = True
            self._has_halted = True
        is_urgent = update.outbox != Outbox() or update.views or update.retired or update.halt
        if is_urgent or self.pool.finished or now() >= self._next_update:
            update.new_failures = engine.failures - self._sent_failures
            self._sent_failures = engine.failures
            self._send_update()

    def pytest_sessionfinish(self) -> None:
        """Coverage is known only once the last worker has ended."""
        self._send_update()

    def _send_update(self) -> None:
        update = self._update
        update.entries = self._remote_log.take_entries()
        if update != ControllerUpdate():
            self._channel.send(encode(update))
        self._update = ControllerUpdate()
        self._next_update = now() + _UPDATE_SECONDS

    def _add_view(self, view: ProcessView) -> None:
        """Send what a process has collected, unless this machine has sent the same before."""
        digests = [
            digest(file.file, sorted(file.tests), file.values, file.signature)
            for file in view.collections
        ]
        if self._sent_files and self._sent_files.issuperset(digests):
            return
        self._sent_files.update(digests)
        summary = StoredView(view.worker, list(view.order), view.ordered, list(view.tiers))
        entry = StreamEntry(view.log, list(view.collections), view=summary)
        self._update.views[digest(sorted(digests))] = entry

    def _listen(self) -> None:
        """Runs in a thread of its own, and wakes the controller's loop."""
        events = self._launcher.session.queue
        while (message := self._channel.receive()) is not None:
            events.put(("instruction", {"instruction": decode_instruction(message)}))
        events.put(("instruction", {"instruction": EndSession()}))

    def _add_coverage(self, measured: list[FileMeasurement]) -> None:
        self._update.coverage = measured

    def _add_note(self, message: str) -> None:
        self._update.notes.append(message)

    def _add_report(self, line: str) -> None:
        self._update.reports.append(self._secrets.in_data(line))
