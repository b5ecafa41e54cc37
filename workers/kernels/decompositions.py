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
    HALF_DTYPES,
    Disagreement,
    NothingCompared,
    error,
    noting,
    paired_outputs,
    require_close,
    require_dtype,
    tolerance_for,
)
from .derivatives import gradients
from .dtype_arguments import depends_on_width
from .families import CheckInputs, Family
from .inputs import converted, widened
from .operators import bind, decomposition_of, why_undetermined
from .opinfo import Operator
from .settings import KernelSuiteSettings

_FAMILY = Family("TestDecomp", "test_comprehensive", samples=math.inf, seconds=0.05)
_BOOKKEEPING = ("detach", "lift_fresh")
"""Autograd and tensor literals call these everywhere. If they counted, an empty test would pass."""
_SCALE = 0.25
"""Samples are of the order of 1, so a result far below that is what cancellation left."""
# A decomposition may use another formula than the kernel, so the two differ by more than rounding
# in the last place. `tolerance_for` says what a tolerance trades.
_SINGLE_TOLERANCE = 3e-5
_DOUBLE_TOLERANCE = 1e-7


def comprehensive_class(settings: KernelSuiteSettings, *dtypes: torch.dtype) -> type:
    return _FAMILY.over_operators(settings, check_decompositions, dtypes, Operator.is_listed)


def check_decompositions(op: Operator, inputs: CheckInputs) -> int:
    """Run the samples forward and, where the dtype has gradients, backward."""
    grad = op.is_differentiable(inputs.device, inputs.dtype)
    mode = _ComparingMode(inputs)
    for sample in op.samples(inputs.device, inputs.dtype, inputs.samples, grad=grad):
        with noting(f"in sample {sample.number} of {op.name}"):
            with mode:
                output = op(*sample.args, **sample.kwargs)
            if grad:
                output = sample.differentiable_part(output)
                gradients(output, (sample.args, sample.kwargs), under=mode)
    if not mode.compared:
        raise NothingCompared("the samples reach no decomposition with a determined result")
    return mode.compared


class _ComparingMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Runs each ATen call both ways, and goes on with the native result."""

    def __init__(self, inputs: CheckInputs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.inputs = inputs
        self.compared = 0

    def __torch_dispatch__(
        self, func: OpOverload[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        decomposed = decomposition_of(func)
        if decomposed is None or not is_comparable(func, args, kwargs):
            return func(*args, **kwargs)
        # Batch norm updates its running statistics though its schema does not say so.
        writes = func._schema.is_mutable or "batch_norm" in func._opname
        own_args, own_kwargs = _copied((args, kwargs)) if writes else (args, kwargs)
        in_double = _in_double(func, args, kwargs)
        native = func(*args, **kwargs)
        with noting(f"in the decomposition of {func}"):
            result = decomposed(*own_args, **own_kwargs)
        if result is not NotImplemented:
            self._compare_results(f"the decomposition of {func}", result, native, in_double)
        return native

    def _compare_results(self, what: str, result: Any, native: Any, in_double: Any) -> None:
        doubles = {}
        if in_double is not None:
            doubles = {
                where: double for where, _, double in paired_outputs(what, native, in_double)
            }
        for where, output, native_output in paired_outputs(what, result, native):
            require_dtype(where, output.dtype, native_output.dtype)
            usual = tolerance_for(output.dtype, single=_SINGLE_TOLERANCE, double=_DOUBLE_TOLERANCE)
            tolerance = self.inputs.slack * usual
            if where in doubles:
                _compare_in_half(where, output, native_output, doubles[where], tolerance)
            else:
                require_close(where, output, native_output, tolerance, _SCALE)
            if output.numel():
                self.compared += 1


def is_comparable(func: OpOverload[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    """Decompositions are written for dense tensors, and a random result has no right value."""
    if func._opname in _BOOKKEEPING:
        return False
    tensors = (leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor))
    dense = all(tensor.layout == torch.strided for tensor in tensors)
    return dense and not why_undetermined(func, bind(func, args, kwargs))


def _compare_in_half(
    where: str, output: Tensor, native: Tensor, double: Tensor, tolerance: float
) -> None:
    """Both results must be near the float64 one, unless 16 bits force both off it alike."""
    output_error = error(output, double, _SCALE)
    native_error = error(native, double, _SCALE)
    if max(output_error, native_error) > tolerance and error(output, native, _SCALE) > tolerance:
        raise Disagreement(
            f"{where}: against float64 its error is {output_error:.3g} and the native kernel's "
            f"{native_error:.3g}; the tolerance is {tolerance:.3g}"
        )


def _in_double(func: OpOverload[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The native result in double precision, for a call in 16 bits that has one."""
    tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    # A view computes nothing, and may address memory that a copy of its argument lacks.
    if not any(tensor.dtype in HALF_DTYPES for tensor in tensors) or _addresses_memory(func):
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
