"""`test_comprehensive` in complex dtypes."""

import torch

from .decompositions import comprehensive_class
from .settings import KernelSuiteSettings


def make_class(settings: KernelSuiteSettings) -> type:
    return comprehensive_class(settings, torch.complex64, torch.complex128)
