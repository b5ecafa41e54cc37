"""The device that the suite runs on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from ..memory import usable_memory
from .settings import KernelSuiteSettings


def chosen_device(settings: KernelSuiteSettings) -> str:
    if settings.requested_device != "auto":
        return settings.requested_device
    return "cuda" if torch.cuda.is_available() else "cpu"


@cache
def total_memory(device: str) -> int | None:
    """The device's memory in bytes, or None for a GPU that is not there."""
    if device != "cuda":
        return usable_memory()
    if not torch.cuda.is_available():
        return None
    return int(torch.cuda.get_device_properties(0).total_memory)


@contextmanager
def running_on(device: str) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    if not torch.cuda.is_available():
        raise RuntimeError("this test needs CUDA, and torch sees no GPU")
    with full_precision():
        yield
    # Kernels run asynchronously: without this, a fault would be charged to the next test.
    torch.cuda.synchronize()


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32 and 16-bit accumulation, whose rounding is far above the tolerances."""
    matmul = torch.backends.cuda.matmul
    names = (
        "allow_tf32",
        "allow_fp16_reduced_precision_reduction",
        "allow_bf16_reduced_precision_reduction",
    )
    before = {name: getattr(matmul, name) for name in names}
    try:
        for name in names:
            setattr(matmul, name, False)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    finally:
        for name, value in before.items():
            setattr(matmul, name, value)
