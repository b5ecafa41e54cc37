"""Giving the workers' reports and coverage to the submitter's pytest, which writes them up."""

from __future__ import annotations

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...durations.ids import file_of
from ...durations.units import show_count
from ...scheduler.results.events import TryResult, Voided
from ...scheduler.results.runs import Attempt
from ..pool.child import Console, Launch
from ..pool.lone_worker import report_earlier
from ..pool.process import Exited
from ..protocol import ProcessSettings
from ..report_lines import from_line
from ..system import catching_signals
from .log_reader import LogReader
from .records import Order, encode

_Try = list[tuple[int, list[dict[str, Any]]]]
"""The lines of one try of a test: the number of each, and its reports."""


def replay(
    order: Order,
    readers: Sequence[LogReader],
    attempt: Attempt,
    console: Console,
    warn: Callable[[str], None],
    *,
    is_complete: bool,
) -> Exited | None:
    """The coverage of all `readers` counts. The last one's reports are shown."""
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
            measured = [part for reader in readers for part in reader.coverage()]
            Path(settings.coverage).write_bytes(encode(measured))
            if lost := sum(reader.members_without_coverage for reader in readers):
                warn(f"coverage lacks what ran on {show_count(lost, 'machine')} that left early")
        launch = Launch(order.pytest_arguments(), Path(scratch), settings, console=console)
        return report_earlier(launch, signals)


def _without_files_that_ran(lines: list[bytes], attempt: Attempt) -> list[bytes]:
    """Leave out one machine's skip of a whole file whose tests another has run."""
    ran = {file_of(result.test) for result in attempt.all(TryResult)}

    def is_overruled(line: bytes) -> bool:
        _, report = from_line(line.decode()) or ("", {})
        return report.get("outcome") == "skipped" and report["nodeid"] in ran

    return [line for line in lines if not (line.startswith(b'["collect"') and is_overruled(line))]


def _one_try_each(lines: list[bytes], attempt: Attempt) -> list[bytes]:
    """Leave out the tries that are overruled: a skip, or a broken worker's failure."""
    answers = Counter(result.test for result in attempt.all(TryResult))
    if max(answers.values(), default=0) < 2:
        return lines
    withdrawn = {test for voided in attempt.all(Voided) for test in voided.tests}
    tries: dict[str, list[_Try]] = defaultdict(list)
    for number, line in enumerate(lines):
        kind, reports = from_line(line.decode()) or ("", [])
        if kind != "tests" or answers[reports[0]["nodeid"]] == 1:
            continue
        own = tries[reports[0]["nodeid"]]
        if reports[0]["when"] == "setup" or not own:
            own.append([])
        own[-1].append((number, reports))
    left_out: set[int] = set()
    for test, own in tries.items():
        for overruled in _overruled(own, is_withdrawn=test in withdrawn):
            left_out.update(number for number, _ in overruled)
    return [line for number, line in enumerate(lines) if number not in left_out]


def _overruled(tries: list[_Try], *, is_withdrawn: bool) -> list[_Try]:
    if is_withdrawn:
        return tries[:-1]
    # A plugin's own reruns are shown as the plugin has them.
    finals = [each for each in tries if "rerun" not in _outcomes(each)]
    failures = [each for each in finals if "failed" in _outcomes(each)]
    ran = [each for each in finals if "skipped" not in _outcomes(each)]
    passed = [each for each in ran if "xfailed" not in _outcomes(each)]
    kept = failures or passed[:1] or ran[:1] or finals[-1:]
    return [each for each in finals if each not in kept]


def _outcomes(one_try: _Try) -> set[str]:
    reports = (report for _, line in one_try for report in line)
    return {"xfailed" if "wasxfail" in report else report["outcome"] for report in reports}
