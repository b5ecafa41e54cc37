"""From the spans that torch's profiler records to a table of kernels. Needs no torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ...durations.operators.records import Kernel, KernelProfile

_BACK_IN_PYTHON = ("PythonDispatchMode", "PythonSubclass")
_NOT_KERNELS = ("Memcpy", "Memset")


class ProfileSpan(NamedTuple):
    """One call that the profiler has recorded."""

    name: str
    start_ns: int
    end_ns: int
    thread: int = 0
    on_gpu: bool = False


@dataclass(slots=True)
class _Call:
    name: str
    ns: int


def summarise(spans: Iterable[ProfileSpan], wall_ns: int) -> KernelProfile:
    """Total the time of each GPU kernel or, if none ran, of each ATen operator."""
    ordered = sorted(spans, key=lambda span: (span.start_ns, -span.end_ns))
    kernels = [span for span in ordered if span.on_gpu and not span.name.startswith(_NOT_KERNELS)]
    if kernels:
        calls = [_Call(span.name, span.end_ns - span.start_ns) for span in kernels]
        busy = _busy_ns(kernels)
    else:
        calls = _outermost_operators(ordered)
        busy = sum(call.ns for call in calls)
    times = defaultdict(list)
    for call in calls:
        times[call.name].append(max(call.ns, 0))
    rows = [Kernel(name, len(ns), sum(ns), min(ns), max(ns)) for name, ns in times.items()]
    rows.sort(key=lambda kernel: -kernel.total_ns)
    outside = max(wall_ns - busy, 0)
    return KernelProfile("cuda" if kernels else "aten", rows, wall_ns=wall_ns, outside_ns=outside)


def _busy_ns(ordered: list[ProfileSpan]) -> int:
    """How long any kernel ran. Kernels on different streams overlap, and that time counts once."""
    busy_ns = 0
    counted_until = 0
    for span in ordered:
        start_ns = max(span.start_ns, counted_until)
        if span.end_ns > start_ns:
            busy_ns += span.end_ns - start_ns
        counted_until = max(counted_until, span.end_ns)
    return busy_ns


def _outermost_operators(ordered: list[ProfileSpan]) -> list[_Call]:
    """An operator's time includes the operators that it calls, but not the Python code it calls."""
    calls = []
    # For each thread, the open spans: when each ends, and its operator, or None for Python code.
    stacks: dict[int, list[tuple[int, _Call | None]]] = defaultdict(list)
    for span in ordered:
        stack = stacks[span.thread]
        while stack and stack[-1][0] <= span.start_ns:
            stack.pop()
        around = stack[-1][1] if stack else None
        if around and span.name in _BACK_IN_PYTHON:
            around.ns -= span.end_ns - span.start_ns
            stack.append((span.end_ns, None))
        elif not around and span.name.startswith("aten::"):
            calls.append(_Call(span.name, span.end_ns - span.start_ns))
            stack.append((span.end_ns, calls[-1]))
    return calls
