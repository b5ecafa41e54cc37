"""Turning a check into one test for each operator and dtype, named as PyTorch names them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import pytest
import torch

from .compare import is_inexact
from .device import chosen_device
from .expected import slack
from .opinfo import Operator, operators
from .running import common_marks, run_check
from .settings import KernelSuiteSettings

# What models lean on, and a few of each other kind: views, reductions, indexing, linalg, FFT.
_QUICK_OPERATORS = """
    add mul div_no_rounding_mode pow exp log rsqrt tanh sigmoid erf clamp where lerp addcmul
    addmm baddbmm matmul einsum sum mean var amax cumsum logsumexp softmax log_softmax topk
    cat stack split roll tril permute unfold gather index_add index_select masked_fill
    native_layer_norm native_batch_norm nn_functional_group_norm nn_functional_conv2d
    nn_functional_gelu nn_functional_silu nn_functional_relu nn_functional_embedding
    nn_functional_cross_entropy nn_functional_mse_loss nn_functional_interpolate_bilinear
    nn_functional_pad_reflect linalg_cross linalg_vector_norm svd fft_rfft
    nn_functional_max_pool2d nn_functional_unfold nn_functional_conv_transpose3d native_group_norm
    nn_functional_scaled_dot_product_attention nn_functional_poisson_nll_loss masked_std diff dist
    cov ormqr linalg_solve_triangular
"""
_QUICK = frozenset(_QUICK_OPERATORS.split())
_INTEGER_SECONDS = 0.005


@dataclass(frozen=True)
class CheckInputs:
    """What one test gives its check, beside the operator."""

    device: str
    dtype: torch.dtype
    samples: float
    """The most samples to take. It may be infinite."""
    slack: float = 1.0
    """The factor by which the check's tolerance is widened."""


@dataclass(frozen=True)
class Family:
    """A set of tests that apply one check, such as ``test_comprehensive``, to many subjects."""

    class_name: str
    name: str
    samples: float
    """How many samples a test takes, unless the command line says otherwise."""
    seconds: float
    """A typical test's time, for plans without history."""

    def make_class(
        self, settings: KernelSuiteSettings, tests: dict[str, Callable[..., None]]
    ) -> type:
        return type(self.class_name + chosen_device(settings).upper(), (), tests)

    def make_test(
        self,
        settings: KernelSuiteSettings,
        subject: str,
        dtype: torch.dtype,
        check: Callable[[CheckInputs], int],
        *,
        quick: bool,
    ) -> tuple[str, Callable[..., None]]:
        """Return the name and the method of the test that runs `check` on one subject."""
        device = chosen_device(settings)
        name = f"{self.name}_{subject}_{device}_{str(dtype).removeprefix('torch.')}"
        samples = settings.samples or self.samples

        def test(self: object, request: pytest.FixtureRequest) -> None:
            inputs = CheckInputs(device, dtype, samples, slack(name))
            run_check(request.node, device, lambda: check(inputs))

        test.__name__ = name
        # Integers have no backward pass, and few of the costly operators.
        seconds = self.seconds if is_inexact(dtype) else _INTEGER_SECONDS
        estimate = pytest.mark.shardctl(seconds=seconds)
        for mark in (estimate, *common_marks(name, quick=quick)):
            mark(test)
        return name, test

    def over_operators(
        self,
        settings: KernelSuiteSettings,
        check: Callable[[Operator, CheckInputs], int],
        dtypes: Iterable[torch.dtype],
        applies: Callable[[Operator, str, torch.dtype], bool],
    ) -> type:
        """Make a class with a test for each operator and dtype to which the check `applies`."""
        device = chosen_device(settings)
        tests = {}
        for op in operators():
            for dtype in dtypes:
                if applies(op, device, dtype):
                    name, test = self.make_test(
                        settings, op.name, dtype, partial(check, op), quick=op.name in _QUICK
                    )
                    tests[name] = test
        return self.make_class(settings, tests)
