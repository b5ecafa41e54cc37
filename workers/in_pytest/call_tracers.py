"""Noting which Python code is called, by the cheapest hook that the interpreter has.

Neither tracer changes any code, and neither uses ``sys.settrace``, which coverage and debuggers
need. They hear only of calls, not of lines.
"""

from __future__ import annotations

import _lsprof  # cProfile would import `profile`, and many projects have a module of that name.
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

# By name, so that a test which patches these in their modules does not see the tracer use them.
from signal import getsignal, setitimer
from sys import getprofile
from tracemalloc import is_tracing
from types import CodeType
from typing import Any, Protocol

from ..clock import now

_FREE_TOOL_IDS = (3, 4)
"""The ids of ``sys.monitoring`` that Python sets aside for no kind of tool."""
_SECONDS_TO_REARM = 5e-6
"""The cost of one function in one test: Python rewrites it as its event goes on, and again off."""

_TRACED_SECONDS = 0.02
"""On Python 3.11, the CPU time after which a test goes on untraced."""
# Measured on Python 3.11: a profiler slows all Python code down, and each call besides.
_SLOWDOWN_SHARE = 0.3
_SECONDS_PER_CALL = 0.25e-6


@dataclass
class TracedCalls:
    """The code that was called between a tracer's `begin` and `end`."""

    code: list[CodeType]
    cost: float
    """An estimate of the seconds by which tracing has slowed the test down."""
    is_partial: bool = False
    """Tracing ended early, so further code may have been called."""


class CallTracer(Protocol):
    """For each test: `begin`, then `resume` and `pause` around the project's code, then `end`."""

    def begin(self) -> bool:
        """Start a new trace. Returns False if tracing is not possible now."""

    def resume(self) -> None:
        """The project's own code is about to run: a fixture, or the test."""

    def pause(self) -> None: ...

    def end(self) -> TracedCalls: ...

    def close(self) -> None: ...


def make_tracer(is_wanted: Callable[[CodeType], bool]) -> CallTracer | None:
    """Return this Python's tracer, or None if other tools have taken its hooks.

    A tracer may also report code for which `is_wanted` is False.
    """
    monitoring = getattr(sys, "monitoring", None)  # From Python 3.12.
    if monitoring is not None:
        if any(map(monitoring.get_tool, _FREE_TOOL_IDS)):
            return None
        return _MonitoringTracer(monitoring, is_wanted)
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL:
        return _ProfilingTracer()
    return None


class _MonitoringTracer:
    """Each function reports only its first call in a test, and then runs at full speed.

    ``restart_events`` would wake every function up again, pytest's own too, and other tools'
    events with them. So one tool finds the project's functions, and a second watches just those.
    """

    def __init__(self, monitoring: Any, is_wanted: Callable[[CodeType], bool]) -> None:
        self._monitoring = monitoring
        self._is_wanted = is_wanted
        self._finder, self._watcher = _FREE_TOOL_IDS
        self._called: list[CodeType] = []
        start = monitoring.events.PY_START
        for tool, callback in ((self._finder, self._on_found), (self._watcher, self._on_call)):
            monitoring.use_tool_id(tool, "shardctl")
            monitoring.register_callback(tool, start, callback)
        monitoring.set_events(self._finder, start)

    def begin(self) -> bool:
        # Only the functions that the last test has called have their event switched off.
        called = self._called
        self._called = []
        for code in filter(self._is_wanted, called):
            self._monitoring.set_local_events(self._watcher, code, self._monitoring.events.PY_START)
        return True

    def resume(self) -> None:
        pass

    def pause(self) -> None:
        pass

    def end(self) -> TracedCalls:
        wanted = list(filter(self._is_wanted, self._called))
        return TracedCalls(wanted, len(wanted) * _SECONDS_TO_REARM)

    def close(self) -> None:
        """Remove the callbacks, which would otherwise run while Python takes their module apart."""
        for tool in _FREE_TOOL_IDS:
            self._monitoring.set_events(tool, 0)
            self._monitoring.register_callback(tool, self._monitoring.events.PY_START, None)
            self._monitoring.free_tool_id(tool)

    # These two run inside any call of a test, so they use nothing that a test could have patched.

    def _on_found(self, code: CodeType, offset: int) -> object:
        if code.co_filename[:1] != "<":  # Generated code must be free to go.
            self._called.append(code)
        return self._monitoring.DISABLE

    def _on_call(self, code: CodeType, offset: int) -> None:
        self._called.append(code)
        self._monitoring.set_local_events(self._watcher, code, 0)


class _Profiler(_lsprof.Profiler):
    def __call__(self, *event: object) -> None:
        """Code that saves ``sys.getprofile()`` and sets it again makes Python call this object."""
        sys.setprofile(None)


class _ProfilingTracer:
    """Python 3.11 has only hooks that hear of every call, so it traces just the start of a test.

    cProfile's hook is the cheapest, and adds no frame that a test or torch.compile could see.
    The timer that ends it counts CPU time, and so does not fire while a test waits.
    """

    def __init__(self, _cpu_time: Callable[[], float] = time.thread_time) -> None:
        self._cpu_time = _cpu_time
        self._profiler = _Profiler(subcalls=False, builtins=False)
        self._resumed_at: float | None = None
        self._seconds = 0.0
        self._is_cut_off = False
        self._handler = self._cut_off
        signal.signal(signal.SIGVTALRM, self._handler)
        signal.siginterrupt(signal.SIGVTALRM, False)
        os.register_at_fork(after_in_child=self._handler)  # A child has no timer.

    def begin(self) -> bool:
        self._seconds = 0.0
        self._is_cut_off = False
        return self._has_hooks()

    def resume(self) -> None:
        if self._seconds >= _TRACED_SECONDS or not self._has_hooks():
            self._is_cut_off = True
        if not self._is_cut_off:
            self._resumed_at = self._cpu_time()
            setitimer(signal.ITIMER_VIRTUAL, _TRACED_SECONDS - self._seconds)
            self._profiler.enable(subcalls=False, builtins=False)

    def pause(self) -> None:
        if isinstance(getprofile(), _Profiler):
            self._profiler.disable()
        elif self._resumed_at is not None:  # The test has started a profiler of its own.
            self._is_cut_off = True
        # In one step, since the timer's handler may call this meanwhile.
        resumed_at, self._resumed_at = self._resumed_at, None
        if resumed_at is not None:
            setitimer(signal.ITIMER_VIRTUAL, 0)
            self._seconds += self._cpu_time() - resumed_at

    def end(self) -> TracedCalls:
        start = now()
        entries = self._profiler.getstats()
        self._profiler.clear()
        calls = sum(entry.callcount for entry in entries)
        code = [entry.code for entry in entries if isinstance(entry.code, CodeType)]
        estimate = self._seconds * _SLOWDOWN_SHARE + calls * _SECONDS_PER_CALL
        slowdown = min(estimate, self._seconds)
        return TracedCalls(code, slowdown + now() - start, self._is_cut_off)

    def close(self) -> None:
        self.pause()

    def _has_hooks(self) -> bool:
        """Whether the profiler's hook and the timer are free, and nobody looks for memory leaks."""
        is_free = getprofile() is None and getsignal(signal.SIGVTALRM) is self._handler
        # A profiler allocates memory, which tracemalloc would take for a leak.
        return is_free and not is_tracing()

    def _cut_off(self, *signal_and_frame: object) -> None:
        self._is_cut_off = True
        self.pause()
