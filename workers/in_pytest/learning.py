"""A pytest plugin that learns which of the project's functions a test reaches, within a budget."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

import psutil
import pytest

from ...durations.reach import OUTSIDE_FUNCTIONS
from ...scheduler.results.events import Reached
from ..clock import now
from ..risk.project_files import ProjectFiles
from ..text import clean
from .call_tracers import CallTracer, make_tracer

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_LEAST_START_SECONDS = 0.25
"""A fork counts its CPU time from zero, though its run has waited for Python and pytest."""

_WATCHES_INTERPRETER = re.compile(
    rb"tracemalloc|getallocatedblocks|gc\.get_objects|[gs]etprofile|sys\.monitoring"
    rb"|RecursionError|recursionlimit|SIG_DFL|SIGVTALRM|set_wakeup_fd"
)
"""A test that looks at memory, hooks, the stack's depth or signals could notice a tracer."""


@dataclass
class _Trace:
    functions: set[int] = field(default_factory=set)
    is_partial: bool = False


def start_learning(
    config: pytest.Config, running: Callable[[], str | None], emit: Callable[[Reached], None]
) -> Learner | None:
    """None if other tools have taken the interpreter's hooks."""
    files = ProjectFiles(config.rootpath)
    tracer = make_tracer(files.may_be_own)
    if tracer is None:
        return None
    learner = Learner(tracer, files, running, emit)
    config.pluginmanager.register(learner, "shardctl-learner")
    return learner


class Learner:
    def __init__(
        self,
        tracer: CallTracer,
        files: ProjectFiles,
        running: Callable[[], str | None],
        emit: Callable[[Reached], None],
    ) -> None:
        """`running` gives the id of the test that has begun."""
        self._tracer, self._files, self._running, self._emit = tracer, files, running, emit
        self._shares: Mapping[str, float] = {}
        self._largest_share = 0.0
        # The time before the first test counts too, since it is part of the run.
        times = psutil.Process().cpu_times()
        self._since = now() - max(times.user + times.system, _LEAST_START_SECONDS)
        self._spent = 0.0
        self._trace: _Trace | None = None
        """Of the test or the shared fixture that is being traced."""
        self._depth = 0
        self._may_trace = self._has_passed = False
        self._shared_fixtures: dict[str, _Trace] = {}
        self._sensitive_files: dict[Path, bool] = {}
        self._numbers: dict[tuple[str, str], int] = {}
        self._numbers_by_code: dict[tuple[str, str], int | None] = {}
        self._unreported: list[tuple[str, str]] = []

    def expect(self, shares: Mapping[str, float]) -> None:
        """Name the tests to trace. See `Risks.to_trace`."""
        self._shares = shares
        self._largest_share = max([self._largest_share, *shares.values()])

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test = self._running() or ""
        self._may_trace, self._has_passed = not self._is_sensitive(item.path), False
        trace = self._begin(self._shares.get(test, 0.0))
        try:
            return (yield)
        finally:
            if trace is not None:
                self._end()
                self._report(test, item, trace)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        if fixturedef.scope != "function" and not self._depth:
            with self._apart(fixturedef.argname):
                return (yield from self._traced())
        return (yield from self._traced())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, None]:
        yield from self._traced()
        self._has_passed = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._tracer.close()

    def _traced(self) -> Generator[None, object, object]:
        """A test or a fixture may ask for a further fixture as it runs."""
        is_outermost = self._depth == 0 and self._trace is not None
        self._depth += 1
        if is_outermost:
            self._tracer.resume()
        try:
            return (yield)
        finally:
            self._depth -= 1
            if is_outermost:
                self._tracer.pause()

    @contextlib.contextmanager
    def _apart(self, fixture: str) -> Iterator[None]:
        """A shared fixture runs in its first test, and what it reaches counts for all of them."""
        of_test = self._trace
        self._end()
        self._shared_fixtures[fixture] = self._begin(self._largest_share) or _Trace(is_partial=True)
        try:
            yield
        finally:
            self._end()
            if of_test is not None and self._tracer.begin():
                self._trace = of_test

    def _begin(self, share: float) -> _Trace | None:
        is_affordable = self._spent < share * (now() - self._since)
        if is_affordable and self._may_trace and self._tracer.begin():
            self._trace = _Trace()
        return self._trace

    def _end(self) -> None:
        trace, self._trace = self._trace, None
        if trace is None:
            return
        calls = self._tracer.end()
        start = now()
        trace.is_partial |= calls.is_partial
        for code in calls.code:
            key = code.co_filename, code.co_qualname
            if key not in self._numbers_by_code:
                self._numbers_by_code[key] = self._number(code)
            if (number := self._numbers_by_code[key]) is not None:
                trace.functions.add(number)
        self._spent += calls.cost + now() - start

    def _report(self, test: str, item: pytest.Item, trace: _Trace) -> None:
        start = now()
        names = self._shared_fixtures.keys() & getattr(item, "fixturenames", ())
        traces = [trace, *(self._shared_fixtures[name] for name in names)]
        event = Reached(
            test=test,
            functions=sorted({number for each in traces for number in each.functions}),
            new_functions=self._unreported,
            # A test that fails or skips has not got as far as it usually does.
            is_partial=any(each.is_partial for each in traces) or not self._has_passed,
        )
        self._unreported = []
        self._emit(event)
        # Whoever reads the event, and saves it, spends about twice as much again.
        self._spent += 3 * (now() - start)

    def _number(self, code: CodeType) -> int | None:
        file = self._files.name(code.co_filename)
        # The first test to import a module has not used it by that.
        if file is None or code.co_name == "<module>":
            return None
        name = code.co_qualname.partition(".<locals>")[0]
        function = file, OUTSIDE_FUNCTIONS if "<" in name else clean(name)
        if function not in self._numbers:
            self._numbers[function] = len(self._numbers)
            self._unreported.append(function)
        return self._numbers[function]

    def _is_sensitive(self, file: Path) -> bool:
        if file not in self._sensitive_files:
            self._sensitive_files[file] = True
            with contextlib.suppress(OSError):
                self._sensitive_files[file] = bool(_WATCHES_INTERPRETER.search(file.read_bytes()))
        return self._sensitive_files[file]
