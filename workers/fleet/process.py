"""One warm pytest process of a fleet's worker, with its log in Redis."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

from ...durations.ids import file_of
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.results.events import Event, Problem, Result, Started, Uncollected
from ...scheduler.results.views import View
from ..pool.supervisor import GRACE_SECONDS
from ..pool.worker import Exited, Launch, Message, Worker, wait_for
from ..protocol import Hello, Idle, Warned
from .records import Entry

TICK_SECONDS = 0.05


class Dismissed(Exception):
    """The run is being stopped, or this worker is."""


class LostClaim(Exception):
    """The worker was presumed dead, or the run is over or gone. What it has to say is dropped."""


class Halted(Exception):
    """pytest has ended the session while importing, and would do so on any worker."""


class Process:
    def __init__(
        self,
        launch: Launch,
        started: Started,
        devices: Sequence[Device],
        hide: Callable[[str], str],
    ) -> None:
        self.worker = Worker(launch)
        self.started, self.devices = started, devices
        self.views: dict[str, View] = {}
        self.skipped: set[str] = set()
        """The files that it has skipped instead of importing them to their end."""
        self.kind = ""
        """The `Batch.process` of what it has run."""
        self.retries: dict[str, int] = {}
        """For each test that it was handed, which handing-out that was."""
        self.tests_run = 0
        self.entries = 0
        """How many entries of its log are stored."""
        self._hide = hide
        self._events: list[Event] = []
        self._warnings: list[str] = []

    def write(self, *events: Event) -> None:
        self._events += events

    def take_entry(self, job: str) -> Entry | None:
        """What has not been stored yet."""
        if not self._events:
            return None
        events = self._events if self.entries else [self.started, *self._events]
        entry = Entry(self.started.writer, events, job, self._warnings)
        self._events, self._warnings = [], []
        return entry

    def answers(self, meanwhile: Callable[[], None]) -> Iterator[Message]:
        """All that it says until it is idle or has exited."""
        while not self.worker.exited:
            wait_for([self.worker], TICK_SECONDS)
            messages = self.worker.poll()
            for message in messages:
                if isinstance(message, Warned):
                    self._warnings.append(self._hide(message.text))
                else:
                    self._look_over(message)
                    yield message
            if any(isinstance(message, Hello | Idle | Exited) for message in messages):
                return
            meanwhile()

    def abandon(self) -> None:
        """End it without listening, but let it tear its fixtures down."""
        worker = self.worker
        if not worker.exited:
            worker.stop() if worker.idle else worker.interrupt()
        deadline = time.monotonic() + GRACE_SECONDS
        while not worker.exited:
            if time.monotonic() > deadline:
                worker.kill()
            wait_for([worker], TICK_SECONDS)
            worker.poll()

    def _look_over(self, message: Message) -> None:
        said = message.problem if isinstance(message, Exited) else message
        if isinstance(said, Result | Uncollected | Problem):
            said.message, said.detail = self._hide(said.message), self._hide(said.detail)
        if isinstance(said, Uncollected) and said.outcome == "skipped":
            self.skipped.add(file_of(said.name))
