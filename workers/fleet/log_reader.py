"""Rebuilding an attempt's run logs from Redis. The verdict comes from these alone."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...durations.project import make_folder
from ...durations.writing import cannot_write, write_atomic
from ...scheduler.results.events import Event, Finished, Problem, Started, TryResult
from ...scheduler.results.runlog import Log, encode_event, offering_another_folder, run_folder
from ...scheduler.results.runs import Attempt, SuiteRun
from .coverage_data import FileMeasurement
from .records import AttemptStatus, decode, unpack
from .run_state import RunState


class LogReader:
    """It gathers the entries of an attempt's stream into one log for each process."""

    _position: str
    """That of the last entry that was read."""
    _entries_read: int

    def __init__(self, state: RunState, runs: Path) -> None:
        self.state = state
        self.runs = runs
        self._folder = run_folder(runs, state.spec.lead.run)
        self._reset()

    def read(self) -> list[tuple[Started, Event]]:
        """The processes' events since the last call, each with the first line of its log."""
        new_events: list[tuple[Started, Event]] = []
        for position, entry in self.state.entries(self._position):
            self._position = position
            self._entries_read += 1
            if entry.reports:
                self._reports.append(entry.reports)
                self._coverage.setdefault(entry.member, b"")
            if entry.coverage:
                self._coverage[entry.member] = entry.coverage
            events = entry.events
            if entry.writer == self.state.attempt:
                self._lead_events += events
                continue
            if events and isinstance(events[0], Started):
                self._logs[entry.writer] = self._make_log(events[0], [])
                events = events[1:]
            log = self._logs.get(entry.writer)
            if log is not None:
                log.events += events
                new_events += [(log.started, event) for event in events]
        return new_events

    def attempt(self, status: AttemptStatus) -> Attempt:
        """The logs as they are now, which is no earlier than `status`."""
        self.read()
        spec = self.state.spec
        if status.phase == "gone":
            gaps = [self._lost_run()]
        else:
            gaps = self._check_against_server()
            if spec.measures_coverage and self._coverage and not any(self._coverage.values()):
                gaps.append(Problem(message="no machine has sent its coverage", failure=False))
        events: list[Event] = [spec.walked, *self._lead_events, *gaps]
        if status.ending:
            events.append(Problem(message=status.ending, failure=False))
        if status.phase == "done":
            events.append(Finished(time=max(status.ended, spec.lead.time)))
        logs = sorted(self._logs.values(), key=lambda log: log.started.time)
        workers = {log.started.worker for log in logs}
        lead = replace(spec.lead, workers=len(workers) or 1)
        return Attempt([self._make_log(lead, events), *logs])

    def report_lines(self) -> list[bytes]:
        """pytest's reports so far, for a session to replay."""
        lines = []
        for packed in self._reports:
            lines += unpack(packed).splitlines(keepends=True)
        return lines

    def coverage(self) -> list[FileMeasurement]:
        measured = []
        for packed in self._coverage.values():
            if packed:
                measured += decode(unpack(packed), list[FileMeasurement], "coverage")
        return measured

    @property
    def members_without_coverage(self) -> int:
        """A machine sends its coverage as it leaves the run in good order."""
        return sum(not packed for packed in self._coverage.values())

    def _check_against_server(self) -> list[Problem]:
        """Read the log anew if the server has gone back to an older copy, as in a failover."""
        # Members may be adding entries, so the count is held between one from before the read and
        # one from after it.
        before = self.state.status()
        self.read()
        has_read_all = before.phase != "gone" and before.entries <= self._entries_read
        if has_read_all and self._entries_read <= self.state.status().entries:
            return []
        failures = self._failures()
        self.state.link.reconnect()
        self._reset()
        before = self.state.status()
        self.read()
        if before.phase == "gone" or self._entries_read < before.entries:
            return [self._lost_run()]
        # A test whose failure the server has lost runs again, and passing then must not forgive it.
        lost = sorted(failures - self._failures())
        if not lost:
            return []
        message = "Redis has lost the failures of some tests, as it can in a failover"
        return [Problem(message=message, detail="\n".join(lost), failure=False)]

    def _failures(self) -> set[str]:
        failures = set()
        for log in self._logs.values():
            failures |= {result.test for result in log.all(TryResult) if result.failed}
        return failures

    def _lost_run(self) -> Problem:
        lost = self.state.link.lost_run()
        return Problem(message=lost.message, detail=lost.hint or "", failure=False)

    def _reset(self) -> None:
        self._position = "0"
        self._entries_read = 0
        self._logs: dict[str, Log] = {}
        self._lead_events: list[Event] = []
        self._reports: list[bytes] = []
        self._coverage: dict[str, bytes] = {}
        """For each member that has run tests. Empty until it has sent its coverage."""

    def _make_log(self, started: Started, events: list[Event]) -> Log:
        worker = "" if started.worker is None else f"-worker-{started.worker}"
        # Both names come from Redis, and must not lead out of the folder.
        name = re.sub(r"[\W_]", "-", f"{worker[:100]}-{started.writer[:32]}")
        return Log(self._folder / f"shard-1{name}.jsonl", started, events)


def read_attempts(
    earlier: Sequence[RunState], latest: LogReader, status: AttemptStatus
) -> tuple[SuiteRun, list[LogReader]]:
    """The attempts that Redis still has, and the readers of those on the latest one's code."""
    attempts = []
    readers = []
    for state in earlier:
        earlier_status = state.status()
        if earlier_status.phase == "gone":
            continue
        reader = LogReader(state, latest.runs)
        attempts.append(reader.attempt(earlier_status))
        if state.spec.lead.has_same_code(latest.state.spec.lead):
            readers.append(reader)
    last = latest.attempt(status)
    if earlier and last.started.resumed and earlier[-1].status().phase == "gone":
        lost = "Redis no longer has the attempt that this one resumes"
        last.logs[0].events.insert(0, Problem(message=lost, failure=False))
    return SuiteRun([*attempts, last]), [*readers, latest]


def read_run(chain: Sequence[RunState], runs: Path) -> SuiteRun:
    """The run that these attempts form, oldest first."""
    *earlier, latest = chain
    run, _ = read_attempts(earlier, LogReader(latest, runs), latest.status())
    return run


def check_folder(runs: Path) -> None:
    """Fail now if the folder cannot be written: the logs are saved only after the whole run."""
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
