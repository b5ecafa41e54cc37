"""Rebuilding an attempt's run logs from Redis. The verdict comes from these alone."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...durations.files import cannot_write, write_atomic
from ...durations.store.store_file import make_folder
from ...scheduler.results.events import Event, Finished, Problem, Started, TryResult
from ...scheduler.results.runlog import Log, encode_event, offering_another_folder, run_folder
from ...scheduler.results.runs import Attempt, SuiteRun
from .coverage_data import Measured
from .records import AttemptStatus, decode, unpack
from .run_state import RunState


class LogReader:
    _position: str
    _count: int

    def __init__(self, state: RunState, runs: Path) -> None:
        self.state, self.runs = state, runs
        self._folder = run_folder(runs, state.spec.lead.run)
        self._reset()

    def read(self) -> list[tuple[Started, Event]]:
        """What is new since the last call."""
        news: list[tuple[Started, Event]] = []
        for position, entry in self.state.entries(self._position):
            self._position, self._count = position, self._count + 1
            if entry.reports:
                self._reports.append(entry.reports)
                self._coverage.setdefault(entry.member, b"")
            if entry.coverage:
                self._coverage[entry.member] = entry.coverage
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

    def attempt(self, standing: AttemptStatus) -> Attempt:
        """The logs as they are now, which is no earlier than `standing`."""
        self.read()
        gaps = [] if standing.phase == "gone" else self._check_against_server()
        spec, logs = self.state.spec, list(self._logs.values())
        if standing.phase == "gone":
            gaps.append(self._lost_run())
        elif spec.measures_coverage and self._coverage and not any(self._coverage.values()):
            gaps.append(Problem(message="no machine has sent its coverage", failure=False))
        events: list[Event] = [spec.walked, *self._remarks, *gaps]
        if standing.ending:
            events.append(Problem(message=standing.ending, failure=False))
        if standing.phase == "done":
            events.append(Finished(time=max(standing.ended, spec.lead.time)))
        lead = replace(spec.lead, workers=len({log.started.worker for log in logs}) or 1)
        return Attempt([self._log(lead, events), *sorted(logs, key=lambda log: log.started.time)])

    def report_lines(self) -> list[bytes]:
        """pytest's reports so far, for a session to replay."""
        return [line for packed in self._reports for line in unpack(packed).splitlines(True)]

    def coverage(self) -> list[Measured]:
        sent = (unpack(packed) for packed in self._coverage.values() if packed)
        return [part for data in sent for part in decode(data, list[Measured], "coverage")]

    @property
    def members_without_coverage(self) -> int:
        """A machine sends its coverage as it leaves the run in good order."""
        return sum(not packed for packed in self._coverage.values())

    def _check_against_server(self) -> list[Problem]:
        """Read the log anew if the server has gone back to an older copy, as in a failover."""
        now = self.state.standing()
        self.read()
        if now.phase != "gone" and now.entries <= self._count <= self.state.standing().entries:
            return []
        failures = self._failures()
        self.state.link.reconnect()
        self._reset()
        now = self.state.standing()
        self.read()
        if now.phase == "gone" or self._count < now.entries:
            return [self._lost_run()]
        # A second try that nobody asked for must not forgive them.
        lost = sorted(failures - self._failures())
        message = "Redis has lost the failures of some tests, as it can in a failover"
        return [Problem(message=message, detail="\n".join(lost), failure=False)] if lost else []

    def _failures(self) -> set[str]:
        results = (result for log in self._logs.values() for result in log.all(TryResult))
        return {result.test for result in results if result.failed}

    def _lost_run(self) -> Problem:
        lost = self.state.link.lost_run()
        return Problem(message=lost.message, detail=lost.hint or "", failure=False)

    def _reset(self) -> None:
        self._position, self._count = "0", 0
        self._logs: dict[str, Log] = {}
        self._remarks: list[Event] = []
        self._reports: list[bytes] = []
        self._coverage: dict[str, bytes] = {}
        """For each member that has run tests. Empty until it has sent its coverage."""

    def _log(self, started: Started, events: list[Event]) -> Log:
        worker = "" if started.worker is None else f"-worker-{started.worker}"
        name = "".join(c if c.isalnum() else "-" for c in f"{worker[:100]}-{started.writer[:32]}")
        return Log(self._folder / f"shard-1{name}.jsonl", started, events)


def read_attempts(
    earlier: Sequence[RunState], latest: LogReader, standing: AttemptStatus
) -> tuple[SuiteRun, list[LogReader]]:
    """The attempts that Redis still has, and the readers of those on the latest one's code."""
    attempts, readers = [], []
    for state in earlier:
        if (own := state.standing()).phase == "gone":
            continue
        reader = LogReader(state, latest.runs)
        attempts.append(reader.attempt(own))
        if state.spec.lead.has_same_code(latest.state.spec.lead):
            readers.append(reader)
    last = latest.attempt(standing)
    if earlier and last.started.resumed and earlier[-1].standing().phase == "gone":
        lost = "Redis no longer has the attempt that this one resumes"
        last.logs[0].events.insert(0, Problem(message=lost, failure=False))
    return SuiteRun([*attempts, last]), [*readers, latest]


def read_run(chain: Sequence[RunState], runs: Path) -> SuiteRun:
    run, _ = read_attempts(chain[:-1], LogReader(chain[-1], runs), chain[-1].standing())
    return run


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
