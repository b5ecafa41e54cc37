"""From pytest's reports to an outcome and the text that explains it."""

from __future__ import annotations

from typing import Literal

import pytest

from ...scheduler.engine.policy import Label
from ...scheduler.results.events import Outcome
from ..text import clean, section, shorten

Report = pytest.TestReport | pytest.CollectReport

RUNS_AGAIN = "shardctl_runs_again"
"""The attribute of a failed report whose test the engine will repeat."""

OWN_MESSAGE = "shardctl_message"
"""The attribute of a report whose text is made of several ranks' tracebacks."""

_LONGEST_MESSAGE = 1000


def is_failure(report: pytest.TestReport) -> bool:
    """Whether a report has failed. A plugin's outcome for a try it repeats, as "rerun", counts."""
    return report.outcome not in ("passed", "skipped")


def conclude(reports: list[pytest.TestReport]) -> tuple[Outcome, list[pytest.TestReport]] | None:
    """One try's outcome and the reports that explain it; None if the test never got its turn."""
    failures = [report for report in reports if is_failure(report)]
    if failures:
        has_failed_call = any(report.when == "call" for report in failures)
        return ("failed" if has_failed_call else "error"), failures
    # A subtest can fail its parent, but neither pass nor skip it.
    own = [report for report in reports if not hasattr(report, "context")]
    for report in own:
        if report.skipped:
            return ("xfailed" if hasattr(report, "wasxfail") else "skipped"), [report]
    for report in own:
        if report.when == "call":
            return ("xpassed" if hasattr(report, "wasxfail") else "passed"), []
    return None


def message_of(report: Report) -> str:
    """One line: the exception, or the reason for a skip."""
    if hasattr(report, OWN_MESSAGE):
        text = getattr(report, OWN_MESSAGE)
    elif hasattr(report, "wasxfail"):
        text = str(report.wasxfail)
    elif isinstance(report.longrepr, tuple):
        text = report.longrepr[2].removeprefix("Skipped: ")
    elif crash := getattr(report.longrepr, "reprcrash", None):
        text = crash.message
    else:
        text = _error_line(report.longreprtext)
    first_line = text.strip().partition("\n")[0]
    return clean(first_line[:_LONGEST_MESSAGE])


def _error_line(text: str) -> str:
    """The last line that pytest has marked with "E", or else the first line."""
    lines = text.splitlines()
    for line in reversed(lines):
        if line.startswith("E "):
            return line[1:]
    return lines[0] if lines else ""


def detail_of(report: Report, config: pytest.Config) -> str:
    """The traceback and the captured output, as pytest prints them."""
    shown = config.getoption("showcapture", "all")
    parts = [f"{report.head_line}:"] if hasattr(report, "context") else []
    parts.append(report.longreprtext)
    for title, content in report.sections:
        if shown == "all" or (shown != "no" and shown in title):
            parts.append(section(title, content))
    return shorten(clean("\n".join(parts)))


def relabel(report: pytest.TestReport, label: Label | Literal["xfailed"]) -> None:
    """Turn a failure that does not stand into an outcome that plugins know."""
    if label == "rerun":
        # The outcome is the one that pytest-rerunfailures gives.
        vars(report).update({"outcome": "rerun", RUNS_AGAIN: True})
    else:
        report.outcome = "skipped"
        report.wasxfail = label
