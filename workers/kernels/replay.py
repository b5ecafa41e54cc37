"""Running a recorded call, and judging it against an independent reference."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from .calls import Call, leaves
from .compare import (
    NothingCompared,
    first_line,
    is_inexact,
    paired_outputs,
    require_close,
    require_dtype,
    tolerance_for,
)
from .costs import infer_outputs, reference_precision
from .dtype_arguments import Retype, depends_on_width, result_dtype, without_dtype
from .indices import INDEX_ARGUMENTS
from .inputs import converted, make_arguments, widened
from .operators import REJECTIONS, bind, decomposition_of, invoke, resolve, why_undetermined

# A recorded call has a real model's shapes, so its sums are long and their rounding adds up.
# `tolerance_for` says what a tolerance trades.
_SINGLE_TOLERANCE = 1e-4
_DOUBLE_TOLERANCE = 1e-10

_OTHER_OUTPUTS = ("_scaled_dot_product_flash_attention_for_cpu",)
"""The decompositions of these return other outputs than their kernels, and are no reference."""

_NO_KERNEL = ("not supported on CPU", "MKL FFT doesn't support tensors of type")
"""How kernels refuse a dtype where they do not raise NotImplementedError."""


def check_replay(call: Call, device: str, slack: float = 1.0) -> int:
    """Compare the call's outputs and the arguments that it changes, and return how many."""
    op = resolve(call.operator)
    why = why_undetermined(op, bind(op, call.args, call.kwargs))
    if why is not None:
        raise NothingCompared(f"{call.operator} {why}, so no reference can agree with it")
    arguments = make_arguments(op, call, device)
    expected = _reference(op, call, arguments)
    try:
        actual = _run(op, op, call, arguments)
    except RuntimeError as error:
        if not _lacks_kernel(error):
            raise
        raise NothingCompared(
            f"no kernel for this call on {device}: {first_line(error)}"
        ) from error
    inferred = infer_outputs(call)
    compared = 0
    for where, output, reference in paired_outputs(
        f"{call.operator}{call.inputs}", actual, expected
    ):
        # Only the first output's dtype is checked. In later outputs, meta kernels follow one
        # device or another.
        if inferred and not compared and isinstance(next(leaves(actual)), Tensor):
            require_dtype(where, output.dtype, result_dtype(arguments, inferred[0].dtype))
        tolerance = tolerance_for(output.dtype, single=_SINGLE_TOLERANCE, double=_DOUBLE_TOLERANCE)
        require_close(where, output, reference, slack * tolerance)
        if not reference.numel() or not _all_nan(reference):
            compared += 1
    if not compared:
        raise NothingCompared("the call gives no number to compare")
    return compared


def _lacks_kernel(error: RuntimeError) -> bool:
    if isinstance(error, NotImplementedError):
        return True
    return any(refusal in str(error) for refusal in _NO_KERNEL)


def _run(function: Any, op: OpOverload[..., Any], call: Call, arguments: dict[str, Any]) -> Any:
    """The outputs and the changed arguments, or NotImplemented if a decomposition declines."""
    result = invoke(function, call, arguments)
    if result is NotImplemented:
        return result
    if "batch_norm" in call.name and not call.name.endswith("backward"):
        # Its schema hides that it updates the running statistics. In evaluation, what it
        # saves for the backward pass differs by device.
        if isinstance(result, Tensor):
            outputs = result
        elif arguments.get("training", True):
            outputs = result[:3]
        else:
            outputs = result[:1]
        return [outputs, arguments.get("running_mean"), arguments.get("running_var")]
    if call.name in ("_embedding_bag", "_embedding_bag_forward_only"):
        return result[0]  # The rest is saved for the backward pass, and fast paths leave it empty.
    if op._schema.returns:
        return result
    return [arguments.get(argument.name) for argument in op._schema.arguments if argument.is_write]


def _reference(op: OpOverload[..., Any], call: Call, arguments: dict[str, Any]) -> Any:
    """The decomposition, or else the CPU's kernel; either on the CPU, in higher precision."""
    problem = "it has no decomposition, and the CPU has no higher precision"
    for function, retype in _candidates(op, call, arguments):
        try:
            result = _run(function, op, call, _reference_arguments(op, arguments, retype))
        except REJECTIONS as error:
            problem = f"torch rejects its arguments: {first_line(error)}"
            continue
        if result is not NotImplemented:
            return result
    raise NothingCompared(f"{call.operator} has no reference: {problem}")


def _candidates(
    op: OpOverload[..., Any], call: Call, arguments: dict[str, Any]
) -> list[tuple[Any, Retype]]:
    """The functions that may serve as the reference, best first, each with its dtypes."""
    tensors = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor)]
    on_cpu = all(tensor.device.type == "cpu" for tensor in tensors)
    fixed_width = depends_on_width(op)
    retype: Retype = partial(_wider, real=reference_precision(call))
    if fixed_width:
        retype = _unchanged
    decomposed = None if call.name in _OTHER_OUTPUTS else decomposition_of(op)
    candidates: list[tuple[Any, Retype]] = []
    if decomposed:
        candidates.append((decomposed, retype))
    # On the same device and in the same dtypes, a kernel would only be compared with itself.
    if not on_cpu or any(retype(tensor.dtype) != tensor.dtype for tensor in tensors):
        candidates.append((op, retype))
        stand_in = None if fixed_width else without_dtype(op)
        if stand_in is not None:
            candidates.append((stand_in, retype))
    elif not fixed_width and not any(is_inexact(tensor.dtype) for tensor in tensors):
        candidates.append((op, _integer_as_double))
    return candidates


def _reference_arguments(
    op: OpOverload[..., Any], arguments: dict[str, Any], retype: Retype
) -> dict[str, Any]:
    wide = widened(op, arguments, "cpu", retype)
    if retype is _integer_as_double:  # Indices must stay integers.
        for name in arguments.keys() & INDEX_ARGUMENTS:
            wide[name] = converted(arguments[name], "cpu")
    return wide


def _unchanged(dtype: torch.dtype) -> torch.dtype:
    return dtype


def _wider(dtype: torch.dtype, *, real: torch.dtype) -> torch.dtype:
    if not is_inexact(dtype):
        return dtype
    return real.to_complex() if dtype.is_complex else real


def _integer_as_double(dtype: torch.dtype) -> torch.dtype:
    return torch.float64


def _all_nan(tensor: Tensor) -> bool:
    # The first element nearly always settles it, without a pass over a large tensor.
    first = tensor[(0,) * tensor.dim()]
    return bool(first.isnan()) and bool(tensor.isnan().all())
