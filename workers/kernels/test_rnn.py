"""`test_rnn_decomp_module`: recurrent modules, decomposed, against their fused kernels."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .compare import NothingCompared, noting, pairs, require_close, require_dtype
from .derivatives import gradients
from .families import CheckInputs, Family
from .operators import decomposition
from .opinfo import Sample, module_samples
from .settings import KernelSuiteSettings

_FAMILY = Family("TestDecomp", "test_rnn_decomp_module", samples=math.inf, seconds=0.1)
_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}
_FUSED = ("rnn_tanh", "rnn_relu", "gru", "lstm")


def make_class(settings: KernelSuiteSettings) -> type:
    tests = dict(
        _FAMILY.make_test(
            settings,
            f"nn_{module}_{mode}_mode",
            dtype,
            partial(check_module, f"nn.{module}", training=mode == "train"),
            quick=True,
        )
        for module in ("RNN", "GRU", "LSTM")
        for mode in ("train", "eval")
        for dtype in _TOLERANCE
    )
    return _FAMILY.make_class(settings, tests)


def check_module(name: str, conditions: CheckInputs, *, training: bool) -> int:
    compared = 0
    cases = module_samples(
        name, conditions.device, conditions.dtype, conditions.samples, training=training
    )
    for module, sample in cases:
        with noting(f"in sample {sample.number} of {name}"):
            compared += _check_sample(
                module, sample, conditions.slack * _TOLERANCE[conditions.dtype]
            )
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
    outputs = list(pairs(f"the decomposition of {module}", decomposed, native))
    for where, ours, theirs in outputs:
        require_dtype(where, ours.dtype, theirs.dtype)
        require_close(where, ours, theirs, tolerance, 0.01)
    return len(outputs) if mode.used else 0


class _Unfused(TorchFunctionMode):
    """Works above autograd, so that gradients too go through the decomposition."""

    used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _FUSED:
            overloads = getattr(torch.ops.aten, func.__name__)
            # A packed sequence passes its batch sizes where a plain one passes the hidden state.
            packed = isinstance(args[1], Tensor) and not args[1].is_floating_point()
            if decomposed := decomposition(overloads.data if packed else overloads.input):
                self.used = True
                func = decomposed
        return func(*args, **(kwargs or {}))
