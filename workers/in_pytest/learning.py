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
    """The functions, by number, that one test or one shared fixture has reached."""

    functions: set[int] = field(default_factory=set)
    is_partial: bool = False


def start_learning(
    config: pytest.Config, running: Callable[[], str | None], emit: Callable[[Reached], None]
) -> ReachLearner | None:
    """Register a `ReachLearner`. Returns None if other tools have taken the interpreter's hooks."""
    files = ProjectFiles(config.rootpath)
    tracer = make_tracer(files.may_be_own)
    if tracer is None:
        return None
    learner = ReachLearner(tracer, files, running, emit)
    config.pluginmanager.register(learner, "shardctl-learner")
    return learner


class ReachLearner:
    """Traces a test while all tracing so far has cost less than the test's share of the time."""

    def __init__(
        self,
        tracer: CallTracer,
        files: ProjectFiles,
        running: Callable[[], str | None],
        emit: Callable[[Reached], None],
    ) -> None:
        """`running` gives the id of the test that has begun."""
        self._tracer = tracer
        self._files = files
        self._running = running
        self._emit = emit
        self._shares: Mapping[str, float] = {}
        self._largest_share = 0.0
        # The time before the first test counts too, since it is part of the run.
        times = psutil.Process().cpu_times()
        self._since = now() - max(times.user + times.system, _LEAST_START_SECONDS)
        self._seconds_spent = 0.0
        self._trace: _Trace | None = None
        """Of the test or the shared fixture that is being traced."""
        self._depth = 0
        """How many fixtures and test bodies are running, one inside the other."""
        self._may_trace = False
        self._has_passed = False
        self._shared_fixtures: dict[str, _Trace] = {}
        self._could_notice_by_file: dict[Path, bool] = {}
        self._numbers: dict[tuple[str, str], int] = {}
        """By file and function. The log names each function once, and then gives its number."""
        self._numbers_by_code: dict[tuple[str, str], int | None] = {}
        """A cache of `_number_of`, by a code object's file and qualified name."""
        self._unreported_functions: list[tuple[str, str]] = []

    def expect(self, shares: Mapping[str, float]) -> None:
        """Name the tests to trace. See `Risks.to_trace`."""
        self._shares = shares
        self._largest_share = max([self._largest_share, *shares.values()])

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test = self._running() or ""
        self._may_trace = not self._could_notice_tracer(item.path)
        self._has_passed = False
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
            with self._tracing_shared_fixture(fixturedef.argname):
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
        """Trace a test's body or a fixture. Either may ask for a further fixture as it runs."""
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
    def _tracing_shared_fixture(self, fixture: str) -> Iterator[None]:
        """Give a shared fixture a trace of its own, which counts for each test that uses it."""
        test_trace = self._trace
        self._end()
        trace = self._begin(self._largest_share)
        self._shared_fixtures[fixture] = trace or _Trace(is_partial=True)
        try:
            yield
        finally:
            self._end()
            if test_trace is not None and self._tracer.begin():
                self._trace = test_trace

    def _begin(self, share: float) -> _Trace | None:
        is_affordable = self._seconds_spent < share * (now() - self._since)
        if is_affordable and self._may_trace and self._tracer.begin():
            self._trace = _Trace()
        return self._trace

    def _end(self) -> None:
        trace = self._trace
        self._trace = None
        if trace is None:
            return
        calls = self._tracer.end()
        start = now()
        trace.is_partial |= calls.is_partial
        for code in calls.code:
            key = code.co_filename, code.co_qualname
            if key not in self._numbers_by_code:
                self._numbers_by_code[key] = self._number_of(code)
            number = self._numbers_by_code[key]
            if number is not None:
                trace.functions.add(number)
        self._seconds_spent += calls.cost + now() - start

    def _report(self, test: str, item: pytest.Item, trace: _Trace) -> None:
        start = now()
        names = self._shared_fixtures.keys() & getattr(item, "fixturenames", ())
        traces = [trace, *(self._shared_fixtures[name] for name in names)]
        functions: set[int] = set()
        for part in traces:
            functions |= part.functions
        event = Reached(
            test=test,
            functions=sorted(functions),
            new_functions=self._unreported_functions,
            # A test that fails or skips has not got as far as it usually does.
            is_partial=any(part.is_partial for part in traces) or not self._has_passed,
        )
        self._unreported_functions = []
        self._emit(event)
        # Whoever reads the event, and saves it, spends about twice as much again.
        self._seconds_spent += 3 * (now() - start)

    def _number_of(self, code: CodeType) -> int | None:
        """The number of the project's function that holds this code. None for any other code."""
        file = self._files.name(code.co_filename)
        # The first test to import a module has not used it by that.
        if file is None or code.co_name == "<module>":
            return None
        name = code.co_qualname.partition(".<locals>")[0]
        is_anonymous = "<" in name  # As a lambda or a comprehension is.
        function = file, (OUTSIDE_FUNCTIONS if is_anonymous else clean(name))
        if function not in self._numbers:
            self._numbers[function] = len(self._numbers)
            self._unreported_functions.append(function)
        return self._numbers[function]

    def _could_notice_tracer(self, file: Path) -> bool:
        if file not in self._could_notice_by_file:
            try:
                could_notice = bool(_WATCHES_INTERPRETER.search(file.read_bytes()))
            except OSError:
                could_notice = True
            self._could_notice_by_file[file] = could_notice
        return self._could_notice_by_file[file]
