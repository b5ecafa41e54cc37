"""Rebuilding an attempt's run logs from Redis. The verdict comes from these alone."""

from __future__ import annotations

import tempfile
from pathlib import Path

from msgspec.structs import replace

from ...durations.files import cannot_write, write_atomic
from ...durations.storage import make_folder
from ...scheduler.results.events import Event, Finished, Problem, Started
from ...scheduler.results.runlog import Log, encode_event, offering_another_folder, run_folder
from ...scheduler.results.runs import Attempt
from .records import Standing, unpack_reports
from .run_state import RunState


class LogReader:
    _position: str
    _count: int

    def __init__(self, state: RunState, runs: Path) -> None:
        self.state = state
        self._folder = run_folder(runs, state.spec.lead.run)
        self._reset()

    def read(self) -> list[tuple[Started, Event]]:
        """What is new since the last call."""
        news: list[tuple[Started, Event]] = []
        for position, entry in self.state.entries(self._position):
            self._position, self._count = position, self._count + 1
            if entry.reports:
                self._reports.append(entry.reports)
            events = entry.events
            if entry.writer == self.state.attempt:
                self._remarks += events
                continue
            if events and isinstance(events[0], Started):
                self._logs[entry.writer], events = self._log(events[0], []), events[1:]
            if log := self._logs.get(entry.writer):
                log.events += events
                news += [(log.started, event) for event in events]
        return news

    def attempt(self, standing: Standing) -> Attempt:
        """The logs as they are now, which is no earlier than `standing`."""
        self.read()
        if standing.phase != "gone" and self._count != self.state.entry_count():
            self._reset()  # The server has gone back to an older copy of its data.
            self.read()
        spec, logs = self.state.spec, list(self._logs.values())
        events: list[Event] = [spec.walked, *self._remarks]
        if standing.ending:
            events.append(Problem(message=standing.ending, failure=False))
        if standing.phase == "done":
            events.append(Finished(time=max(standing.ended, spec.lead.time)))
        lead = replace(spec.lead, workers=len({log.started.worker for log in logs}) or 1)
        return Attempt([self._log(lead, events), *sorted(logs, key=lambda log: log.started.time)])

    def write_reports(self, path: Path) -> bool:
        """Write pytest's reports so far, for a session to replay. Says whether there are any."""
        with path.open("wb") as stream:
            stream.writelines(map(unpack_reports, self._reports))
        return bool(self._reports)

    def _reset(self) -> None:
        self._position, self._count = "0", 0
        self._logs: dict[str, Log] = {}
        self._remarks: list[Event] = []
        self._reports: list[bytes] = []

    def _log(self, started: Started, events: list[Event]) -> Log:
        worker = "" if started.worker is None else f"-worker-{started.worker}"
        name = "".join(c if c.isalnum() else "-" for c in f"{worker[:100]}-{started.writer[:32]}")
        return Log(self._folder / f"shard-1{name}.jsonl", started, events)


def check_folder(runs: Path) -> None:
    """The logs are saved last, so a folder that refuses them would cost a whole run's verdict."""
    with offering_another_folder():
        make_folder(runs)
        try:
            tempfile.TemporaryFile(dir=runs).close()
        except OSError as error:
            raise cannot_write(runs, error) from error


def save(attempt: Attempt) -> None:
    """Put the logs where a local run would have left them."""
    for log in attempt.logs:
        make_folder(log.path.parent)
        lines = map(encode_event, [log.started, *log.events])
        write_atomic(log.path, b"\n".join(lines) + b"\n")
