"""The time and memory of a recorded call, after warm-up."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ...durations.operators.records import OpRow
from .calls import Call, leaves
from .compare import NothingCompared, is_inexact
from .inputs import converted, make_arguments
from .operators import REJECTIONS, invoke, resolve

# Each phase makes at most this many calls, and starts no further one after these seconds.
_WARM_UP_CALLS = 3
_WARM_UP_SECONDS = 0.1
_TIMED_CALLS = 25
_TIMED_SECONDS = 0.5

_Step = Callable[[], object]


def measure(call: Call, device: str) -> OpRow | None:
    """Time a call and its gradient. None if the call cannot be made here; its replay says why."""
    try:
        op = resolve(call.operator)
        arguments = make_arguments(op, call, device)
        forward_ms = _median_ms(lambda: _forward(op, call, arguments), device)
    except (NothingCompared, *REJECTIONS):
        return None
    memory = _peak_bytes(_forward(op, call, arguments), device)
    try:
        backward = _backward(op, call, arguments)
        backward_ms = _median_ms(lambda: backward, device) if backward else None
    except RuntimeError:  # torch has no derivative for it.
        backward_ms = None
    return OpRow(call.operator, call.inputs, forward_ms, backward_ms, memory, dict(call.counts))


def _forward(op: OpOverload[..., Any], call: Call, arguments: dict[str, Any]) -> _Step:
    """Prepare one call, on copies of what it changes: repeats would drift to zero or infinity."""
    fresh = _with_copies(op, arguments)
    return lambda: invoke(op, call, fresh)


def _backward(op: OpOverload[..., Any], call: Call, arguments: dict[str, Any]) -> _Step | None:
    """Prepare the call's backward pass, if it has one."""
    if "backward" in call.name:
        return None  # Its derivative is a second one, which training does not take.
    inputs = []
    for name, value in arguments.items():
        if _is_constant(call, name):
            continue
        for leaf in leaves(value):
            if isinstance(leaf, Tensor) and is_inexact(leaf.dtype):
                inputs.append(leaf.requires_grad_())
    outputs = leaves(invoke(op, call, _with_copies(op, arguments)))
    differentiable = [leaf for leaf in outputs if isinstance(leaf, Tensor) and leaf.requires_grad]
    if not inputs or not differentiable:
        return None
    weights = [torch.ones_like(output) for output in differentiable]
    return lambda: torch.autograd.grad(
        differentiable, inputs, weights, retain_graph=True, allow_unused=True
    )


def _is_constant(call: Call, argument: str) -> bool:
    """torch refuses to differentiate by a norm's running statistics or a loss's class weights."""
    return argument.startswith("running_") or (argument == "weight" and "loss" in call.name)


def _with_copies(op: OpOverload[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with a copy in place of each that the operator changes."""
    copies = dict(arguments)
    for argument in op._schema.arguments:
        if argument.is_write and argument.name in arguments:
            copies[argument.name] = converted(arguments[argument.name], None)
    return copies


def _median_ms(prepare: Callable[[], _Step], device: str) -> float:
    """The median time of the steps that `prepare` returns. Preparing is not timed."""
    clock = _cuda_ms if device == "cuda" else _cpu_ms

    def repeat(most: int, seconds: float) -> list[float]:
        end = time.perf_counter() + seconds
        samples = [clock(prepare())]
        while len(samples) < most and time.perf_counter() < end:
            samples.append(clock(prepare()))
        return samples

    repeat(_WARM_UP_CALLS, _WARM_UP_SECONDS)
    samples = repeat(_TIMED_CALLS, _TIMED_SECONDS)
    return round(statistics.median(samples), 6)


def _cpu_ms(step: _Step) -> float:
    start = time.perf_counter_ns()
    step()
    return (time.perf_counter_ns() - start) / 1e6


def _cuda_ms(step: _Step) -> float:
    cuda: Any = torch.cuda
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    cuda.synchronize()
    start.record()
    step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def _peak_bytes(step: _Step, device: str) -> int | None:
    """The most that the call holds beyond its arguments: its results and its workspace."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    if torch._C._autograd._profiler_enabled():
        return None  # Only the profiler sees the CPU's allocations, and there can be one at a time.
    profiler: Any = torch.autograd.profiler.profile
    with profiler(profile_memory=True, use_kineto=True) as recording:
        step()
    events = [event for event in recording.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    bytes_held = accumulate((event.nbytes() for event in events), initial=0)
    return int(max(bytes_held))
