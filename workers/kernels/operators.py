"""From a recorded name to a torch operator that is safe to call, and its arguments by name."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from .calls import Call
from .compare import NothingCompared

REJECTIONS = (RuntimeError, TypeError, ValueError, IndexError, AssertionError, OverflowError)
"""What torch raises at arguments that it does not take."""

_NAMESPACES = ("aten", "prims")
_SIDE_EFFECTS = ("from_file", "_print", "_cufft_", "_assert", "_functional_assert", "record_stream")
_UNINITIALISED = ("empty", "new_empty", "_empty", "resize", "_resize", "set_")


def resolve(name: str) -> OpOverload[..., Any]:
    """The operator, if it is one of torch's tensor kernels, which touch no file or process."""
    namespace, operator, overload = name.split(".")
    if namespace not in _NAMESPACES:
        raise NothingCompared(f"{name} is refused: only aten and prims operators are replayed")
    if operator.startswith(_SIDE_EFFECTS):
        raise NothingCompared(f"{name} is refused: it touches a file or the process")
    qualified = f"{namespace}::{operator}"
    if overload != "default":
        qualified += f".{overload}"
    # TorchScript's built-ins, such as aten.save, are not in the dispatcher.
    if overload.startswith("__") or not torch._C._dispatch_has_kernel(qualified):
        raise NothingCompared(f"{name} is not a tensor operator of torch {torch.__version__}")
    op: OpOverload[..., Any] = attrgetter(name)(torch.ops)
    return op


def bind(op: OpOverload[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The given arguments by their names in the operator's schema."""
    names = [argument.name for argument in op._schema.arguments]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def invoke(function: Any, call: Call, arguments: dict[str, Any]) -> Any:
    """Pass each argument by position or by name, as it was recorded.

    Passing all by name would fail, since decompositions name their parameters differently.
    """
    items = list(arguments.items())
    positional = [value for _, value in items[: len(call.args)]]
    named = dict(items[len(call.args) :])
    return function(*positional, **named)


def decomposition_of(op: OpOverload[..., Any]) -> Any:
    return decomposition_table.get(op)


def why_undetermined(op: OpOverload[..., Any], arguments: dict[str, Any]) -> str | None:
    """Why the arguments do not determine the result, if they do not."""
    if op._opname.startswith(_UNINITIALISED):
        return "returns uninitialised memory"
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return None
    # Attention and dropout are tagged as random even when they drop nothing.
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    given = {**defaults, **arguments}
    if given.get("dropout_p") == 0 or False in (given.get("train"), given.get("training")):
        return None
    return "draws random numbers"
