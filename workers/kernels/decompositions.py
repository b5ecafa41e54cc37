"""`test_comprehensive`: each decomposition that an operator reaches, against the native kernel."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from .calls import leaves
from .compare import (
    HALVES,
    Disagreement,
    NothingCompared,
    error,
    noting,
    pairs,
    require_close,
    require_dtype,
    tolerance_for,
)
from .derivatives import gradients
from .dtype_arguments import depends_on_width
from .families import CheckInputs, Family
from .inputs import converted, widened
from .operators import bind, decomposition, undetermined
from .opinfo import Operator
from .settings import KernelSuiteSettings

_FAMILY = Family("TestDecomp", "test_comprehensive", samples=math.inf, seconds=0.05)
_BOOKKEEPING = ("detach", "lift_fresh")
"""Autograd and tensor literals call these everywhere. To count them would pass an empty test."""
_SCALE = 0.25
"""Samples are of the order of 1, so a result far below that is what cancellation left."""


def comprehensive_class(settings: KernelSuiteSettings, *dtypes: torch.dtype) -> type:
    return _FAMILY.over_operators(settings, check_decompositions, dtypes, Operator.is_listed)


def check_decompositions(op: Operator, conditions: CheckInputs) -> int:
    """Run the samples forward and, where the dtype has gradients, backward."""
    grad = op.is_differentiable(conditions.device, conditions.dtype)
    mode = _CrossCheck(conditions)
    for sample in op.samples(conditions.device, conditions.dtype, conditions.samples, grad=grad):
        with noting(f"in sample {sample.number} of {op.name}"):
            with mode:
                output = op(*sample.args, **sample.kwargs)
            if grad:
                output = sample.differentiable_part(output)
                gradients(output, (sample.args, sample.kwargs), under=mode)
    if not mode.compared:
        raise NothingCompared("the samples reach no decomposition with a determined result")
    return mode.compared


class _CrossCheck(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Runs each ATen call both ways, and goes on with the native result."""

    def __init__(self, conditions: CheckInputs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.conditions = conditions
        self.compared = 0

    def __torch_dispatch__(
        self, func: OpOverload[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        decomposed = decomposition(func)
        if decomposed is None or not comparable(func, args, kwargs):
            return func(*args, **kwargs)
        # Batch norm updates its running statistics though its schema does not say so.
        writes = func._schema.is_mutable or "batch_norm" in func._opname
        copies = _copied((args, kwargs)) if writes else (args, kwargs)
        exact = _in_double(func, args, kwargs)
        native = func(*args, **kwargs)
        with noting(f"in the decomposition of {func}"):
            result = decomposed(*copies[0], **copies[1])
        if result is not NotImplemented:
            self._judge(f"the decomposition of {func}", result, native, exact)
        return native

    def _judge(self, what: str, result: Any, native: Any, exact: Any) -> None:
        references = [] if exact is None else list(pairs(what, native, exact))
        doubles = {where: double for where, _, double in references}
        for where, ours, theirs in pairs(what, result, native):
            require_dtype(where, ours.dtype, theirs.dtype)
            tolerance = self.conditions.slack * tolerance_for(ours.dtype, single=3e-5, double=1e-7)
            if where in doubles:
                _judge_half(where, ours, theirs, doubles[where], tolerance)
            else:
                require_close(where, ours, theirs, tolerance, _SCALE)
            self.compared += ours.numel() > 0


def comparable(func: OpOverload[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    """Decompositions are written for dense tensors, and a random result has no right value."""
    if func._opname in _BOOKKEEPING:
        return False
    tensors = (leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor))
    dense = all(tensor.layout == torch.strided for tensor in tensors)
    return dense and not undetermined(func, bind(func, args, kwargs))


def _judge_half(where: str, ours: Tensor, native: Tensor, double: Tensor, tolerance: float) -> None:
    """Both must be near the float64 result, unless 16 bits force both off it in the same way."""
    errors = [error(result, double, _SCALE) for result in (ours, native)]
    if max(errors) > tolerance and error(ours, native, _SCALE) > tolerance:
        raise Disagreement(
            f"{where}: against float64 its error is {errors[0]:.3g} and the native kernel's "
            f"{errors[1]:.3g}; the tolerance is {tolerance:.3g}"
        )


def _in_double(func: OpOverload[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The native result in double precision, for a call in 16 bits that has one."""
    tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    # A view computes nothing, and may address memory that a copy of its argument lacks.
    if not any(tensor.dtype in HALVES for tensor in tensors) or _addresses_memory(func):
        return None
    if depends_on_width(func):
        return None
    wide = widened(func, bind(func, args, kwargs), None, _double)
    try:
        return func(**wide)
    except RuntimeError:  # Some kernels exist only in 16 bits.
        return None


def _addresses_memory(func: OpOverload[..., Any]) -> bool:
    return func.is_view or func._opname.startswith("as_strided")


def _double(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _copied(arguments: Any) -> Any:
    return tree_map(lambda value: converted(value, None), arguments)
