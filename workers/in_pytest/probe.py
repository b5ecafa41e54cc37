"""The pytest process of one of ``bisect``'s probes. It is no command for people."""

from __future__ import annotations

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO

import msgspec
import pytest

from ...durations.ids import function_of
from .. import supervisor_link
from ..compile_caches import restore_default_folder
from ..reproducing.probe_protocol import (
    ListedTests,
    ProbeEvent,
    ProbeImporting,
    ProbePaths,
    ProbeRequest,
    ProbeStartingTest,
    TargetEnded,
)
from ..text import clean
from . import known_plugins, modes
from .compat import Node, files_with_named_tests, filtering_files, name_only_files
from .naming import ItemIds, NodeNames, items_by_name
from .ordering import OrderWatch
from .reports import conclude, is_failure, message_of

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_Collecting = Generator[None, pytest.CollectReport, pytest.CollectReport]
_Reporting = Generator[None, pytest.TestReport, pytest.TestReport]


class ProbePlugin:
    """A pytest plugin that runs what a `ProbeRequest` asks for, and reports how its target ends."""

    __name__ = "shardctl-probe"

    def __init__(self, request: ProbeRequest, events: BinaryIO) -> None:
        self._request = request
        self._events = events
        self._encode = msgspec.json.Encoder().encode
        self._given_names = {Path(os.fsdecode(path)): name for name, path in request.names.items()}
        self._wanted_files = None if request.files is None else set(request.files)
        self._plain_order_flags: list[str] = []
        self._found_files: dict[str, bytes] = {}
        self._ids = ItemIds()
        self._order_watch = OrderWatch()
        self._target_reports: list[pytest.TestReport] | None = None
        """None while another test runs."""
        self._exception = ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser
    ) -> Generator[None, None, None]:
        if not early_config.pluginmanager.has_plugin("cacheprovider"):
            parser.addini("cache_dir", "Every probe sets it, and --strict-config must not object.")
        # pytest-cov starts before the options are parsed for good, and goes by these.
        known_plugins.switch_off_coverage(early_config, early_config.known_args_namespace)
        known_plugins.write_no_files(early_config.known_args_namespace)
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        self._plain_order_flags = known_plugins.flags_for_plain_order(config.option)
        known_plugins.switch_off_coverage(config, config.option)
        known_plugins.write_no_files(config.option)
        if self._request.order is not None:
            _run_all_here(config.option)
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._names = NodeNames(session.config)
        session.config.pluginmanager.register(self._order_watch)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        with filtering_files(session, self._admit):
            result = yield
        self._send(self._describe_paths(session.config))
        self._list_and_order_tests(session)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> _Collecting:
        if isinstance(collector, pytest.Session) and self._wanted_files is not None:
            # pytest would import these only to make sense of its arguments.
            name_only_files(collector, files_with_named_tests(collector))
        elif isinstance(collector, pytest.File):
            self._send(ProbeImporting(self._file_name(collector.path)))
        return (yield)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Give the item the id that it had in the logged run."""
        file, separator, rest = self._names.node(item).partition("::")
        self._ids.add(item, self._given_names.get(item.path, file) + separator + rest)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test = self._ids.by_item.get(item, "")
        is_target = self._request.target in (test, function_of(test))
        self._target_reports = [] if is_target else None
        self._exception = ""
        self._send(ProbeStartingTest(test))
        result = yield
        if self._target_reports:
            self._report_target(self._target_reports)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> _Reporting:
        report = yield
        if call.excinfo is not None and report.failed and not self._exception:
            self._exception = call.excinfo.typename
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._target_reports is not None:
            self._target_reports.append(report)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        gc.freeze()  # Or pytest and Python would search all objects on their way out.

    def _admit(self, node: Node) -> bool:
        name = self._file_name(node.path)
        self._found_files[name] = os.fsencode(node.path)
        return self._wanted_files is None or name in self._wanted_files

    def _file_name(self, path: Path) -> str:
        return self._given_names.get(path) or self._names.path(path)

    def _describe_paths(self, config: pytest.Config) -> ProbePaths:
        conftests = {}
        for name, _ in config.pluginmanager.list_name_plugin():
            if os.path.basename(name) == "conftest.py":
                conftests[self._file_name(Path(name))] = os.fsencode(name)
        return ProbePaths(
            files=self._found_files,
            conftests=conftests,
            paths=list(map(os.fsencode, config.option.file_or_dir)),
            root=os.fsencode(config.rootpath),
            settings_file=os.fsencode(config.inipath) if config.inipath else None,
            flags=self._plain_order_flags,
        )

    def _list_and_order_tests(self, session: pytest.Session) -> None:
        """Report the tests, and put them in the requested order. Every ordering hook has run."""
        for item in session.items:
            if item not in self._ids.by_item:  # A hook has made it.
                self.pytest_itemcollected(item)
        selected = set(session.items)
        unsorted = [item for item in self._ids.by_item if item in selected]
        is_reordered = unsorted != session.items and self._order_watch.is_ordered(session)
        by_name = items_by_name(self._ids.by_item)
        order = self._request.order
        missing = [test for test in order or () if test not in by_name]
        self._send(
            ListedTests([self._ids.by_item[item] for item in unsorted], is_reordered, missing)
        )
        if order is not None:
            requested = []
            for test in order:
                requested += by_name.get(test, [])
            session.items[:] = requested

    def _report_target(self, reports: list[pytest.TestReport]) -> None:
        conclusion = conclude(reports)
        if conclusion is None:
            return
        outcome, explaining = conclusion
        ended = TargetEnded(outcome)
        if explaining:
            ended.message = self._names.secrets.in_text(message_of(explaining[0]))
        if explaining and is_failure(explaining[0]):
            crash = getattr(explaining[0].longrepr, "reprcrash", None)
            place = f"{crash.path}:{crash.lineno}" if crash else ""
            ended.cause = clean(f"{self._exception} {place}")
        self._send(ended)

    def _send(self, event: ProbeEvent) -> None:
        self._events.write(self._encode(event) + b"\n")


def _run_all_here(option: Namespace) -> None:
    """Have this one process run every test, whatever fails, and open no debugger."""
    option.maxfail = 0
    option.continue_on_collection_errors = True
    option.usepdb = False
    option.trace = False
    if hasattr(option, "numprocesses"):
        modes.set_xdist_workers(option, 0)


def main() -> int:
    (request_file,) = supervisor_link.connect(sys.argv[1:])
    sys.stdin.buffer.read()  # It is closed once the request is written.
    request = msgspec.json.decode(Path(request_file).read_bytes(), type=ProbeRequest)
    arguments = list(map(os.fsdecode, request.arguments))
    sys.argv = ["pytest", *arguments]
    restore_default_folder()
    if request.current_folder == "first":
        sys.path.insert(0, os.getcwd())
    elif request.current_folder != "absent":
        sys.path.append(os.getcwd())
    # Unbuffered, so that the events outlast a crash.
    with open(request.events, "ab", buffering=0) as events:
        return int(pytest.main(arguments, plugins=[ProbePlugin(request, events)]))


if __name__ == "__main__":
    sys.exit(main())
