"""`test_comprehensive` in signed integers."""

import torch

from .decompositions import comprehensive_class
from .settings import KernelSuiteSettings


def make_class(settings: KernelSuiteSettings) -> type:
    return comprehensive_class(settings, torch.int8, torch.int16, torch.int32, torch.int64)
