"""`test_quick_core_backward`: gradients through the core ATen decompositions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from .compare import NothingCompared, error, noting, require_close
from .decompositions import is_comparable
from .derivatives import Tensors, as_function, gradients, weighted_sum
from .families import CheckInputs, Family
from .operators import decomposition_of
from .opinfo import Operator
from .settings import KernelSuiteSettings

_FAMILY = Family("TestDecomp", "test_quick_core_backward", samples=100, seconds=0.02)
_STEP = 1e-6
"""The step of the finite differences. A larger one feels the function's curvature, and a smaller
one magnifies rounding."""
_TOLERANCE = 1e-4
"""Far above float64's rounding, since a finite difference only approximates the slope."""
_KINK = 1e-3
"""Where the slopes to the left and to the right differ by more, there is no derivative. A lower
limit skips smooth but strongly curved points, and a higher one fails sound gradients at kinks."""


def make_class(settings: KernelSuiteSettings) -> type:
    names = {op._opname for op in _core_operators()}

    def applies(op: Operator, device: str, dtype: torch.dtype) -> bool:
        return op.is_differentiable(device, dtype) and not names.isdisjoint(op.aten_names)

    return _FAMILY.over_operators(settings, check_core_backward, [torch.float64], applies)


def check_core_backward(op: Operator, inputs: CheckInputs) -> int:
    """With both passes decomposed, the gradients must match finite differences."""
    compared = 0
    for sample in op.samples(inputs.device, inputs.dtype, inputs.samples, grad=True):
        function, tensors = as_function(op.for_finite_differences, sample)
        if not any(tensor.numel() for tensor in tensors):
            continue
        mode = _Decomposing()  # type: ignore[no-untyped-call]
        with noting(f"in sample {sample.number} of {op.name}"):
            slopes = _check_sample(function, tensors, mode)
        if mode.used:
            compared += slopes
    if not compared:
        raise NothingCompared("no sample with a measurable slope reaches a core decomposition")
    return compared


def _check_sample(function: Callable[..., Tensors], inputs: Tensors, mode: _Decomposing) -> int:
    """Check the gradient of each input, and return how many could be measured."""
    with mode:
        outputs = function(*inputs)
    differentiable = [i for i, output in enumerate(outputs) if output.requires_grad]
    if any(torch.finfo(outputs[i].dtype).bits < 64 for i in differentiable):
        return 0  # A small step is lost in such an output's rounding.

    def total(index: int, value: Tensor) -> Tensor:
        with mode, torch.no_grad():
            results = function(*inputs[:index], value, *inputs[index + 1 :])
        return weighted_sum([results[i] for i in differentiable])

    measured = 0
    for index, gradient in enumerate(gradients(outputs, inputs, under=mode)):
        point = inputs[index].detach()
        if point.dtype != torch.float64:
            continue
        if _check_slope(f"the gradient of input {index}", partial(total, index), point, gradient):
            measured += 1
    return measured


def _check_slope(
    what: str, total: Callable[[Tensor], Tensor], point: Tensor, gradient: Tensor | None
) -> bool:
    """Compare a gradient with the slope of `total` along a random direction.

    Return False at a kink or a pole, where there is no slope to measure.
    """
    direction = torch.randn_like(point)
    before, at, after = (total(point + step * direction) for step in (-_STEP, 0, _STEP))
    left = (at - before) / _STEP
    right = (after - at) / _STEP
    if not point.numel() or not (left + right).isfinite() or error(left, right, 1.0) > _KINK:
        return False
    slope = torch.zeros_like(at) if gradient is None else (gradient * direction).sum()
    rounding = torch.finfo(at.dtype).eps * float(at.abs()) / _STEP
    require_close(what, slope, (left + right) / 2, _TOLERANCE + rounding, 1.0)
    return True


@cache
def _core_operators() -> frozenset[OpOverload[..., Any]]:
    return frozenset(op for op in core_aten_decompositions() if isinstance(op, OpOverload))


class _Decomposing(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Runs the core decompositions in place of their native kernels."""

    used = False

    def __torch_dispatch__(
        self, func: OpOverload[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            func in _core_operators()
            and decomposition_of(func)
            and is_comparable(func, args, kwargs)
        ):
            result = decomposition_of(func)(*args, **kwargs)
            if result is not NotImplemented:
                self.used = True
                return result
        return func(*args, **kwargs)
