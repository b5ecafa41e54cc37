"""The pytest plugin of every session that ``try`` starts. PYTEST_DONT_REWRITE

It keeps pytest and other plugins from writing into the project, and reports how each test ends.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from ..clock import now
from ..in_pytest import known_plugins, modes
from ..in_pytest.naming import ItemIds, NodeNames, items_by_name
from ..in_pytest.reports import conclude, message_of
from .protocol import (
    EVENTS_FILE,
    FOLDER_VARIABLE,
    REQUEST_FILE,
    NodeUncollected,
    SessionEvent,
    SessionRequest,
    SuiteListed,
    TryBegan,
    TryEnded,
)
from .resource_watch import ResourceWatch

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_FOLDER = Path(os.environ[FOLDER_VARIABLE])
_EVENTS_PATH = str(_FOLDER / EVENTS_FILE)
_REQUEST = msgspec.json.decode((_FOLDER / REQUEST_FILE).read_bytes(), type=SessionRequest)

# Each of these would end the session early, leave tests out or wait for a person.
_WHOLE_RUN_OPTIONS = {
    "maxfail": 0,
    "usepdb": False,
    "trace": False,
    "stepwise": False,
    "stepwise_skip": False,
    "testmon": False,
    "looponfail": False,
}

# Tests replace these with fakes.
_open, _write, _close = os.open, os.write, os.close


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser
) -> Generator[None, None, None]:
    _hide_own_arguments()
    if not early_config.pluginmanager.has_plugin("cacheprovider"):
        parser.addini("cache_dir", "`shardctl try` sets it, and --strict-config must not object.")
    # pytest-cov starts before the options are parsed for good, and goes by these.
    _adjust_options(early_config, early_config.known_args_namespace)
    yield


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    _adjust_options(config, config.option)
    return (yield)


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    is_worker = hasattr(config, "workerinput")
    if not _REQUEST.is_plain and not is_worker:
        return  # xdist's controller runs no test.
    config.pluginmanager.register(OutcomeReporter(config, watches_resources=is_worker))


def _hide_own_arguments() -> None:
    """A test of a ``main()`` may parse ``sys.argv``, and must find only the user's arguments."""
    own = _REQUEST.own_arguments
    for start in range(len(sys.argv)):
        if sys.argv[start : start + len(own)] == own:
            del sys.argv[start : start + len(own)]
            return


def _adjust_options(config: pytest.Config, option: Namespace) -> None:
    temporary_folder = getattr(option, "basetemp", None)
    known_plugins.write_no_files(option)
    # Coverage stays on, since its time, its gate and its markers belong to the run. A variable
    # moves its data file, and its only report goes to the terminal.
    known_plugins.set_existing(option, {"cov_report": {"term": None}})
    if hasattr(config, "workerinput"):
        # The controller chose it. Suites use its parent as the folder that all workers share.
        option.basetemp = temporary_folder
    if hasattr(option, "benchmark_storage"):
        option.benchmark_storage = str(_FOLDER / "benchmarks")
    known_plugins.set_existing(option, _WHOLE_RUN_OPTIONS)
    if _REQUEST.is_plain and hasattr(option, "numprocesses"):
        modes.set_xdist_workers(option, 0)


class OutcomeReporter:
    """In a process that runs tests."""

    def __init__(self, config: pytest.Config, *, watches_resources: bool) -> None:
        self._config = config
        self._names = NodeNames(config)
        self._ids = ItemIds()
        self._reports: list[pytest.TestReport] = []
        self._watch: ResourceWatch | None = None
        if watches_resources:
            self._watch = ResourceWatch(_folders_of_pytest(config))
            config.pluginmanager.register(self._watch)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if _REQUEST.is_plain and not report.passed:
            name = self._names.node(collector)
            message = self._message_of(report)
            _send(NodeUncollected(name, "skipped" if report.skipped else "error", message))
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._ids.add(item, self._names.node(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """The requested order comes after every other hook that could order the tests."""
        yield
        if _REQUEST.order is None:
            return
        by_name = items_by_name({item: self._id_of(item) for item in items})
        requested: list[pytest.Item] = []
        for name in _REQUEST.order:
            requested += by_name.get(name, [])
        items[:] = dict.fromkeys(requested)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not _REQUEST.is_plain:
            return
        option = self._config.option
        tests = [self._id_of(item) for item in session.items]
        runs_tests = modes.listing_flag(option) is None
        _send(SuiteListed(tests, known_plugins.seeds_of(option), runs_tests))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test = self._id_of(item)
        self._reports = []
        if _REQUEST.is_plain:  # `shardctl run` watches its workers for crashes and hangs itself.
            _send(TryBegan(test))
        if self._watch is not None:
            self._watch.begin_test()
        began = now()
        result = yield
        ended = TryEnded(test, None, seconds=now() - began)
        if self._watch is not None:
            ended.uses = self._watch.end_test(item)
        if concluded := conclude(self._reports):
            ended.outcome, explaining_reports = concluded
            if explaining_reports:
                ended.message = self._message_of(explaining_reports[0])
        _send(ended)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._reports = []  # A plugin may repeat a failed test, and its last try counts.
        self._reports.append(report)

    def _id_of(self, item: pytest.Item) -> str:
        if item not in self._ids.by_item:  # A hook has made it.
            self.pytest_itemcollected(item)
        return self._ids.by_item[item]

    def _message_of(self, report: pytest.TestReport | pytest.CollectReport) -> str:
        return self._names.secrets.in_text(message_of(report))


def _folders_of_pytest(config: pytest.Config) -> list[str]:
    """pytest's cache, and the temporary folders of this run's workers."""
    folders = [str(_FOLDER)]
    if config.option.basetemp:
        folders.append(os.path.dirname(config.option.basetemp))
    return folders


def _send(event: SessionEvent) -> None:
    """The file is opened anew each time: an open file would keep shardctl from forking a worker."""
    descriptor = _open(_EVENTS_PATH, os.O_WRONLY | os.O_APPEND)
    try:
        # One write to a file in append mode is never mixed with another worker's.
        _write(descriptor, msgspec.json.encode(event) + b"\n")
    finally:
        _close(descriptor)
