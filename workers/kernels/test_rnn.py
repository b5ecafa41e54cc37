"""`test_rnn_decomp_module`: recurrent modules, decomposed, against their fused kernels."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .compare import NothingCompared, noting, paired_outputs, require_close, require_dtype
from .derivatives import gradients
from .families import CheckInputs, Family
from .operators import decomposition_of
from .opinfo import Sample, module_samples
from .settings import KernelSuiteSettings

_FAMILY = Family("TestDecomp", "test_rnn_decomp_module", samples=math.inf, seconds=0.1)
_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}
"""Far above each dtype's precision, since rounding adds up over the time steps and the layers.
`compare.tolerance_for` says what a tolerance trades."""
_MODULES = ("RNN", "GRU", "LSTM")
_FUSED = ("rnn_tanh", "rnn_relu", "gru", "lstm")


def make_class(settings: KernelSuiteSettings) -> type:
    tests = {}
    for module, mode, dtype in itertools.product(_MODULES, ("train", "eval"), _TOLERANCE):
        check = partial(check_module, f"nn.{module}", training=mode == "train")
        subject = f"nn_{module}_{mode}_mode"
        name, test = _FAMILY.make_test(settings, subject, dtype, check, quick=True)
        tests[name] = test
    return _FAMILY.make_class(settings, tests)


def check_module(name: str, inputs: CheckInputs, *, training: bool) -> int:
    tolerance = inputs.slack * _TOLERANCE[inputs.dtype]
    compared = 0
    cases = module_samples(name, inputs.device, inputs.dtype, inputs.samples, training=training)
    for module, sample in cases:
        with noting(f"in sample {sample.number} of {name}"):
            compared += _check_sample(module, sample, tolerance)
    if not compared:
        raise NothingCompared("the module reaches no decomposition")
    return compared


def _check_sample(module: torch.nn.Module, sample: Sample, tolerance: float) -> int:
    native = [module(*sample.args, **sample.kwargs)]
    with _Unfused() as mode:
        decomposed = [module(*sample.args, **sample.kwargs)]
    # cuDNN has no backward pass in evaluation mode.
    if module.training:
        for results in (native, decomposed):
            results.append(gradients(results[0], [sample.args, *module.parameters()]))
    outputs = list(paired_outputs(f"the decomposition of {module}", decomposed, native))
    for where, actual, expected in outputs:
        require_dtype(where, actual.dtype, expected.dtype)
        require_close(where, actual, expected, tolerance, scale=0.01)
    return len(outputs) if mode.used else 0


class _Unfused(TorchFunctionMode):
    """Replaces fused RNN kernels above autograd, so that gradients are decomposed too."""

    used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _FUSED:
            overloads = getattr(torch.ops.aten, func.__name__)
            # A packed sequence passes its batch sizes where a plain one passes the hidden state.
            packed = isinstance(args[1], Tensor) and not args[1].is_floating_point()
            if decomposed := decomposition_of(overloads.data if packed else overloads.input):
                self.used = True
                func = decomposed
        return func(*args, **(kwargs or {}))
