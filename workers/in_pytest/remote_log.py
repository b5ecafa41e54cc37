"""The run log of a fleet's machine, whose events go to Redis instead of into files."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from ...durations.secrets import Secrets
from ...scheduler.planning.share import Share
from ...scheduler.results.events import Collected, Event, Started, Voided
from ...scheduler.results.masking import has_free_text, mask_event
from ..fleet.records import StreamEntry


class RemoteLog:
    """A `RunLog` that gathers events for the next update."""

    is_open = True

    def __init__(self, lead: Started) -> None:
        self._entries: dict[str, StreamEntry] = {}
        self._lead = lead

    def take_entries(self) -> list[StreamEntry]:
        """Return the events since the last call, in one entry for each writer."""
        entries = list(self._entries.values())
        self._entries = {}
        return entries

    def open(self, share: Share | None, **fields: Any) -> None:
        """Do nothing: whoever created the run has begun its lead log."""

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
            self._entries.setdefault(writer, StreamEntry(writer)).events += events


class _RemoteWriter:
    """The log of one process."""

    def __init__(self, log: RemoteLog, writer: str) -> None:
        self._log = log
        self._writer = writer

    def write(self, event: Event) -> None:
        if not isinstance(event, Collected):  # Those go with their view, once for the whole fleet.
            self._log.add(self._writer, event)

    def close(self) -> None:
        pass
