"""An operator's sample as a function from tensors to tensors, ready to be differentiated."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from .calls import leaves
from .opinfo import Sample

Tensors = tuple[Tensor, ...]


def as_function(operator: Any, sample: Sample) -> tuple[Callable[..., Tensors], Tensors]:
    """A function of the sample's tensors that require gradients, and those tensors."""
    flat, structure = tree_flatten((sample.args, sample.kwargs))
    positions = [position for position, leaf in enumerate(flat) if _needs_gradient(leaf)]

    def function(*tensors: Tensor) -> Tensors:
        values = list(flat)
        for position, tensor in zip(positions, tensors, strict=True):
            values[position] = tensor
        args, kwargs = tree_unflatten(values, structure)
        output = sample.differentiable_part(operator(*args, **kwargs))
        return tuple(leaf for leaf in leaves(output) if _is_continuous(leaf))

    return function, tuple(flat[position] for position in positions)


def _is_continuous(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def gradients(
    outputs: Any, inputs: Any, *, under: AbstractContextManager[Any] | None = None
) -> tuple[Tensor | None, ...]:
    """The gradients of the outputs' `weighted_sum`. Only their backward pass runs in `under`."""
    ends = [x for x in leaves(outputs) if _needs_gradient(x) and x.layout == torch.strided]
    starts = [x for x in leaves(inputs) if _needs_gradient(x)]
    if not ends or not starts:
        return ()
    weights = [_weights(end) for end in ends]
    with under or nullcontext():
        return torch.autograd.grad(ends, starts, weights, allow_unused=True)


def weighted_sum(outputs: list[Tensor]) -> Tensor:
    return torch.stack([(x * _weights(x)).real.sum().double() for x in outputs]).sum()


def _weights(output: Tensor) -> Tensor:
    """Uneven weights, since the plain sum of a softmax or a norm has no gradient to get wrong."""
    return torch.arange(1, output.numel() + 1).cos().view(output.shape).to(output)


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
