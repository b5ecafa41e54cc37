"""The time and memory that replaying a call will take, estimated from its shapes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from .calls import Call, TensorSpec, leaves
from .compare import HALF_DTYPES, NothingCompared, is_inexact
from .inputs import dtype_of, meta_arguments
from .operators import invoke, resolve

_MANY_ELEMENTS = 1 << 20
"""From this many elements, a call with a result in 16 bits gets a float32 reference."""

_IMPOSSIBLE_BYTES = 1 << 40
"""A call that needs this much memory will be skipped, so its arithmetic takes no time."""

# The rest are rough figures for a plan that has no history. Measured durations replace them.
_SECONDS_PER_TEST = 0.003
_SECONDS_PER_ELEMENT = 1.2e-8
_REFERENCE_FLOPS = {torch.float32: 5e10, torch.float64: 2e10}
_CPU_HALF_FLOPS = {"convolution": 5e9, "row by row": 1.2e9, "dot": 1.8e10, "column by column": 6e9}
_REFERENCE_COPIES = 3
_WORKSPACE_BYTES = 64 << 20


@dataclass(frozen=True)
class CallCost:
    seconds: float
    """This does not depend on the machine, since every shard must arrive at the same plan."""
    device_bytes: int
    host_bytes: int


def estimate(call: Call, device: str) -> CallCost:
    outputs = infer_outputs(call)
    sizes = [(spec.span, _itemsize(spec)) for spec in call.tensors]
    if outputs:
        sizes += [(output.numel(), output.itemsize) for output in outputs]
    else:
        # The outputs depend on the data. Take them to be as large as the inputs.
        sizes *= 2
    elements = sum(count for count, _ in sizes)
    recorded_bytes = sum(count * itemsize for count, itemsize in sizes)
    precision = reference_precision(call)
    host_bytes = recorded_bytes + _REFERENCE_COPIES * elements * precision.itemsize
    seconds = _SECONDS_PER_TEST
    if host_bytes < _IMPOSSIBLE_BYTES:
        flops = _flops(call, outputs)
        seconds += elements * _SECONDS_PER_ELEMENT + flops / _REFERENCE_FLOPS[precision]
        if device == "cpu" and flops:
            seconds += flops / _cpu_flops_per_second(call)
    # Kernels copy strided inputs, and libraries take a workspace.
    device_bytes = 2 * recorded_bytes + _WORKSPACE_BYTES
    return CallCost(round(seconds, 4), device_bytes, host_bytes)


def reference_precision(call: Call) -> torch.dtype:
    """The dtype in which the call's reference is computed."""
    elements = sum(math.prod(spec.shape) for spec in call.tensors)
    is_half = call.dtype in ("float16", "bfloat16")
    if not is_half or elements < _MANY_ELEMENTS:
        return torch.float64
    # An argument such as `dtype` can ask for a wider result, which float32 is too coarse to judge.
    outputs = infer_outputs(call)
    if outputs and is_inexact(outputs[0].dtype) and outputs[0].dtype not in HALF_DTYPES:
        return torch.float64
    return torch.float32


@cache
def infer_outputs(call: Call) -> list[Tensor]:
    """The call's outputs as tensors without data; none where torch cannot tell."""
    try:
        op = resolve(call.operator)
        result = invoke(op, call, meta_arguments(op, call))
    except Exception:  # Meta kernels raise anything. The replay itself reports what is wrong.
        return []
    return [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]


def _itemsize(spec: TensorSpec) -> int:
    try:
        return dtype_of(spec).itemsize
    except NothingCompared:
        return 4


def _flops(call: Call, outputs: list[Tensor]) -> int:
    """The arithmetic of products and convolutions; for the rest, memory traffic dominates."""
    shapes = [spec.shape for spec in call.tensors]
    if not outputs or len(shapes) < 2:
        return 0
    if call.name in ("mm", "bmm", "addmm", "baddbmm"):
        return 2 * outputs[0].numel() * shapes[-2][-1]
    if call.name == "convolution":
        return 2 * outputs[0].numel() * math.prod(shapes[1][1:])
    if call.name == "convolution_backward":
        return 4 * math.prod(shapes[0]) * math.prod(shapes[2][1:])
    if "scaled_dot_product" in call.name and len(shapes[1]) > 1:
        return 4 * math.prod(shapes[0]) * shapes[1][-2]
    return 0


def _cpu_flops_per_second(call: Call) -> float:
    """Most CPUs multiply float16 in plain loops, whose speed depends on the operands' layout."""
    if call.dtype != "float16":
        return _REFERENCE_FLOPS[torch.float64]
    if not call.name.endswith("mm"):
        return _CPU_HALF_FLOPS["convolution"]
    left_is_transposed, right_is_transposed = (spec.stride[-2] == 1 for spec in call.tensors[-2:])
    if left_is_transposed:
        return _CPU_HALF_FLOPS["column by column"]
    if right_is_transposed:
        return _CPU_HALF_FLOPS["dot"]
    return _CPU_HALF_FLOPS["row by row"]
