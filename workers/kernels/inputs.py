"""Valid random arguments for a recorded call, at its shapes, strides and dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from . import indices
from .calls import Call, DeviceArgument, Symbol, TensorSpec
from .compare import NothingCompared, is_inexact
from .dtype_arguments import Retype, decode_numbers, fit_to_cpu, retyped_arguments
from .operators import bind

_STATISTICS = ("mean", "rstd", "save_mean", "save_invstd")
_POSITIVE_ARGUMENTS = ("running_var", "save_var", "save_invstd", "rstd", "total_weight")
_POSITIVE_DOMAIN = ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "acosh")
_UNIT_DOMAIN = ("acos", "asin", "atanh", "erfinv", "logit", "binary_cross_entropy")
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod", "addcdiv")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def make_arguments(op: OpOverload[..., Any], call: Call, device: str) -> dict[str, Any]:
    """The arguments by name. Values are drawn on the CPU, so every device gets the same."""
    arguments = {}
    for name, value in _recorded_arguments(op, call).items():
        arguments[name] = _build(value, "cpu", partial(_random_tensor, call, name))
    try:
        indices.make_valid(call.name, arguments)
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise NothingCompared(f"no valid indices exist for these arguments: {error}") from error
    if call.name.removesuffix("_") in _COMPARISONS:
        _round_threshold(arguments)
    if device != "cpu":
        return {name: converted(value, device) for name, value in arguments.items()}
    fit_to_cpu(arguments)
    if call.name.endswith("_norm_backward"):
        _match_statistics(arguments)
    return arguments


def meta_arguments(op: OpOverload[..., Any], call: Call) -> dict[str, Any]:
    """The arguments as tensors without data, from which torch infers the outputs."""

    def empty(spec: TensorSpec) -> Tensor:
        return torch.empty_strided(spec.shape, spec.stride, dtype=dtype_of(spec), device="meta")

    return {
        name: _build(value, "meta", empty) for name, value in _recorded_arguments(op, call).items()
    }


def widened(
    op: OpOverload[..., Any], arguments: dict[str, Any], device: str | None, retype: Retype
) -> dict[str, Any]:
    """A copy of the arguments for a reference: wider tensors, and dtypes that agree with them."""
    wide = {name: converted(value, device, retype) for name, value in arguments.items()}
    wide.update(retyped_arguments(op, arguments, retype))
    return wide


def converted(value: Any, device: str | None, retype: Retype = lambda dtype: dtype) -> Any:
    """A copy of an argument, with the same strides, on another device or with other dtypes."""
    if isinstance(value, list):
        return [converted(part, device, retype) for part in value]
    if isinstance(value, torch.device):
        return torch.device(device or value)
    if not isinstance(value, Tensor):
        return value
    # Copy the underlying memory, since `to` would close the gaps of a strided tensor.
    span = TensorSpec(tuple(value.shape), "", value.stride()).span
    memory = value.as_strided((span,), (1,))
    copy = memory.to(device or value.device, retype(value.dtype), copy=True)
    return copy.as_strided(value.shape, value.stride())


def dtype_of(spec: TensorSpec) -> torch.dtype:
    dtype = _constant(spec.dtype)
    if not isinstance(dtype, torch.dtype):
        raise NothingCompared(f"torch.{spec.dtype} is not a dtype")
    return dtype


def _recorded_arguments(op: OpOverload[..., Any], call: Call) -> dict[str, Any]:
    """The recorded arguments by name, adjusted so that the call can run on the worker's device."""
    arguments = bind(op, call.args, call.kwargs)
    if len(arguments) != len(call.args) + len(call.kwargs):
        raise NothingCompared(f"the recorded arguments do not fit {op._schema}")
    if any(tensor.sparse for tensor in call.tensors):
        raise NothingCompared("the trace does not say where a sparse tensor's elements lie")
    decode_numbers(op, arguments)
    for argument in op._schema.arguments:
        # Without a device, a factory would run on the CPU whatever the worker has.
        if argument.name == "device" and (arguments.get("device") or not call.tensors):
            arguments["device"] = DeviceArgument()
        if argument.name == "pin_memory" and arguments.get("pin_memory"):
            arguments["pin_memory"] = False
    return arguments


def _build(value: Any, device: str, make_tensor: Callable[[TensorSpec], Tensor]) -> Any:
    """Turn a recorded value into the torch object that it stands for."""
    match value:
        case list():
            return [_build(part, device, make_tensor) for part in value]
        case TensorSpec():
            return make_tensor(value)
        case Symbol():
            return _constant(value.name)
        case DeviceArgument():
            return torch.device(device)
    return value


def _constant(name: str) -> object:
    # Not getattr, which imports submodules on demand.
    value = vars(torch).get(name)
    if not isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        raise NothingCompared(f"torch.{name} is not a dtype, a layout or a memory format")
    return value


def _random_tensor(call: Call, argument: str, spec: TensorSpec) -> Tensor:
    dtype = dtype_of(spec)
    memory = torch.empty(spec.span, dtype=dtype)
    low, high = _domain(call, argument)
    if not is_inexact(dtype):
        # Old traces use uint8 for masks.
        is_mask = dtype in (torch.bool, torch.uint8)
        start = 1 if low > 0 else 0
        end = 2 if is_mask else 10
        memory.random_(start, end)
    elif dtype.itemsize == 1:
        memory.copy_(torch.randn(spec.span))
    elif math.isinf(low):
        memory.normal_()
    else:
        memory.uniform_(low, high)
    return memory.as_strided(spec.shape, spec.stride)


def _round_threshold(arguments: dict[str, Any]) -> None:
    """Give the scalar in a comparison a value that the tensor's dtype can hold.

    Type promotion rounds it to that dtype, but not in the reference, where the tensor is wider.
    The two would then differ on `x < scalar` wherever x is the rounded value.
    """
    for tensor_name, scalar_name in (("self", "other"), ("other", "self")):
        tensor = arguments.get(tensor_name)
        scalar = arguments.get(scalar_name)
        if not isinstance(tensor, Tensor) or not tensor.dim() or not tensor.is_floating_point():
            continue
        if isinstance(scalar, float):
            arguments[scalar_name] = torch.tensor(scalar, dtype=tensor.dtype).item()
        elif isinstance(scalar, Tensor) and not scalar.dim() and scalar.is_floating_point():
            scalar.copy_(scalar.to(tensor.dtype))


def _domain(call: Call, argument: str) -> tuple[float, float]:
    """The range in which the operator is defined and finite, so that no NaNs are compared."""
    name = call.name.removesuffix("_").removesuffix("_backward")
    if name in _UNIT_DOMAIN:
        return 0.05, 0.95
    whole_power = all(isinstance(x, int | float) and x >= 0 and x % 1 == 0 for x in call.args[1:])
    if (
        argument in _POSITIVE_ARGUMENTS
        or name in _POSITIVE_DOMAIN
        or (name == "pow" and not whole_power)
        or (name in _DIVISIONS and argument in ("other", "tensor2"))
        or (name.startswith("nll_loss") and argument == "weight")
    ):
        return 1.0, 3.0
    return -math.inf, math.inf


def _match_statistics(arguments: dict[str, Any]) -> None:
    """CUDA saves a norm's statistics in float32; the CPU wants them in the weight's dtype."""
    weight = arguments.get("weight")
    example = weight if isinstance(weight, Tensor) else arguments.get("input")
    for name in _STATISTICS:
        if isinstance(arguments.get(name), Tensor) and isinstance(example, Tensor):
            arguments[name] = arguments[name].to(example.dtype)
