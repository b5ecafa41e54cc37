"""`test_comprehensive` in float32."""

import torch

from .decompositions import comprehensive_class
from .settings import KernelSuiteSettings


def make_class(settings: KernelSuiteSettings) -> type:
    return comprehensive_class(settings, torch.float32)
