"""What every test does around its check: seed, choose the device, and refuse an empty pass."""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable

import numpy
import pytest
import torch

from .compare import NothingCompared
from .device import running_on
from .expected import expected_failure


def run_check(item: pytest.Item, device: str, check: Callable[[], int]) -> None:
    """Run a check, which returns how many comparisons it made."""
    seed(item.name, device)
    try:
        with running_on(device):
            compared = check()
    except NothingCompared as reason:
        pytest.skip(str(reason))
    if not compared:
        pytest.skip("nothing was compared")
    item.user_properties.append(("compared", compared))


def seed(test: str, device: str) -> None:
    """Seed from the test's name alone, so that a failure repeats by itself on any worker."""
    number = zlib.crc32(test.encode())
    random.seed(number)
    numpy.random.seed(number)
    torch.default_generator.manual_seed(number)
    if device == "cuda":
        torch.cuda.manual_seed(number)


def common_marks(test: str, *, quick: bool) -> list[pytest.MarkDecorator]:
    marks = [pytest.mark.quick] if quick else []
    if reason := expected_failure(test):
        # Not strict: rounding differs between CPUs, and torch mends these over time.
        marks.append(pytest.mark.xfail(reason=reason, strict=False))
    return marks
