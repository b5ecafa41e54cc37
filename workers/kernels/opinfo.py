"""torch's own operator and module samples. The only use of `torch.testing._internal`.

That package changes between releases, so the rest of the suite sees only these few types.
"""

from __future__ import annotations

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
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    number: int
    """Its place among all samples of the operator, for messages."""
    differentiable_part: Callable[[Any], Any] = lambda output: output
    """Takes out what is arbitrary in an output, such as the signs of singular vectors."""


@dataclass(frozen=True)
class Operator:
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
        return {name for field in fields if (name := getattr(self._info, field, None))}

    @property
    def has_second_derivative(self) -> bool:
        return bool(self._info.supports_gradgrad)

    @property
    def has_forward_over_reverse(self) -> bool:
        return bool(self._info.supports_fwgrad_bwgrad)

    def is_listed(self, device: str, dtype: torch.dtype) -> bool:
        """Whether it gets a test. Support for 16 bits varies by GPU, and ids must not."""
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
        place = "cuda:0" if device == "cuda" else device
        # Not `sample_inputs`, which reseeds with a constant and walks the stack at every call.
        made = self._info.sample_inputs_func(self._info, place, dtype, grad)
        samples = [
            Sample((one.input, *one.args), one.kwargs, number, one.output_process_fn_grad)
            for number, one in enumerate(made)
        ]
        return spread(samples, limit)


@cache
def operators() -> list[Operator]:
    # Variants for optional kernel languages exist only where those are installed.
    by_language = getattr(_operators, "dsl_ops_by_dsl", {})
    optional = {id(info) for infos in by_language.values() for info in infos}
    listed = (info for info in _operators.op_db if id(info) not in optional)
    return [Operator(info.formatted_name, info) for info in listed]


def module_samples(
    name: str, device: str, dtype: torch.dtype, limit: float, *, training: bool
) -> Iterator[tuple[torch.nn.Module, Sample]]:
    """Instances of a module such as ``nn.LSTM``, each with the arguments of a call."""
    info: Any = next(info for info in _modules.module_db if info.name == name)
    made = info.module_inputs_func(
        info, device=device, dtype=dtype, requires_grad=True, training=training
    )
    for number, one in spread(list(enumerate(made)), limit):
        module = info.module_cls(*one.constructor_input.args, **one.constructor_input.kwargs)
        sample = Sample(one.forward_input.args, one.forward_input.kwargs, number)
        yield module.to(device, dtype).train(training), sample


def spread(items: Sequence[_T], limit: float) -> list[_T]:
    """One from each of `limit` equal stretches: neighbouring samples differ in little."""
    if len(items) <= limit:
        return list(items)
    edges = [len(items) * i // int(limit) for i in range(int(limit) + 1)]
    return [items[random.randrange(edges[i], edges[i + 1])] for i in range(int(limit))]
