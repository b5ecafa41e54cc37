"""torch's own operator and module samples. The only use of `torch.testing._internal`.

That package changes between releases, so the rest of the suite sees only these few types.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch.testing._internal import common_device_type as _devices
from torch.testing._internal import common_methods_invocations as _operators
from torch.testing._internal import common_modules as _modules

from .compare import NothingCompared

_T = TypeVar("_T")


@dataclass(frozen=True)
class Sample:
    """The arguments of one call, from torch's own samples."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    number: int
    """Its place among all samples of the operator, for messages."""
    differentiable_part: Callable[[Any], Any] = lambda output: output
    """Takes out what is arbitrary in an output, such as the signs of singular vectors."""


@dataclass(frozen=True)
class Operator:
    """An entry of torch's operator database, which it calls an OpInfo."""

    name: str
    """As in PyTorch's test names: ``nn_functional_conv2d``."""
    _info: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._info.op(*args, **kwargs)

    def for_finite_differences(self, *args: Any, **kwargs: Any) -> Any:
        """The operator, made to keep a constraint such as symmetry when its input is nudged."""
        return self._info.gradcheck_wrapper(self._info.op, *args, **kwargs)

    @property
    def aten_names(self) -> set[str]:
        fields = ("name", "aten_name", "decomp_aten_name", "aten_backward_name")
        names = [getattr(self._info, field, None) for field in fields]
        return {name for name in names if name}

    @property
    def has_second_derivative(self) -> bool:
        return bool(self._info.supports_gradgrad)

    @property
    def has_forward_over_reverse(self) -> bool:
        return bool(self._info.supports_fwgrad_bwgrad)

    def is_listed(self, device: str, dtype: torch.dtype) -> bool:
        """Whether the operator gets a test. 16 bits always do on CUDA, so ids suit any GPU."""
        # An operator that one device lacks may list dtypes for it all the same.
        only_elsewhere = _devices.onlyCUDA if device == "cpu" else _devices.onlyCPU
        if only_elsewhere in self._info.decorators:
            return False
        varies = device == "cuda" and dtype in (torch.float16, torch.bfloat16)
        return varies or dtype in self._info.supported_dtypes(device)

    def is_differentiable(self, device: str, dtype: torch.dtype) -> bool:
        return dtype in self._info.supported_backward_dtypes(device)

    def samples(self, device: str, dtype: torch.dtype, limit: float, *, grad: bool) -> list[Sample]:
        if dtype not in self._info.supported_dtypes(device):
            raise NothingCompared(f"the operator does not support {dtype} on this device")
        # torch's own tests name the GPU by its index. Samples that are made only for a bare
        # "cuda" have never run there, and some are invalid.
        indexed_device = "cuda:0" if device == "cuda" else device
        # Not `sample_inputs`, which reseeds with a constant and walks the stack at every call.
        sample_inputs = self._info.sample_inputs_func(self._info, indexed_device, dtype, grad)
        samples = []
        for number, sample in enumerate(sample_inputs):
            args = (sample.input, *sample.args)
            samples.append(Sample(args, sample.kwargs, number, sample.output_process_fn_grad))
        return spread_choice(samples, limit)


@cache
def operators() -> list[Operator]:
    # Variants for optional kernel languages exist only where those are installed.
    by_language = getattr(_operators, "dsl_ops_by_dsl", {})
    optional: set[int] = set()
    for infos in by_language.values():
        optional.update(map(id, infos))
    listed = (info for info in _operators.op_db if id(info) not in optional)
    return [Operator(info.formatted_name, info) for info in listed]


def module_samples(
    name: str, device: str, dtype: torch.dtype, limit: float, *, training: bool
) -> Iterator[tuple[torch.nn.Module, Sample]]:
    """Instances of a module such as ``nn.LSTM``, each with the arguments of a call."""
    info: Any = next(info for info in _modules.module_db if info.name == name)
    sample_inputs = info.module_inputs_func(
        info, device=device, dtype=dtype, requires_grad=True, training=training
    )
    for number, sample_input in spread_choice(list(enumerate(sample_inputs)), limit):
        constructor = sample_input.constructor_input
        module = info.module_cls(*constructor.args, **constructor.kwargs)
        sample = Sample(sample_input.forward_input.args, sample_input.forward_input.kwargs, number)
        yield module.to(device, dtype).train(training), sample


def spread_choice(items: Sequence[_T], limit: float) -> list[_T]:
    """Draw one item from each of `limit` equal stretches, since neighbours differ in little."""
    if len(items) <= limit:
        return list(items)
    count = int(limit)
    edges = [len(items) * number // count for number in range(count + 1)]
    return [items[random.randrange(start, end)] for start, end in itertools.pairwise(edges)]
