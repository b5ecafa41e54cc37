"""`test_vmapjvpvjp`: forward mode over reverse mode, batched."""

from .batching import batching_class, forward_over_reverse
from .settings import KernelSuiteSettings


def make_class(settings: KernelSuiteSettings) -> type:
    return batching_class(settings, "test_vmapjvpvjp", forward_over_reverse)
