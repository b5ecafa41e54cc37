"""The grammar of a recorded call. Text is parsed into plain data, and never evaluated."""

from __future__ import annotations

import ast
import math
import re
import warnings
from typing import Any

from ...durations.errors import quote
from .calls import DTYPES, Call, DeviceArgument, Symbol, TensorSpec, dense_stride

OPERATOR = re.compile(
    r"(?:torch\.ops\.)?([A-Za-z_]\w*)(?:\.|::)([A-Za-z_]\w*)(?:\.([A-Za-z_]\w*))?", re.ASCII
)

_RENAMED_OVERLOADS = {
    "aten.sum.SymInt": "aten.sum.dim_IntList",
    "aten.upsample_bilinear2d_backward.vec": "aten.upsample_bilinear2d_backward.default",
    "aten.upsample_nearest2d_backward.vec": "aten.upsample_nearest2d_backward.default",
}
_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "long": "int64"}
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan}
_CONSTRUCTORS = ("T", "ST", "device", "Size")
"""What a trace may call: a tensor, a sparse tensor, ``torch.device`` and ``torch.Size``."""
# Far beyond any real call. They bound the work that a damaged trace can cause.
_MAX_LENGTH = 1 << 20
_MAX_DIMENSIONS = 64


class Malformed(ValueError):
    """The text is outside the grammar. The reader adds the file and the line."""


def parse_call(operator: str, arguments: str) -> Call:
    """The call of, say, ``aten.relu.default`` with ``((T([2, 3], f16),), {})``."""
    recorded = parse_operator(operator)
    args, kwargs = _arguments(arguments.strip())
    if isinstance(kwargs.get("device"), str):
        kwargs["device"] = DeviceArgument()
    if recorded.endswith("_backward.vec") and recorded in _RENAMED_OVERLOADS:
        args = _without_scale_list(args)
    # The SymInt overloads were merged into the ones that they shadowed.
    current = _RENAMED_OVERLOADS.get(recorded) or re.sub(r"\.SymInt$", ".default", recorded)
    return Call(current, args, kwargs)


def parse_operator(text: str) -> str:
    """Spell an operator as ``namespace.name.overload``, however the text has it."""
    match = OPERATOR.fullmatch(text.strip())
    if not match:
        raise Malformed(f"{quote(text, 80)} is not an operator name such as aten.add.Tensor")
    return ".".join(match.groups("default"))


def _without_scale_list(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The retired upsampling gradients took a list of scales, and could omit the output size."""
    if len(args) < 4 or not isinstance(args[0], TensorSpec):
        return args
    gradient, _output_size, *others, scale_list = args
    scales = scale_list if isinstance(scale_list, list) else []
    return (gradient, list(gradient.shape[2:]), *others, *scales)


def _arguments(text: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if len(text) > _MAX_LENGTH:
        raise Malformed("the arguments are longer than a million characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Malformed(f"the arguments {quote(text, 80)} are cut off or misspelt") from error
    match tree:
        case ast.Tuple(elts=[ast.Tuple(elts=args) | ast.List(elts=args), ast.Dict() as kwargs]):
            positional = tuple(map(_value, args))
            named = zip(kwargs.keys, kwargs.values, strict=True)
            return positional, {_key(key): _value(node) for key, node in named}
    raise Malformed(f"the arguments {quote(text, 80)} are not a pair (args, kwargs)")


def _key(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    raise Malformed("the name of a keyword argument is not a string")


def _value(node: ast.expr) -> Any:
    """The plain data that a node stands for. Whatever is not listed here is refused."""
    match node:
        case ast.Constant(value=int() as number) if number.bit_length() > 64:
            raise Malformed("an integer does not fit in 64 bits")
        case ast.Constant(value=None | int() | float() | complex() | str() as constant):
            return constant
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() | ast.Name() as operand):
            return -_number(operand)
        case ast.BinOp(
            left=ast.Constant() | ast.UnaryOp() as real,
            op=ast.Add() | ast.Sub() as sign,
            right=ast.Constant(value=complex() as imaginary),
        ):
            return _number(real) + (imaginary if isinstance(sign, ast.Add) else -imaginary)
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            return [_value(part) for part in parts]
        case ast.Name(id=name) if name in _NAMED_NUMBERS:
            return _NAMED_NUMBERS[name]
        case ast.Name(id=name) if name in DTYPES:
            return Symbol(DTYPES[name])
        case ast.Attribute(value=ast.Name(id="torch"), attr=name) if name.isascii():
            return Symbol(_ALIASES.get(name, name))
        case ast.Call():
            return _constructed(node)
    raise _not_allowed(node)


def _number(node: ast.expr) -> complex:
    value = _value(node)
    if not isinstance(value, int | float | complex):
        raise _not_allowed(node)
    return value


def _constructed(node: ast.Call) -> Any:
    match node.func:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="torch"), attr=name) if (
            name in _CONSTRUCTORS
        ):
            args = [_value(arg) for arg in node.args]
            kwargs = {str(word.arg): _value(word.value) for word in node.keywords}
        case _:
            raise _not_allowed(node)
    if name == "device":
        return DeviceArgument()
    if name == "Size":
        return list(_sizes(args[0] if len(args) == 1 else None, "size"))
    return _tensor(args, kwargs, sparse=name == "ST")


def _tensor(args: list[Any], kwargs: dict[str, Any], *, sparse: bool) -> TensorSpec:
    if len(args) < 2 or not isinstance(args[1], Symbol):
        raise Malformed("a tensor needs a shape and a dtype, as in T([2, 3], f16)")
    shape = _sizes(args[0], "shape")
    if sparse:
        return TensorSpec(shape, args[1].name, dense_stride(shape), sparse=True)
    if len(args) > 3 or kwargs.keys() - {"stride"}:
        raise Malformed("a tensor takes a shape, a dtype and a stride, and nothing else")
    given = args[2] if len(args) == 3 else kwargs.get("stride")
    stride = dense_stride(shape) if given is None else _sizes(given, "stride")
    if len(stride) != len(shape):
        raise Malformed(f"the stride {list(stride)} does not fit the shape {list(shape)}")
    return TensorSpec(shape, args[1].name, stride)


def _sizes(value: Any, what: str) -> tuple[int, ...]:
    if not isinstance(value, list) or not all(type(n) is int and n >= 0 for n in value):
        raise Malformed(f"the {what} {quote(value, 80)} is not a list of whole numbers from 0")
    if len(value) > _MAX_DIMENSIONS:
        raise Malformed(f"the {what} has more than {_MAX_DIMENSIONS} dimensions")
    return tuple(value)


def _not_allowed(node: ast.expr) -> Malformed:
    try:
        text = quote(ast.unparse(node), 80)
    except (RecursionError, ValueError):
        text = "an expression"
    return Malformed(f"{text} is not a tensor, number, string, list or torch constant")
