"""A pytest plugin that turns what happens to each test into events."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

import pytest

from ...scheduler.results.events import Began, Event, Result
from ..clock import now
from ..gpu import calls as gpu
from ..text import clean
from .collection import Importer
from .fixtures import FixtureTimer
from .reports import conclude, detail_of, is_failure, message_of


@dataclass
class _Try:
    item: pytest.Item
    start: float
    shared_before: float
    reports: list[pytest.TestReport] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)


class Recorder:
    def __init__(
        self, config: pytest.Config, importer: Importer, emit: Callable[[Event], None]
    ) -> None:
        self.poisoned = False
        """The CUDA context is dead, so every further test in this process would fail."""
        self._importer, self._emit = importer, emit
        self._fixtures = FixtureTimer(importer.names, emit)
        self._try: _Try | None = None
        self._last_failures: list[pytest.TestReport] = []
        config.pluginmanager.register(self._fixtures, "shardctl-fixtures")

    @property
    def running(self) -> str | None:
        return self._id(self._try.item) if self._try else None

    def report_late(self, item: pytest.Item, report: pytest.TestReport) -> None:
        """Log the failed teardown of a wider fixture against the test that ended last."""
        # The new result replaces the test's own, and must not hide why that had failed.
        self._begin(item).reports += self._last_failures
        item.ihook.pytest_runtest_logreport(report=report)
        self.end()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._begin(item)
        result = yield  # An exception here ends the session, with this test still running.
        self.end()
        if self.poisoned:
            item.session.shouldstop = "a test left the CUDA context dead"
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        yield from self._synchronized()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._try:
            self._try.uses = self._fixtures.used_by(item)
        yield from self._synchronized()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._try is None:
            return
        self._try.reports.append(report)
        if is_failure(report) and not report.failed:  # A plugin is about to try it again.
            item = self._try.item
            self.end()
            self._begin(item)

    def _synchronized(self) -> Generator[None, None, None]:
        """Wait for a test's kernels, so that it gets their time and their blame."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(Exception):  # The test's own error says more.
                self._synchronize()
            raise
        self._synchronize()

    def _synchronize(self) -> None:
        __tracebackhide__ = True
        if not self.poisoned:
            try:
                gpu.synchronize()
            except Exception:
                self.poisoned = True
                raise

    def _id(self, item: pytest.Item) -> str:
        return self._importer.ids.get(item) or self._importer.names.node(item)

    def _begin(self, item: pytest.Item) -> _Try:
        self._try = _Try(item, now(), self._fixtures.seconds)
        self._emit(Began(test=self._id(item), time=self._try.start))
        return self._try

    def end(self) -> None:
        """Give the running test the result that its reports so far amount to, if any."""
        current, self._try = self._try, None
        if current is None or (concluded := conclude(current.reports)) is None:
            return
        outcome, telling = concluded
        shared = self._fixtures.seconds - current.shared_before
        item = current.item
        result = Result(
            test=self._id(item),
            outcome=outcome,
            time=current.start,
            seconds=round(max(now() - current.start - shared, 0.0), 6),
            shared_seconds=round(shared, 6),
            uses=current.uses,
            message=message_of(telling[0]) if telling else "",
            gpu_memory=self._gpu_memory(),
            properties=[(clean(str(k)), clean(str(v))) for k, v in item.user_properties],
        )
        self._last_failures = telling if result.failed else []
        if result.failed:
            result.detail = "\n\n".join(detail_of(report, item.config) for report in telling)
        self._emit(result)

    def _gpu_memory(self) -> int:
        with contextlib.suppress(Exception):  # A figure is not worth the test's result.
            return 0 if self.poisoned else gpu.take_peak_memory()
        return 0
