"""The JSON Lines that ``pytest --report-log`` writes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from ..store.contents import FAILED, PASSED, SKIPPED
from .reading import InputFile, Reading
from .rows import Row, tally

_OUTCOMES = {"failed": FAILED, "rerun": FAILED, "skipped": SKIPPED}


class _Report(msgspec.Struct):
    kind: str = msgspec.field(name="$report_type", default="")
    nodeid: str | None = None
    when: str | None = None
    outcome: str | None = None
    duration: float | None = None


@dataclass
class _Attempt:
    test: str
    seconds: float | None = 0.0
    outcome: str = PASSED
    ended: bool = False

    def add(self, report: _Report) -> None:
        if self.outcome != FAILED:
            self.outcome = _OUTCOMES.get(report.outcome or "", self.outcome)
        self.ended |= report.when != "setup" or self.outcome != PASSED
        if self.seconds is None or self.seconds < 0:
            return
        if report.duration is None or report.duration < 0:
            self.seconds = report.duration
        else:
            self.seconds += report.duration

    def row(self) -> Row:
        known = self.ended and self.seconds is not None
        return Row(self.test, f"{self.seconds:.9f}" if known else "", self.outcome)


def read(source: InputFile) -> Reading:
    attempts = []
    current: dict[str, _Attempt] = {}
    for report in _reports(source):
        test = report.nodeid
        if report.kind == "TestReport" and test:
            if report.when == "setup" or test not in current:
                current[test] = _Attempt(test)
                attempts.append(current[test])
            current[test].add(report)
        elif test in current and report.outcome == "failed":
            # A subtest: its parent counts its time, but may not own up to its failure.
            current[test].outcome = FAILED
    return tally(source, "pytest report log", [attempt.row() for attempt in attempts])


def _reports(source: InputFile) -> Iterator[_Report]:
    lines = source.text.rstrip().split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            # Unlike msgspec, json takes the NaN and lone surrogates that a test's output may hold.
            yield msgspec.convert(json.loads(line), _Report, strict=False)
        except (ValueError, RecursionError) as error:
            if number < len(lines) or number == 1 or source.text.endswith("\n"):
                raise source.error(
                    f"line {number}: is not a pytest report",
                    hint="give the file as `pytest --report-log FILE` wrote it",
                ) from error
            source.warn(f"{source.path}: line {number} is cut off; read the reports before it")
