"""Plain ``{"test name": seconds}`` JSON."""

from __future__ import annotations

from pathlib import Path

import msgspec

from .. import jsonio
from ..errors import ShardctlError, quote
from ..ids import without_group
from ..units import DURATION_HINT, parse_seconds
from .contents import Seconds

SHAPE_HINT = 'write it as {"tests/test_io.py::test_read": 12.5, ...}'

_NUMBERS = msgspec.json.Decoder(dict[str, Seconds])


def read_plain(data: bytes, path: Path | str) -> dict[str, float]:
    seconds = read_numbers(data)
    if seconds is not None:
        return seconds
    return convert(jsonio.decode(data, path), path)


def read_numbers(data: bytes) -> dict[str, float] | None:
    """Decode and check the usual file, a number for each name, in one pass. None for any other."""
    try:
        seconds = _NUMBERS.decode(data)
    except (ValueError, RecursionError):
        return None
    if "" in seconds:
        return None
    if b"@" not in data:
        return seconds
    ungrouped = {}
    for name, value in seconds.items():
        test = without_group(name) if "@" in name else name
        ungrouped[test] = value
    return ungrouped


def convert(content: object, path: Path | str) -> dict[str, float]:
    """Check decoded JSON entry by entry, to read units and to name what is wrong."""
    if not isinstance(content, dict):
        raise ShardctlError(
            f"{path}: holds {quote(content, 60)}, not durations by test name", hint=SHAPE_HINT
        )
    seconds = {}
    for name, value in content.items():
        if not name:
            raise ShardctlError(f"{path}: a test has an empty name", hint="name it, or remove it")
        parsed = parse_seconds(value)
        if parsed is None:
            raise ShardctlError(
                f"{path}: {quote(name)} has the duration {quote(value, 60)}",
                hint=SHAPE_HINT if isinstance(value, dict | list) else DURATION_HINT,
            )
        seconds[clean_name(name)] = parsed
    return seconds


def clean_name(name: str) -> str:
    """A name as the store keeps it: without an xdist group, and without half a surrogate pair."""
    return without_group(name.encode(errors="backslashreplace").decode())
