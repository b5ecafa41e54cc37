"""The JSON Lines that ``pytest --report-log`` writes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from ..files import as_utf8
from ..store.contents import FAILED, PASSED, SKIPPED
from .reading import InputFile, Reading
from .rows import TimedRow, reading_of

_OUTCOMES = {"failed": FAILED, "rerun": FAILED, "skipped": SKIPPED}


class _PytestReport(msgspec.Struct):
    kind: str = msgspec.field(name="$report_type", default="")
    nodeid: str | None = None
    when: str | None = None
    outcome: str | None = None
    duration: float | None = None


@dataclass
class _LoggedTry:
    """The reports of one try of a test, from its setup to its teardown."""

    test: str
    seconds: float | None = 0.0
    """The sum of the phases. A missing or negative duration replaces it, and then stays."""
    outcome: str = PASSED
    has_ended: bool = False

    def add(self, report: _PytestReport) -> None:
        if self.outcome != FAILED:
            self.outcome = _OUTCOMES.get(report.outcome or "", self.outcome)
        if report.when != "setup" or self.outcome != PASSED:
            self.has_ended = True
        if self.seconds is None or self.seconds < 0:
            return
        if report.duration is None or report.duration < 0:
            self.seconds = report.duration
        else:
            self.seconds += report.duration

    def row(self) -> TimedRow:
        known = self.has_ended and self.seconds is not None
        return TimedRow(self.test, f"{self.seconds:.9f}" if known else "", self.outcome)


def read(source: InputFile) -> Reading:
    tries = []
    current: dict[str, _LoggedTry] = {}
    for report in _reports(source):
        test = report.nodeid
        if report.kind == "TestReport" and test:
            if report.when == "setup" or test not in current:
                current[test] = _LoggedTry(test)
                tries.append(current[test])
            current[test].add(report)
        elif test in current and report.outcome == "failed":
            # A subtest: its parent counts its time, but may not own up to its failure.
            current[test].outcome = FAILED
    return reading_of(source, "pytest report log", [logged_try.row() for logged_try in tries])


def _reports(source: InputFile) -> Iterator[_PytestReport]:
    # Each line is decoded by itself, so a character that a kill has cut in two spoils no other.
    data = as_utf8(source.data)
    lines = data.rstrip().splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            # Unlike msgspec, json takes the NaN and lone surrogates that a test's output may hold.
            yield msgspec.convert(json.loads(line), _PytestReport, strict=False)
        except (ValueError, RecursionError) as error:
            is_unfinished_last = number == len(lines) and not data.endswith(b"\n")
            if number == 1 or not is_unfinished_last:
                raise source.error(
                    f"line {number}: is not a pytest report",
                    hint="give the file as `pytest --report-log FILE` wrote it",
                ) from error
            source.warn(f"{source.path}: line {number} is cut off; read the reports before it")
