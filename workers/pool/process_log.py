"""The log of one process. Its folder depends on the plan, so early events wait for that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ...scheduler.planning.share import Share
from ...scheduler.results.events import Event, Finished, Voided
from ..runs.attempt_logs import new_writer_id


class Writer(Protocol):
    """One open log."""

    def write(self, event: Event) -> None: ...

    def close(self) -> None: ...


class RunLog(Protocol):
    """Where a pool's events go: `AttemptLogs` on disk, or a fleet's Redis."""

    @property
    def is_open(self) -> bool: ...

    def open(self, share: Share | None, **fields: Any) -> None: ...

    def open_worker(self, **fields: Any) -> Writer: ...

    def write(self, *events: Event) -> None: ...

    def withdraw(self, writer: str, voided: Voided) -> None: ...


class ProcessLog:
    """It keeps the events that come before `open`."""

    def __init__(self, run_log: RunLog, **fields: Any) -> None:
        self.id = new_writer_id()
        self._fields = fields
        """Those of its first line that differ from the lead log's."""
        self._run_log = run_log
        self._writer: Writer | None = None
        self._waiting: list[Event] = []

    def add_fields(self, **fields: Any) -> None:
        """Add to the first line, which `open` writes."""
        self._fields.update(fields)

    def write(self, event: Event) -> None:
        if self._writer is None:
            self._waiting.append(event)
        else:
            self._writer.write(event)

    def open(self, events: Sequence[Event]) -> None:
        self._writer = self._run_log.open_worker(writer=self.id, **self._fields)
        for event in [*self._waiting, *events]:
            self._writer.write(event)
        self._waiting = []

    def close(self) -> None:
        """A process that never got as far as its tests leaves its events in the lead log."""
        if self._writer is None:
            # In the lead log, `Finished` would stand for the whole attempt.
            events = [event for event in self._waiting if not isinstance(event, Finished)]
            self._run_log.write(*events)
        else:
            self._writer.close()
