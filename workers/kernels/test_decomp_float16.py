"""`test_comprehensive` in float16 and bfloat16."""

import torch

from .decompositions import comprehensive_class
from .settings import KernelSuiteSettings


def make_class(settings: KernelSuiteSettings) -> type:
    return comprehensive_class(settings, torch.float16, torch.bfloat16)
