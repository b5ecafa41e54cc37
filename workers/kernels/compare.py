"""Judging a result against its reference."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .calls import leaves

HALF_DTYPES = (torch.float16, torch.bfloat16, torch.complex32)

_CHUNK_ELEMENTS = 1 << 20
"""Tensors are compared in parts of this size, so that the temporary copies stay small."""


class Disagreement(AssertionError):
    """A result differs from its reference."""


class NothingCompared(Exception):
    """The test is skipped; the message says why."""


@contextmanager
def noting(where: str) -> Iterator[None]:
    """Add a note to any exception of the block, which says where it arose."""
    try:
        yield
    except Exception as failure:
        failure.add_note(where)
        raise


def first_line(failure: Exception) -> str:
    return str(failure).partition("\n")[0][:200]


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def tolerance_for(dtype: torch.dtype, *, single: float, double: float) -> float:
    """The relative error that a result in this dtype may have.

    The caller chooses it for `single` and `double` precision. Narrower floats get a few steps of
    their precision, and integers must be equal.

    The suite's tolerances are set by judgement. A wider one misses smaller faults, and a narrower
    one fails sound kernels that only round in another order. An operator that needs more gets an
    entry in `expected.WIDER_TOLERANCES`, so that the check stays strict for all others.
    """
    if not is_inexact(dtype):
        return 0.0
    bits = 8 * dtype.itemsize
    if dtype.is_complex:
        bits //= 2
    if bits == 64:
        return double
    if bits == 32:
        return single
    if bits == 16:
        return 3e-2 if dtype == torch.bfloat16 else 4e-3
    return 0.25


def paired_outputs(what: str, actual: Any, expected: Any) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Yield each output's description, value and expected value, as dense tensors of one shape."""
    outputs = list(leaves(actual))
    references = list(leaves(expected))
    if len(outputs) != len(references):
        raise Disagreement(
            f"{what}: {len(outputs)} outputs, but {len(references)} in the reference"
        )
    for index, (output, reference) in enumerate(zip(outputs, references, strict=True)):
        # A gradient that was not asked for may be left out by either side.
        if output is None or reference is None:
            continue
        where = f"{what}, output {index}"
        output = _dense(output)
        reference = _dense(reference)
        if output.shape != reference.shape:
            raise Disagreement(f"{where}: shape {list(output.shape)}, not {list(reference.shape)}")
        yield where, output, reference


def require_dtype(where: str, actual: torch.dtype, expected: torch.dtype) -> None:
    if actual != expected:
        raise Disagreement(f"{where}: dtype {actual}, not {expected}")


def require_close(
    where: str, actual: Tensor, expected: Tensor, tolerance: float, scale: float = 0.0
) -> None:
    found = error(actual, expected, scale)
    if found > tolerance:
        raise Disagreement(f"{where}: error {found:.3g}, above the tolerance of {tolerance:.3g}")


def error(actual: Tensor, expected: Tensor, scale: float = 0.0) -> float:
    """The largest difference, relative to the expected element plus the mean magnitude and `scale`.

    The mean stands in for the size of the terms in a sum that cancels. An element that equals the
    rounded reference has no error. Any other infinity or NaN, or a wrong integer, has an infinite
    error.
    """
    if expected.dtype == torch.complex32:  # It has few kernels of its own.
        expected = expected.to(torch.complex64)
    chunks = list(_chunks(actual, expected))
    if all(torch.equal(output.to(reference), reference) for output, reference in chunks):
        return 0.0
    if not is_inexact(actual.dtype):
        return math.inf
    is_wide_float = is_inexact(expected.dtype) and expected.itemsize >= 4
    dtype = expected.dtype if is_wide_float else torch.float32
    total = sum(_sum_of_magnitudes(reference.to(dtype)) for _, reference in chunks)
    mean_magnitude = total / max(expected.numel(), 1)
    # Below the smallest normal number, precision is absolute.
    floor = mean_magnitude + scale + torch.finfo(actual.dtype).tiny
    errors = [
        _largest_relative_error(output, reference.to(dtype), floor) for output, reference in chunks
    ]
    return max(errors, default=0.0)


def _sum_of_magnitudes(values: Tensor) -> float:
    return float(values.abs().nan_to_num(0, 0, 0).sum(dtype=torch.float64))


def _largest_relative_error(actual: Tensor, expected: Tensor, floor: float) -> float:
    rounded = expected.to(actual.dtype).to(expected.dtype)
    actual = actual.to(expected)
    same = (actual == rounded) | (actual.isnan() & expected.isnan())
    relative = (actual - expected).abs() / (expected.abs() + floor)
    return float(relative.nan_to_num(math.inf, math.inf).masked_fill(same, 0).max())


def _chunks(one: Tensor, other: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Matching views, small enough that temporaries cost no memory to speak of."""
    if one.numel() > _CHUNK_ELEMENTS:
        dim = next(i for i, size in enumerate(one.shape) if size > 1)
        step = max(1, _CHUNK_ELEMENTS * one.shape[dim] // one.numel())
        for parts in zip(torch.split(one, step, dim), torch.split(other, step, dim), strict=True):
            yield from _chunks(*parts)
    elif one.numel():
        yield one, other


def _dense(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    dense = value.detach() if value.layout == torch.strided else value.detach().to_dense()
    return dense.resolve_conj().resolve_neg()
