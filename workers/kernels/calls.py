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

_SHORT_NAMES = {name: short for short, name in DTYPES.items()}


@dataclass(frozen=True)
class Symbol:
    """A constant of the torch module: a dtype, a layout or a memory format."""

    name: str

    def __repr__(self) -> str:
        return _SHORT_NAMES.get(self.name, f"torch.{self.name}")


@dataclass(frozen=True)
class DeviceArgument:
    """A device among the arguments. Whichever was recorded, the replay uses the worker's."""

    def __repr__(self) -> str:
        return "device()"


@dataclass(frozen=True)
class TensorSpec:
    """What a trace says of a tensor: everything but its values."""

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
        # This is the grammar of traces, and test ids hold a digest of it.
        fields = f"{list(self.shape)}, {Symbol(self.dtype)}"
        if self.sparse:
            return f"ST({fields})"
        if self.stride == dense_stride(self.shape):
            return f"T({fields})"
        return f"T({fields}, stride={self.stride})"


def dense_stride(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The stride of a contiguous tensor. As in torch, an empty dimension counts as 1."""
    sizes = [max(size, 1) for size in shape]
    return tuple(math.prod(sizes[dim + 1 :]) for dim in range(len(sizes)))


@dataclass(eq=False)
class Call:
    """One distinct call of an operator, with tensors as `TensorSpec`s."""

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
        """The dtype that names the test: the first among the arguments that is not a mask's."""
        names = [tensor.dtype for tensor in self.tensors]
        for leaf in self._leaves():
            if isinstance(leaf, Symbol) and leaf.name in _SHORT_NAMES:
                names.append(leaf.name)
        for name in names:
            if name != "bool":
                return name
        return "bool" if names else "float32"

    @property
    def label(self) -> str:
        """What tells the calls of one operator apart: overload, leading shapes and a digest."""
        parts = []
        overload = self.operator.split(".")[2]
        if overload != "default":
            parts.append(overload)
        for tensor in self.tensors[:3]:
            parts.append("x".join(map(str, tensor.shape[:6])) or "0d")
        digest = hashlib.sha256(f"{self.operator}{self.inputs}".encode()).hexdigest()
        parts.append(digest[:8])
        return "-".join(parts)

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
