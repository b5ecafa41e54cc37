"""`test_comprehensive` in uint8 and bool."""

import torch

from .decompositions import comprehensive_class
from .settings import KernelSuiteSettings


def make_class(settings: KernelSuiteSettings) -> type:
    return comprehensive_class(settings, torch.uint8, torch.bool)
