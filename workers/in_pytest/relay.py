"""Passing pytest's reports on to the process whose plugins write the run's reports."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import pytest

from ...scheduler.engine.policy import Label
from ..report_lines import from_line, to_line
from .reports import RUNS_AGAIN, relabel

Data = dict[str, Any]
"""A report, as ``pytest_report_to_serializable`` gives it."""


class WholeTries:
    """Holds a test's reports back until it is known whether this try is the one that counts.

    So each test is in each report once, and a crash leaves no test half reported.
    """

    def __init__(self) -> None:
        self._held: dict[str, list[Data]] = defaultdict(list)

    def add(self, data: Data) -> list[Data]:
        """Returns the reports to pass on now."""
        held = self._held[data["nodeid"]]
        held.append(data)
        runs_again = any(RUNS_AGAIN in each for each in held)
        goes_on = data["outcome"] in ("passed", "skipped") or runs_again
        if goes_on and data["when"] != "teardown":
            return []
        del self._held[data["nodeid"]]
        if runs_again:  # Only a shared fixture's error outlasts the try.
            return [each for each in held if each["outcome"] == "failed"]
        return held


class ReportWriter:
    """A pytest plugin that writes what it hears as lines, for `replay`."""

    def __init__(self, config: pytest.Config, write: Callable[[str], None]) -> None:
        self.listening = True
        self._config, self._write = config, write
        self._tries = WholeTries()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.listening and (whole := self._tries.add(self._serialized(report))):
            self._write(to_line("tests", whole))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self.listening and not report.passed:
            self._write(to_line("collect", self._serialized(report)))

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str
    ) -> None:
        if self.listening and when == "runtest":
            seen = warning_message
            fields = [str(seen.message), seen.category.__name__, seen.filename, seen.lineno, nodeid]
            self._write(to_line("warning", fields))

    def _serialized(self, report: pytest.TestReport | pytest.CollectReport) -> Data:
        data: Data = self._config.hook.pytest_report_to_serializable(
            config=self._config, report=report
        )
        data.pop("node", None)  # xdist's controller adds the worker.
        return data


class ReportReplayer:
    """A pytest plugin that gives earlier processes' reports to this session's plugins."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collect_reports: set[str] = set()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._collect_reports.add(report.nodeid)

    def replay(self, session: pytest.Session, lines: Iterable[str]) -> None:
        hook = self._config.hook
        entries = list(filter(None, map(from_line, lines)))
        tests = {data[0]["nodeid"] for kind, data in entries if kind == "tests"}
        session.testscollected += len(tests) + sum(kind == "crash" for kind, _ in entries)
        for kind, data in entries:
            if kind == "tests":
                log_reports(self._config, [self._report(each) for each in data])
            elif kind == "crash":
                log_reports(self._config, crash_reports(*data))
            elif kind == "warning":
                self._warn(*data)
            else:
                report = self._report(data) if kind == "collect" else import_crash_report(*data)
                if report.nodeid not in self._collect_reports:
                    hook.pytest_collectreport(report=report)

    def _report(self, data: Data) -> Any:
        # JSON has turned pytest's tuples into lists.
        for name in ("location", "longrepr"):
            if isinstance(data.get(name), list):
                data[name] = tuple(data[name])
        for name in ("sections", "user_properties"):
            if name in data:
                data[name] = [tuple(pair) for pair in data[name]]
        return self._config.hook.pytest_report_from_serializable(config=self._config, data=data)

    def _warn(self, message: str, category: str, file: str, line: int, nodeid: str) -> None:
        # The category is made anew, since importing what a fleet's Redis names would run it.
        kind = type(category, (Warning,), {})
        seen = warnings.WarningMessage(kind(message), kind, file, line)
        arguments = {"warning_message": seen, "when": "runtest", "nodeid": nodeid, "location": None}
        self._config.hook.pytest_warning_recorded.call_historic(kwargs=arguments)


def log_reports(config: pytest.Config, reports: list[pytest.TestReport]) -> None:
    if not reports:
        return
    place = {"nodeid": reports[0].nodeid, "location": reports[0].location}
    config.hook.pytest_runtest_logstart(**place)
    for report in reports:
        config.hook.pytest_runtest_logreport(report=report)
    config.hook.pytest_runtest_logfinish(**place)


def crash_reports(
    nodeid: str, detail: str, seconds: float, label: Label | None
) -> list[pytest.TestReport]:
    """All three phases, since plugins such as pytest-html leave out a test that lacks one."""
    if label == "rerun":
        return []
    file, _, name = nodeid.partition("::")
    location = file, None, name.replace("::", ".")
    setup = pytest.TestReport(nodeid, location, {}, "passed", None, "setup")
    teardown = pytest.TestReport(nodeid, location, {}, "passed", None, "teardown")
    call = pytest.TestReport(nodeid, location, {}, "failed", detail, "call", duration=seconds)
    if label is not None:
        relabel(call, label)
    return [setup, call, teardown]


def import_crash_report(file: str, detail: str) -> pytest.CollectReport:
    return pytest.CollectReport(file, "failed", detail, [])
