"""Durations and sizes, as people write them and as we show them."""

from __future__ import annotations

import re

MAX_SECONDS = 1e8
"""About three years. Anything longer is a timestamp or a frozen clock, not a duration."""

DURATION_HINT = 'give seconds as a number (12.5) or with a unit ("12.5s", "2m", "1m30s")'
SIZE_HINT = 'give bytes as a number, or with a unit ("20GB", "512MiB")'

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_NUMBER_AND_UNIT = re.compile(rf"({_NUMBER})\s*([a-z\u00b5\u03bc]+)\s*")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d+)?)")
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(i?))?b?")
_SECONDS_PER_UNIT = {
    "ns": 1e-9,
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 1e-6),
    **dict.fromkeys(("ms", "msec"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
}
_SIZE_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}
_LONGEST_TEXT = 100
"""No duration or size is written longer, and the patterns are slow on a long run of digits."""


def parse_seconds(value: object) -> float | None:
    """The seconds in ``60.07``, ``"60s"``, ``"1m30s"`` or ``"0:01:30"``; None for anything else."""
    if isinstance(value, str):
        if len(value) >= _LONGEST_TEXT:
            return None
        value = _read_seconds(value.strip().lower())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value <= MAX_SECONDS else None


def parse_bytes(value: object) -> int | None:
    """The bytes in ``1024``, ``"20GB"`` or ``"512MiB"``; None for anything else."""
    if isinstance(value, bool):
        return None
    text = str(value).strip().lower()
    match = _SIZE.fullmatch(text[:_LONGEST_TEXT])
    if match is None:
        return None
    number, prefix, binary = match.groups()
    base = 1024 if binary else 1000
    size: float = float(number) * base ** _SIZE_POWERS[prefix]
    return int(size) if size < 1e18 else None


def show_seconds(seconds: float) -> str:
    # Each bound is where rounding would reach the next form.
    if seconds < 0.0995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 0.995:
        return f"{seconds:.2f} s"
    if seconds < 99.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min"


def show_bytes(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def show_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _read_seconds(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = clock.groups(default="0")
        return float(hours) * 3600 + float(minutes) * 60 + float(seconds)
    parts = _NUMBER_AND_UNIT.findall(text)
    other_text = _NUMBER_AND_UNIT.sub("", text)
    if not parts or other_text:
        return None
    if any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        return None
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
