"""Second derivatives under `vmap`, against a plain loop over the batch."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.func import jvp, vjp, vmap

from .compare import (
    NothingCompared,
    first_line,
    noting,
    paired_outputs,
    require_close,
    require_dtype,
)
from .derivatives import Tensors, as_function
from .families import CheckInputs, Family
from .opinfo import Operator
from .settings import KernelSuiteSettings

Function = Callable[..., Tensors]
SecondDerivative = Callable[[Function, Tensors, Tensors, Tensors], Tensors]

_TOLERANCE = 2e-4
"""Wider than for a decomposition, since rounding adds up over two passes of differentiation.
`compare.tolerance_for` says what a tolerance trades."""
_SCALE = 0.25
"""The `scale` for `require_close`: samples are of the order of 1."""
_BATCH_SIZE = 2
_IN_DIMS = ((0, 0, 0), (None, 0, 0), (0, None, None))
"""Whether inputs, cotangents and directions are batched. Batching rules treat each mix apart."""
_UNSUPPORTED = re.compile(
    r"not implemented|not yet implemented|does not support|not supported|do not support"
    r"|randomness|data-dependent|Cannot access data pointer|doesn't have storage"
    r"|will be updated in place|vmap: inplace arithmetic|NYI:|not yet support"
    r"|not yet have a batching rule|must override the setup_context",
    re.IGNORECASE,
)


def batching_class(settings: KernelSuiteSettings, name: str, second: SecondDerivative) -> type:
    family = Family("TestOperators", name, samples=12, seconds=0.08)
    check = partial(check_batching, second)
    return family.over_operators(settings, check, [torch.float32], Operator.is_differentiable)


def reverse_over_reverse(
    function: Function, primals: Tensors, cotangents: Tensors, directions: Tensors
) -> Tensors:
    gradient = partial(_gradient, function)
    pull_back = vjp(gradient, primals, cotangents)[1]
    by_primal, by_cotangent = pull_back(directions)
    return (*by_primal, *by_cotangent)


def forward_over_reverse(
    function: Function, primals: Tensors, cotangents: Tensors, directions: Tensors
) -> Tensors:
    tangents = (directions, tuple(cotangent.cos() for cotangent in cotangents))
    first, second = jvp(partial(_gradient, function), (primals, cotangents), tangents)[:2]
    return (*first, *second)


def _gradient(function: Function, primals: Tensors, cotangents: Tensors) -> Tensors:
    return tuple(vjp(function, *primals)[1](cotangents))


def check_batching(second: SecondDerivative, op: Operator, inputs: CheckInputs) -> int:
    """Compare the `second` derivative under `vmap` with a loop, and count the comparisons."""
    if second is forward_over_reverse:
        is_supported = op.has_forward_over_reverse
    else:
        is_supported = op.has_second_derivative
    if not is_supported:
        raise NothingCompared("torch does not have this second derivative of the operator")
    if op.name == "as_strided_partial_views":
        raise NothingCompared("its samples read memory outside their tensors, which no batch has")
    compared = 0
    reason = "no sample has a dense input and output to differentiate"
    for sample in op.samples(inputs.device, inputs.dtype, inputs.samples, grad=True):
        function, primals = as_function(op, sample)
        outputs = function(*primals)
        is_dense = all(tensor.layout == torch.strided for tensor in (*primals, *outputs))
        if not primals or not outputs or not is_dense:
            continue
        batches = _batches(primals, outputs)
        for in_dims in _IN_DIMS:
            try:
                with noting(f"in sample {sample.number} of {op.name}"):
                    compared += _compare(partial(second, function), batches, in_dims, inputs.slack)
            except RuntimeError as error:
                if not _is_unsupported(error):
                    raise
                reason = f"torch.func does not support it: {first_line(error)}"
    if not compared:
        raise NothingCompared(reason)
    return compared


def _is_unsupported(error: RuntimeError) -> bool:
    """Whether torch declines on purpose. A fault of the device never counts as that."""
    return not isinstance(error, torch.AcceleratorError) and bool(_UNSUPPORTED.search(str(error)))


def _batches(primals: Tensors, outputs: Tensors) -> list[Tensors]:
    """Batches of two for the inputs, the cotangents and the directions."""
    # Scaling keeps an input in its domain, and makes a mix-up of the two members show.
    inputs = tuple(torch.stack([primal.detach(), primal.detach() * 0.875]) for primal in primals)
    cotangents = tuple(map(_random_batch, outputs))
    directions = tuple(map(_random_batch, primals))
    return [inputs, cotangents, directions]


def _compare(
    derivative: Function, batches: list[Tensors], in_dims: tuple[int | None, ...], slack: float
) -> int:
    def arguments(members: int | slice) -> list[Tensors]:
        """Copies of these members of each batch. What is not batched is always the first."""
        copies = []
        for batch, dim in zip(batches, in_dims, strict=True):
            index = 0 if dim is None else members
            copies.append(tuple(tensor[index].clone() for tensor in batch))
        return copies

    by_member = [derivative(*arguments(member)) for member in range(_BATCH_SIZE)]
    looped = [torch.stack(parts) for parts in zip(*by_member, strict=True)]
    batched = vmap(derivative, in_dims)(*arguments(slice(None)))
    compared = 0
    for where, actual, expected in paired_outputs(f"vmap with in_dims {in_dims}", batched, looped):
        require_dtype(where, actual.dtype, expected.dtype)
        require_close(where, actual, expected, slack * _TOLERANCE, _SCALE)
        if expected.isfinite().any():
            compared += 1
    return compared


def _random_batch(like: Tensor) -> Tensor:
    return torch.randn(_BATCH_SIZE, *like.shape, dtype=like.dtype, device=like.device)
