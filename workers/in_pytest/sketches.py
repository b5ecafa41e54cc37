"""A short text for any value, which is the same in every process. No user's code is called."""

from __future__ import annotations

import dataclasses
import enum
import types
from typing import Any

from ..text import clean

PLAIN_TYPES = (str, bytes, int, float, bool, type(None))

# Parameters can be large, so only their start is looked at.
_DEPTH = 4

_MOST_PARTS = 8

_MOST_CHARACTERS = 100


def sketch(value: Any, root: str = "", depth: int = _DEPTH) -> str:
    """The start of a value, as far as it is plain data or has a name. Strings lose `root`."""
    kind = type(value)
    if kind is str:
        start = value[: len(root) + _MOST_CHARACTERS].replace(root, "")
        return ascii(start[:_MOST_CHARACTERS])
    if kind is bytes:
        return ascii(value[:_MOST_CHARACTERS])
    if kind is int:
        return hex(value)  # Python refuses to write a huge number in decimal.
    if kind in PLAIN_TYPES:
        return repr(value)
    if kind is types.FunctionType:
        # The line tells lambdas apart. A named function may get other code at its first call.
        line = value.__code__.co_firstlineno if "<" in value.__qualname__ else ""
        return clean(f"{value.__qualname__}:{line}")
    if kind is type:
        return clean(value.__qualname__)
    if issubclass(kind, enum.Enum):
        return clean(str(vars(value).get("_name_")))
    parts = _parts_of(value)[:_MOST_PARTS] if depth else []
    sketches = [sketch(part, root, depth - 1) for part in parts]
    return f"{kind.__name__}({','.join(sketches)})"


def _parts_of(value: Any) -> list[Any]:
    kind = type(value)
    if kind is dict:
        return list(value.values())
    if kind is list:
        return list(value[:_MOST_PARTS])
    if issubclass(kind, tuple):  # A named tuple too.
        return list(tuple.__getitem__(value, slice(_MOST_PARTS)))
    if dataclasses.is_dataclass(kind):
        stored = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
        return [stored.get(field.name) for field in dataclasses.fields(kind)]
    return []
