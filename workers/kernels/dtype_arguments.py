"""Keeping the arguments that name a dtype in agreement with a call's tensors.

They are found in the operator's schema, so it does not matter what one is called, or whether a
trace passes it by position or by keyword.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from .compare import NothingCompared
from .operators import bind

Retype = Callable[[torch.dtype], torch.dtype]

# Two arguments describe the call's other tensors, where the rest only choose the result's dtype.
# Schemas have no mark for that but the name, which all operators spell alike.
_HALF_TO_FLOAT = "half_to_float"
_INPUT_DTYPE = "input_dtype"

_BY_NUMBER = {
    0: torch.uint8,
    1: torch.int8,
    2: torch.int16,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    7: torch.float64,
    8: torch.complex32,
    9: torch.complex64,
    10: torch.complex128,
    11: torch.bool,
    15: torch.bfloat16,
}
"""Torch also takes a dtype as its number in c10::ScalarType, as TorchScript writes it."""


def dtype_names(op: OpOverload[..., Any]) -> list[str]:
    """The names of the operator's arguments that take a dtype."""
    names = []
    for argument in op._schema.arguments:
        # `type` calls a dtype an int.
        declared = str(argument.real_type)
        if declared in ("ScalarType", "Optional[ScalarType]"):
            names.append(argument.name)
    return names


def decode_numbers(op: OpOverload[..., Any], arguments: dict[str, Any]) -> None:
    """Replace each dtype that was recorded as a number, in place."""
    for name in dtype_names(op):
        number = arguments.get(name)
        if not isinstance(number, int):
            continue
        if number not in _BY_NUMBER:
            raise NothingCompared(f"{name}={number} is not a dtype that the suite knows")
        arguments[name] = _BY_NUMBER[number]


def fit_to_cpu(arguments: dict[str, Any]) -> None:
    """Make `input_dtype` the gradient's dtype, in place.

    On CUDA, the backward pass of `half_to_float` takes a float32 gradient and returns a float16
    one. The CPU's kernel cannot convert, so there autograd calls it in float32 throughout.
    """
    gradient = arguments.get("grad_output")
    if _INPUT_DTYPE in arguments and isinstance(gradient, torch.Tensor):
        arguments[_INPUT_DTYPE] = gradient.dtype


def result_dtype(arguments: dict[str, Any], inferred: torch.dtype) -> torch.dtype:
    """The first output's dtype. `inferred` is for the recorded call, before `fit_to_cpu`."""
    dtype: torch.dtype = arguments.get(_INPUT_DTYPE, inferred)
    return dtype


def depends_on_width(op: OpOverload[..., Any]) -> bool:
    """Whether wider dtypes would give another answer, rather than a more precise one."""
    if not dtype_names(op):
        return False
    # A view in another dtype reads the same bits anew. Its schema is that of a conversion.
    if op._opname.startswith("view"):
        return True
    # An operator without a tensor result, such as maximum_value, describes the dtype itself.
    return not any("Tensor" in str(result.type) for result in op._schema.returns)


def retyped_arguments(
    op: OpOverload[..., Any], arguments: dict[str, Any], retype: Retype
) -> dict[str, Any]:
    """The arguments that name a dtype, as they must be once `retype` has widened the tensors."""
    retyped: dict[str, Any] = {}
    for name in dtype_names(op):
        dtype = arguments.get(name)
        # A conversion to bool tests for zero, which no wider dtype does.
        if isinstance(dtype, torch.dtype) and dtype != torch.bool:
            retyped[name] = retype(dtype)
    if _HALF_TO_FLOAT in arguments:
        retyped[_HALF_TO_FLOAT] = False
    return retyped


def without_dtype(op: OpOverload[..., Any]) -> Callable[..., Any] | None:
    """A stand-in for `op` that calls the overload which differs only in taking no dtype.

    Once the tensors have the dtype that is asked for, the two compute the same. This gives
    `mm.dtype`, which the CPU lacks, a reference in `mm.default`.
    """
    dropped = dtype_names(op)
    if not dropped:
        return None
    kept = [argument.name for argument in op._schema.arguments if argument.name not in dropped]
    other = _overload_taking(op, kept)
    if other is None:
        return None

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        arguments = bind(op, args, kwargs)
        requested = {arguments.pop(name, None) for name in dropped}
        given = {value.dtype for value in arguments.values() if isinstance(value, torch.Tensor)}
        if requested != given:
            return NotImplemented
        return other(**arguments)

    return stand_in


def _overload_taking(op: OpOverload[..., Any], names: list[str]) -> Any:
    """The operator's overload that has exactly these arguments, or None."""
    for overload_name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, overload_name)
        if [argument.name for argument in overload._schema.arguments] == names:
            return overload
    return None
