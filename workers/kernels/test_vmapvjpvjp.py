"""`test_vmapvjpvjp`: reverse mode over reverse mode, batched."""

from .batching import batching_class, reverse_over_reverse
from .settings import KernelSuiteSettings


def make_class(settings: KernelSuiteSettings) -> type:
    return batching_class(settings, "test_vmapvjpvjp", reverse_over_reverse)
