"""What a rule or the ``shardctl`` marker can declare about a test, and how each value is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..durations.units import DURATION_HINT, SIZE_HINT, parse_bytes, parse_seconds

NEED_ENGINE = ("retries", "isolate", "ranks", "env")
"""These keys work only where the engine decides which process runs a test."""
NEED_SUPERVISOR = (*NEED_ENGINE, "timeout")
"""These keys work only where another process watches the one that runs the tests."""

_MOST_RANKS = 256
"""Each rank is a process on this machine, so a mistyped number must not start thousands."""


def _count(least: int, most: int) -> Callable[[object], int | None]:
    """A reader of whole numbers in a range."""

    def read(value: object) -> int | None:
        # `isinstance` would let True and False through.
        if type(value) is int and least <= value <= most:
            return value
        return None

    return read


def _name(value: object) -> str:
    """Any value as text that UTF-8, and so a log, can hold."""
    return str(value).encode(errors="backslashreplace").decode()


def _switch(value: object) -> bool | None:
    return value if isinstance(value, bool) else None


def _names(value: object) -> tuple[str, ...] | None:
    names = value if isinstance(value, list | tuple) else [value]
    is_valid = all(isinstance(name, str) and name for name in names)
    return tuple(map(_name, names)) if is_valid else None


def _isolation(value: object) -> str | None:
    if isinstance(value, bool):
        return "test" if value else "none"
    return value if isinstance(value, str) and value in ("file", "test") else None


KEYS: dict[str, tuple[Callable[[object], Any], str]] = {
    "group": (_name, "give a name"),
    "gpus": (_count(0, 9_999), "give a whole number"),
    "gpu_memory": (parse_bytes, SIZE_HINT),
    "memory": (parse_bytes, SIZE_HINT),
    "exclusive": (_switch, "give true or false"),
    "seconds": (parse_seconds, DURATION_HINT),
    "timeout": (parse_seconds, DURATION_HINT),
    "retries": (_count(0, 1_000), "give a whole number"),
    "lock": (_names, "give a name, or a list of names"),
    "isolate": (_isolation, 'give "test", "file" or false'),
    "ranks": (_count(0, _MOST_RANKS), f"give a whole number up to {_MOST_RANKS}"),
}
"""For each field of `Needs`: its reader, which gives None for a bad value, and a hint."""


def convert(key: str, value: object) -> Any:
    """The value as `Needs` holds it. For a bad key or value, raises ValueError with a hint."""
    if key not in KEYS:
        raise ValueError(f"it takes {', '.join(KEYS)}")
    read, hint = KEYS[key]
    converted = read(value)
    if converted is None:
        raise ValueError(hint)
    return converted
