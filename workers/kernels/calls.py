"""An operator call that was recorded from a model."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

DTYPES = {
    "b8": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "bf16": "bfloat16",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "c32": "complex32",
    "c64": "complex64",
    "c128": "complex128",
}
"""The short names that traces use, and torch's."""

_SHORT = {name: short for short, name in DTYPES.items()}


@dataclass(frozen=True)
class Symbol:
    """A constant of the torch module: a dtype, a layout or a memory format."""

    name: str

    def __repr__(self) -> str:
        return _SHORT.get(self.name, f"torch.{self.name}")


@dataclass(frozen=True)
class DeviceArgument:
    """Whichever device was recorded, it stands for the worker's."""

    def __repr__(self) -> str:
        return "device()"


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: str
    stride: tuple[int, ...]
    sparse: bool = False

    @property
    def span(self) -> int:
        """How many elements lie in memory from the first to the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.stride, strict=True))

    def __repr__(self) -> str:
        plain = self.sparse or self.stride == dense_stride(self.shape)
        stride = "" if plain else f", stride={self.stride}"
        return f"{'ST' if self.sparse else 'T'}({list(self.shape)}, {Symbol(self.dtype)}{stride})"


def dense_stride(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape)))


@dataclass(eq=False)
class Call:
    operator: str
    """Namespace, name and overload as torch spells them today: ``aten.add.Tensor``."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    counts: Counter[str] = field(default_factory=Counter)
    """How often each model makes this call."""

    @property
    def name(self) -> str:
        return self.operator.split(".")[1]

    @cached_property
    def inputs(self) -> str:
        """The arguments in one spelling, in the grammar of traces."""
        return repr((self.args, dict(sorted(self.kwargs.items()))))

    @property
    def tensors(self) -> list[TensorSpec]:
        return [leaf for leaf in self._leaves() if isinstance(leaf, TensorSpec)]

    @property
    def dtype(self) -> str:
        """The dtype that names the test: of the first tensor that is not a mask, if any."""
        names = [tensor.dtype for tensor in self.tensors]
        names += [x.name for x in self._leaves() if isinstance(x, Symbol) and x.name in _SHORT]
        return min(names, key=lambda name: name == "bool", default="float32")

    @property
    def label(self) -> str:
        """Tells the calls of one operator apart: overload, leading shapes and a digest."""
        overload = self.operator.split(".")[2]
        shapes = ["x".join(map(str, tensor.shape[:6])) or "0d" for tensor in self.tensors[:3]]
        digest = hashlib.sha256(f"{self.operator}{self.inputs}".encode()).hexdigest()[:8]
        return "-".join([*([] if overload == "default" else [overload]), *shapes, digest])

    def function_name(self, device: str) -> str:
        """The test of this call is this function, with `label` as its parameter."""
        return f"test_replay_{self.name}_{device}_{self.dtype}"

    def _leaves(self) -> Iterator[Any]:
        return leaves([self.args, [value for _, value in sorted(self.kwargs.items())]])


def leaves(value: Any) -> Iterator[Any]:
    """Everything inside nested lists, tuples and dictionaries."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for part in value:
            yield from leaves(part)
    else:
        yield value
