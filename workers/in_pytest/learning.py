"""A pytest plugin that learns which of the project's functions a test reaches, within a budget."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from types import CodeType

import psutil
import pytest

from ...durations.reach import OUTSIDE_FUNCTIONS
from ...scheduler.results.events import Reached
from ..clock import now
from ..risk.project_files import ProjectFiles
from ..text import clean
from .call_tracers import Calls, make_tracer

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_LEAST_START_SECONDS = 0.25
"""A fork counts its CPU time from zero, though its run has waited for Python and pytest."""


class Learner:
    def __init__(
        self,
        config: pytest.Config,
        running: Callable[[], str | None],
        emit: Callable[[Reached], None],
    ) -> None:
        """`running` gives the id of the test that has begun."""
        self.shares: Mapping[str, float] = {}
        """The tests to trace. See `Risks.to_trace`."""
        self._running, self._emit = running, emit
        self._files = ProjectFiles(config.rootpath)
        self._tracer = make_tracer(lambda code: self._files.may_be_own(code.co_filename))
        # The time before the first test counts too, since it is part of the run.
        times = psutil.Process().cpu_times()
        self._since = now() - max(times.user + times.system, _LEAST_START_SECONDS)
        self._spent = 0.0
        self._test: str | None = None
        self._depth = 0
        self._has_passed = False
        self._numbers: dict[tuple[str, str], int] = {}
        self._numbers_by_code: dict[tuple[str, str], int | None] = {}

    def pytest_runtest_logstart(self) -> None:
        test = self._running()
        budget = self.shares.get(test or "", 0.0) * (now() - self._since)
        if self._spent < budget and self._tracer and self._tracer.begin_test():
            self._test, self._has_passed = test, False

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self) -> Generator[None, object, object]:
        self._enter()
        try:
            return (yield)
        finally:
            self._leave()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self._enter()
        try:
            yield
            self._has_passed = True
        finally:
            self._leave()

    def pytest_runtest_logfinish(self) -> None:
        test, self._test = self._test, None
        if test is None or self._tracer is None:
            return
        calls = self._tracer.end_test()
        start = now()
        self._emit(self._event(test, calls))
        # Whoever reads the event, and saves it, spends about as much again.
        self._spent += calls.cost + 2 * (now() - start)

    def _enter(self) -> None:
        """A test or a fixture may ask for a further fixture as it runs."""
        self._depth += 1
        if self._depth == 1 and self._test is not None and self._tracer is not None:
            self._tracer.resume()

    def _leave(self) -> None:
        self._depth -= 1
        if self._depth == 0 and self._tracer is not None:
            self._tracer.pause()

    def _event(self, test: str, calls: Calls) -> Reached:
        # A test that fails or skips has not got as far as it usually does.
        event = Reached(test=test, is_partial=calls.is_partial or not self._has_passed)
        numbers = set()
        for code in calls.code:
            key = code.co_filename, code.co_qualname
            if key not in self._numbers_by_code:
                self._numbers_by_code[key] = self._number(code, event)
            numbers.add(self._numbers_by_code[key])
        event.functions = [number for number in numbers if number is not None]
        return event

    def _number(self, code: CodeType, event: Reached) -> int | None:
        file = self._files.name(code.co_filename)
        # The first test to import a module has not used it by that.
        if file is None or code.co_name == "<module>":
            return None
        name = code.co_qualname.partition(".<locals>")[0]
        function = file, OUTSIDE_FUNCTIONS if "<" in name else clean(name)
        if function not in self._numbers:
            self._numbers[function] = len(self._numbers)
            event.new_functions.append(function)
        return self._numbers[function]
