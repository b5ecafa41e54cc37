"""Giving the workers' reports and coverage to the submitter's pytest, which writes them up."""

from __future__ import annotations

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...durations.ids import file_of
from ...durations.units import show_count
from ...scheduler.results.events import TryResult, Voided
from ...scheduler.results.runs import Attempt
from ..pool.child import Console, Launch
from ..pool.lone_worker import replay_reports
from ..pool.process import Exited
from ..protocol import ProcessSettings
from ..report_lines import from_line
from ..system import catching_signals
from .log_reader import LogReader
from .records import SubmittedOptions, encode


@dataclass
class _ReportedTry:
    """The lines that report one try of a test."""

    line_numbers: list[int] = field(default_factory=list)
    outcomes: set[str] = field(default_factory=set)

    def add_line(self, number: int, reports: list[dict[str, Any]]) -> None:
        self.line_numbers.append(number)
        for report in reports:
            self.outcomes.add("xfailed" if "wasxfail" in report else report["outcome"])


def replay(
    order: SubmittedOptions,
    readers: Sequence[LogReader],
    attempt: Attempt,
    console: Console,
    warn: Callable[[str], None],
    *,
    is_complete: bool,
) -> Exited | None:
    """Show the last reader's reports, and the coverage of all. None if there is nothing to show."""
    lines = _one_try_each(readers[-1].report_lines(), attempt)
    lines = _without_files_that_ran(lines, attempt)
    measures_coverage = readers[-1].state.spec.measures_coverage
    # A resumed attempt may have had nothing left to run, and the gate still applies.
    if not (lines or (measures_coverage and is_complete)):
        return None
    with tempfile.TemporaryDirectory(prefix="shardctl-") as scratch, catching_signals() as signals:
        reports = Path(scratch, "reports.jsonl")
        reports.write_bytes(b"".join(lines))
        settings = ProcessSettings(
            cwd_first=order.cwd_first, reports=str(reports), continues=1, shows_replay=True
        )
        if measures_coverage:
            settings.leaves_gates_to_merge = not is_complete  # What did not run lowers the total.
            settings.coverage = str(Path(scratch, "coverage.json"))
            measured = []
            for reader in readers:
                measured += reader.coverage()
            Path(settings.coverage).write_bytes(encode(measured))
            lost = sum(reader.members_without_coverage for reader in readers)
            if lost:
                warn(f"coverage lacks what ran on {show_count(lost, 'machine')} that left early")
        launch = Launch(order.pytest_arguments(), Path(scratch), settings, console=console)
        return replay_reports(launch, signals)


def _without_files_that_ran(lines: list[bytes], attempt: Attempt) -> list[bytes]:
    """Leave out one machine's skip of a whole file whose tests another has run."""
    ran = {file_of(result.test) for result in attempt.all(TryResult)}

    def is_overruled(line: bytes) -> bool:
        if not line.startswith(b'["collect"'):  # Most lines are spared the decoding.
            return False
        _, report = from_line(line.decode()) or ("", {})
        return report.get("outcome") == "skipped" and report["nodeid"] in ran

    return [line for line in lines if not is_overruled(line)]


def _one_try_each(lines: list[bytes], attempt: Attempt) -> list[bytes]:
    """Leave out the tries that are overruled: a skip, or a broken worker's failure."""
    result_counts = Counter(result.test for result in attempt.all(TryResult))
    if max(result_counts.values(), default=0) < 2:
        return lines
    withdrawn = set()
    for voided in attempt.all(Voided):
        withdrawn.update(voided.tests)
    left_out: set[int] = set()
    for test, tries in _repeated_tries(lines, result_counts).items():
        overruled = tries[:-1] if test in withdrawn else _overruled(tries)
        for one_try in overruled:
            left_out.update(one_try.line_numbers)
    return [line for number, line in enumerate(lines) if number not in left_out]


def _repeated_tries(
    lines: list[bytes], result_counts: Counter[str]
) -> dict[str, list[_ReportedTry]]:
    """The tries of each test that does not have exactly one result."""
    tries_by_test: dict[str, list[_ReportedTry]] = defaultdict(list)
    for number, line in enumerate(lines):
        kind, reports = from_line(line.decode()) or ("", [])
        if kind != "tests":
            continue
        test = reports[0]["nodeid"]
        if result_counts[test] == 1:
            continue
        tries = tries_by_test[test]
        if reports[0]["when"] == "setup" or not tries:
            tries.append(_ReportedTry())
        tries[-1].add_line(number, reports)
    return tries_by_test


def _overruled(tries: list[_ReportedTry]) -> list[_ReportedTry]:
    """All but the failures, or else all but the one try that says most."""
    # A plugin's own reruns are shown as the plugin has them.
    finals = [one_try for one_try in tries if "rerun" not in one_try.outcomes]
    failures = [one_try for one_try in finals if "failed" in one_try.outcomes]
    ran = [one_try for one_try in finals if "skipped" not in one_try.outcomes]
    passed = [one_try for one_try in ran if "xfailed" not in one_try.outcomes]
    kept = failures or passed[:1] or ran[:1] or finals[-1:]
    return [one_try for one_try in finals if one_try not in kept]
