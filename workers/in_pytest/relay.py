"""Passing pytest's reports on to the process whose plugins write the run's reports."""

from __future__ import annotations

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pytest

from ...scheduler.engine.policy import Label
from ..report_lines import from_line, to_line
from .reports import RUNS_AGAIN, relabel

ReportData = dict[str, Any]
"""A report, as ``pytest_report_to_serializable`` gives it."""


class ReportBuffer:
    """Holds a test's reports back until it is known whether this try is the one that counts.

    So each test is in each report once, and a crash leaves no test half reported.
    """

    def __init__(self) -> None:
        self._held: dict[str, list[ReportData]] = defaultdict(list)

    def add(self, data: ReportData) -> list[ReportData]:
        """Returns the reports to pass on now."""
        held = self._held[data["nodeid"]]
        held.append(data)
        runs_again = any(RUNS_AGAIN in earlier for earlier in held)
        is_standing_failure = data["outcome"] not in ("passed", "skipped") and not runs_again
        # A failure that stands goes out at once, so that a crash in the teardown cannot lose it.
        if not is_standing_failure and data["when"] != "teardown":
            return []
        del self._held[data["nodeid"]]
        if runs_again:  # Only a shared fixture's error outlasts the try.
            return [earlier for earlier in held if earlier["outcome"] == "failed"]
        return held


class ReportWriter:
    """A pytest plugin that writes this session's reports as lines, for a `ReportReplayer`."""

    def __init__(self, config: pytest.Config, write: Callable[[str], None]) -> None:
        self._is_listening = True
        self._config = config
        self._write = write
        self._buffer = ReportBuffer()

    @contextlib.contextmanager
    def not_listening(self) -> Iterator[None]:
        """Ignore the reports meanwhile, since another process has written them."""
        self._is_listening = False
        yield
        self._is_listening = True

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_listening:
            return
        released = self._buffer.add(self._serialized(report))
        if released:
            self._write(to_line("tests", released))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._is_listening and not report.passed:
            self._write(to_line("collect", self._serialized(report)))

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str
    ) -> None:
        if self._is_listening and when == "runtest":
            message = str(warning_message.message)
            category = warning_message.category.__name__
            fields = [message, category, warning_message.filename, warning_message.lineno, nodeid]
            self._write(to_line("warning", fields))

    def _serialized(self, report: pytest.TestReport | pytest.CollectReport) -> ReportData:
        data: ReportData = self._config.hook.pytest_report_to_serializable(
            config=self._config, report=report
        )
        data.pop("node", None)  # xdist's controller adds the worker.
        return data


class ReportReplayer:
    """A pytest plugin that gives earlier processes' reports to this session's plugins."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collect_reports: set[str] = set()
        """The node ids whose collection has failed or skipped here too, and is reported already."""

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._collect_reports.add(report.nodeid)

    def replay(self, session: pytest.Session, lines: Iterable[str]) -> None:
        entries = [entry for entry in map(from_line, lines) if entry is not None]
        tests = {data[0]["nodeid"] for kind, data in entries if kind == "tests"}
        crashes = sum(kind == "crash" for kind, _ in entries)
        session.testscollected += len(tests) + crashes
        for kind, data in entries:
            if kind == "tests":
                log_reports(self._config, [self._deserialize(report) for report in data])
            elif kind == "crash":
                log_reports(self._config, crash_reports(*data))
            elif kind == "warning":
                self._replay_warning(*data)
            elif kind == "collect":
                self._replay_collect_report(self._deserialize(data))
            else:
                self._replay_collect_report(import_crash_report(*data))

    def _replay_collect_report(self, report: pytest.CollectReport) -> None:
        if report.nodeid not in self._collect_reports:
            self._config.hook.pytest_collectreport(report=report)

    def _deserialize(self, data: ReportData) -> Any:
        # JSON has turned pytest's tuples into lists.
        for name in ("location", "longrepr"):
            if isinstance(data.get(name), list):
                data[name] = tuple(data[name])
        for name in ("sections", "user_properties"):
            if name in data:
                data[name] = [tuple(pair) for pair in data[name]]
        return self._config.hook.pytest_report_from_serializable(config=self._config, data=data)

    def _replay_warning(
        self, message: str, category: str, file: str, line: int, nodeid: str
    ) -> None:
        # The category is made anew, since importing what a fleet's Redis names would run it.
        kind = type(category, (Warning,), {})
        warning = warnings.WarningMessage(kind(message), kind, file, line)
        arguments = {
            "warning_message": warning,
            "when": "runtest",
            "nodeid": nodeid,
            "location": None,
        }
        self._config.hook.pytest_warning_recorded.call_historic(kwargs=arguments)


def node_ids_in(lines: Iterable[str]) -> set[str]:
    """The tests that have a result or a crash in a `ReportWriter`'s file."""
    node_ids = set()
    for kind, data in filter(None, map(from_line, lines)):
        if kind == "tests":
            node_ids.add(data[0]["nodeid"])
        elif kind == "crash":
            node_ids.add(data[0])
    return node_ids


def log_reports(config: pytest.Config, reports: list[pytest.TestReport]) -> None:
    """Give plugins one test's reports, between the hooks that begin and end a test."""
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
    """Reports for a test whose process has died, unless the test is to be tried again.

    There are all three phases, since plugins such as pytest-html leave out a test that lacks one.
    """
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
