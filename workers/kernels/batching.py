"""Second derivatives under `vmap`, against a plain loop over the batch."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.func import jvp, vjp, vmap

from .compare import NothingCompared, gist, noting, pairs, require_close, require_dtype
from .derivatives import Tensors, as_function
from .families import CheckInputs, Family
from .opinfo import Operator
from .settings import KernelSuiteSettings

Function = Callable[..., Tensors]
Second = Callable[[Function, Tensors, Tensors, Tensors], Tensors]

_TOLERANCE = 2e-4
_SCALE = 0.25
_IN_DIMS = ((0, 0, 0), (None, 0, 0), (0, None, None))
"""Which of the inputs, cotangents and directions are batched: rules take a path for each mix."""
_UNSUPPORTED = re.compile(
    r"not implemented|not yet implemented|does not support|not supported|do not support"
    r"|randomness|data-dependent|Cannot access data pointer|doesn't have storage"
    r"|will be updated in place|vmap: inplace arithmetic|NYI:|not yet support"
    r"|not yet have a batching rule|must override the setup_context",
    re.IGNORECASE,
)


def batching_class(settings: KernelSuiteSettings, name: str, second: Second) -> type:
    family = Family("TestOperators", name, samples=12, seconds=0.08)
    check = partial(check_batching, second)
    return family.over_operators(settings, check, [torch.float32], Operator.is_differentiable)


def reverse_over_reverse(
    f: Function, primals: Tensors, cotangents: Tensors, along: Tensors
) -> Tensors:
    pull_back = vjp(partial(_gradient, f), primals, cotangents)[1]
    by_primal, by_cotangent = pull_back(along)
    return (*by_primal, *by_cotangent)


def forward_over_reverse(
    f: Function, primals: Tensors, cotangents: Tensors, along: Tensors
) -> Tensors:
    tangents = (along, tuple(cotangent.cos() for cotangent in cotangents))
    first, second = jvp(partial(_gradient, f), (primals, cotangents), tangents)[:2]
    return (*first, *second)


def _gradient(f: Function, primals: Tensors, cotangents: Tensors) -> Tensors:
    return tuple(vjp(f, *primals)[1](cotangents))


def check_batching(second: Second, op: Operator, conditions: CheckInputs) -> int:
    forward = second is forward_over_reverse
    if not (op.has_forward_over_reverse if forward else op.has_second_derivative):
        raise NothingCompared("torch does not have this second derivative of the operator")
    if op.name == "as_strided_partial_views":
        raise NothingCompared("its samples read memory outside their tensors, which no batch has")
    compared, reason = 0, "no sample has a dense input and output to differentiate"
    for sample in op.samples(conditions.device, conditions.dtype, conditions.samples, grad=True):
        f, primals = as_function(op, sample)
        outputs = f(*primals)
        dense = all(x.layout == torch.strided for x in (*primals, *outputs))
        if not primals or not outputs or not dense:
            continue
        batches = _batches(primals, outputs)
        for in_dims in _IN_DIMS:
            try:
                with noting(f"in sample {sample.number} of {op.name}"):
                    compared += _compare(partial(second, f), batches, in_dims, conditions.slack)
            except RuntimeError as error:
                if not _is_unsupported(error):
                    raise
                reason = f"torch.func does not support it: {gist(error)}"
    if not compared:
        raise NothingCompared(reason)
    return compared


def _is_unsupported(error: RuntimeError) -> bool:
    """Whether torch declines on purpose. A fault of the device never counts as that."""
    return not isinstance(error, torch.AcceleratorError) and bool(_UNSUPPORTED.search(str(error)))


def _batches(primals: Tensors, outputs: Tensors) -> list[Tensors]:
    # Scaling keeps an input in its domain, and makes a mix-up of the two members show.
    scaled = tuple(torch.stack([x.detach(), x.detach() * 0.875]) for x in primals)
    return [scaled, tuple(map(_random_batch, outputs)), tuple(map(_random_batch, primals))]


def _compare(
    derivative: Function, batches: list[Tensors], in_dims: tuple[int | None, ...], slack: float
) -> int:
    def arguments(index: int | slice) -> list[Tensors]:
        return [
            tuple(tensor[0 if dim is None else index].clone() for tensor in batch)
            for batch, dim in zip(batches, in_dims, strict=True)
        ]

    members = [derivative(*arguments(index)) for index in range(2)]
    looped = [torch.stack(parts) for parts in zip(*members, strict=True)]
    batched = vmap(derivative, in_dims)(*arguments(slice(None)))
    compared = 0
    for where, ours, theirs in pairs(f"vmap with in_dims {in_dims}", batched, looped):
        require_dtype(where, ours.dtype, theirs.dtype)
        require_close(where, ours, theirs, slack * _TOLERANCE, _SCALE)
        compared += bool(theirs.isfinite().any())
    return compared


def _random_batch(like: Tensor) -> Tensor:
    return torch.randn(2, *like.shape, dtype=like.dtype, device=like.device)
