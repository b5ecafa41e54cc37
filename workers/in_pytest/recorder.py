"""A pytest plugin that turns what happens to each test into events."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import pytest

from ...scheduler.engine.policy import Label
from ...scheduler.results.events import Began, Event, Problem, TryResult
from ..clock import now
from ..gpu.calls import is_out_of_memory
from ..memory import peak_memory
from ..text import clean
from .collection import FileImporter
from .compat import Node, shared_teardown
from .compile_time import CompileTimer
from .fixture_timer import FixtureTimer
from .gpu_watch import GpuWatch
from .reports import conclude, detail_of, is_failure, message_of, relabel

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

AskForLabel = Callable[[str, bool], Label | None]
"""Given a failing test and whether it ran out of GPU memory, says why the failure is forgiven."""

_Reporting = Generator[None, pytest.TestReport, pytest.TestReport]


@dataclass
class _Try:
    """What is known so far of a try that is under way."""

    test: str
    item: pytest.Item | None
    start: float
    shared_before: float
    """`FixtureTimer.seconds` at the start."""
    in_protocol: bool
    """False if a plugin's own loop runs the test. Its teardown's report then ends the try."""
    reports: list[pytest.TestReport] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)
    """The keys of the test's shared fixtures."""
    nextitem: pytest.Item | None = None
    shared_error: pytest.TestReport | None = None
    """The report, if any, whose error comes from a shared fixture's teardown."""
    out_of_memory: bool = False
    has_asked: bool = False
    """Whether `label` is known. It is asked for once, at the first failed report."""
    label: Label | None = None


class ResultRecorder:
    """Emits `Began` and `TryResult` for each try, and relabels the failures that are forgiven."""

    def __init__(
        self,
        config: pytest.Config,
        importer: FileImporter,
        emit: Callable[[Event], None],
        *,
        ask: AskForLabel = lambda test, out_of_memory: None,
        shares_gpu: bool = False,
    ) -> None:
        self.gpu = GpuWatch(shares_gpu=shares_gpu)
        self.fixtures = FixtureTimer(importer.names, emit)
        self._config = config
        self._importer = importer
        self._emit = emit
        self._ask_for_label = ask
        self._tries: dict[str, _Try] = {}
        """By pytest's node id. A plugin's own loop may have several under way."""
        self._failed_tests: set[str] = set()
        """The tests with a failure that stands."""
        self._is_paused = False
        self._peak_memory = peak_memory()
        self._compile_timer = CompileTimer()
        config.pluginmanager.register(self.gpu, "shardctl-gpu")
        config.pluginmanager.register(self.fixtures, "shardctl-fixtures")
        config.pluginmanager.register(self._compile_timer, "shardctl-compile-time")

    @property
    def running(self) -> str | None:
        """The id of the test that is under way, if any."""
        return next((current.test for current in self._tries.values()), None)

    @contextlib.contextmanager
    def not_listening(self) -> Iterator[None]:
        """Ignore the reports meanwhile, since another process has recorded them."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._begin(item.nodeid, self._importer.take_id(item), item, in_protocol=True)
        result = yield  # An exception here ends the session, with this test still running.
        self._end(item.nodeid)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if item.nodeid not in self._tries:
            self._begin(item.nodeid, self._importer.take_id(item), item, in_protocol=False)
        yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        if current := self._tries.get(item.nodeid):
            current.uses = self.fixtures.used_by(item)
            current.nextitem = nextitem
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> _Reporting:
        """Look at the exception, which the report has only as text."""
        report = yield
        current = self._tries.get(item.nodeid)
        if current is None or call.excinfo is None:
            return report
        error = call.excinfo.value
        if report.failed and is_out_of_memory(error):
            current.out_of_memory = True
        staying = current.nextitem.listchain() if current.nextitem else []
        ending: list[Any] = [node for node in item.listchain()[:-1] if node not in staying]
        shared = shared_teardown(error, ending)
        if shared is not None and (report.failed or self._is_hidden_by_xfail(report, shared)):
            current.shared_error = report
            # It belongs to the run. Forgiving the test that happened to be near forgives nothing.
            cause = clean(call.excinfo.exconly().partition("\n")[0])
            message = f"a shared fixture failed in teardown, at {current.test}: {cause}"
            self._emit(Problem(message=message))
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if self._is_paused:
            yield
            return
        current = self._tries.get(report.nodeid) or self._begin_unannounced(report)
        # Plugins see the label, so pytest's exit status counts only the failures that stand.
        label = self._label_for(current, report)
        original = report
        if label is not None:
            original = copy.copy(report)
            relabel(report, label)
        yield
        current.reports.append(original)
        if is_failure(original) and not original.failed:  # A plugin is about to try it again.
            self._end(report.nodeid)
            self._begin(report.nodeid, current.test, current.item, in_protocol=current.in_protocol)
        elif report.when == "teardown" and not current.in_protocol:
            self._end(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        """A test that was cut short has no result, unless it had failed by then."""
        for nodeid, current in list(self._tries.items()):
            if not current.in_protocol or any(map(is_failure, current.reports)):
                self._end(nodeid)
        self._tries.clear()
        # After any other end, as on a full disk, the log may not take a further line.
        ended_in_order = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if not ended_in_order:
            return
        if totals := self.fixtures.per_test.event():
            self._emit(totals)

    def _is_hidden_by_xfail(self, report: pytest.TestReport, shared: Node) -> bool:
        """Whether xfail swallows an error that, in pytest's order, another test would meet."""
        if report.when != "teardown" or not hasattr(report, "wasxfail"):
            return False
        # Plain pytest tears the node down after the last of its tests.
        for item in reversed(self._importer.selected):
            if shared in item.listchain():
                return item.nodeid != report.nodeid and not item.get_closest_marker("xfail")
        return False

    def _label_for(self, current: _Try, report: pytest.TestReport) -> Label | None:
        if not report.failed or report is current.shared_error:
            return None
        if not current.has_asked:
            current.has_asked = True
            current.label = self._ask_for_label(current.test, current.out_of_memory)
        return current.label

    def _begin_unannounced(self, report: pytest.TestReport) -> _Try:
        """Begin a try for a report that a plugin has made outside the protocol, or for no test."""
        item = self._importer.with_nodeid(report.nodeid)
        test = self._importer.take_id(item) if item else clean(report.nodeid)
        return self._begin(report.nodeid, test, item, in_protocol=False)

    def _begin(
        self, nodeid: str, test: str, item: pytest.Item | None, *, in_protocol: bool
    ) -> _Try:
        current = _Try(test, item, now(), self.fixtures.seconds, in_protocol)
        self._tries[nodeid] = current
        self._emit(Began(test=test, time=current.start))
        self.gpu.begin_test()
        self._compile_timer.begin_test()
        self._peak_memory = peak_memory()
        return current

    def _new_memory_peak(self) -> int:
        """The test's peak in bytes if it is the highest of this process so far, and 0 if not.

        This is exact however short the peak was. The supervisor's samples give the lower peaks.
        """
        own_before, child_before = self._peak_memory
        own, child = peak_memory()
        # A child starts with its parent's peak, so only one above that is its own.
        if child > max(child_before, own):
            return child
        return own if own > own_before else 0

    def _end(self, nodeid: str) -> None:
        """Give a test the result that its reports amount to, if any."""
        current = self._tries.pop(nodeid, None)
        if current is None:
            return
        conclusion = conclude(current.reports)
        if conclusion is None:
            return
        outcome, explaining = conclusion
        shared = self.fixtures.seconds - current.shared_before
        seconds = max(now() - current.start - shared, 0.0)
        # torch goes by a clock that tests can patch, and adds up threads that compile side by side.
        compile_seconds = min(max(self._compile_timer.end_test(), 0.0), seconds)
        properties = current.item.user_properties if current.item else []
        result = TryResult(
            test=current.test,
            outcome=outcome,
            time=current.start,
            seconds=round(seconds, 6),
            compile_seconds=round(compile_seconds, 6),
            shared_seconds=round(shared, 6),
            uses=current.uses,
            message=message_of(explaining[0]) if explaining else "",
            gpu_memory=self.gpu.end_test(),
            memory=self._new_memory_peak(),
            properties=[(clean(str(name)), clean(str(value))) for name, value in properties],
        )
        if result.failed:
            result.detail = "\n\n".join(detail_of(report, self._config) for report in explaining)
        # A plugin that loops over a test does not forgive it, so a later pass changes nothing.
        if result.failed or current.test not in self._failed_tests:
            self._emit(result)
        if current.label is None and any(report.failed for report in current.reports):
            self._failed_tests.add(current.test)
