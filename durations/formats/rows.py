"""From the rows of a report to one sample a test."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import quote
from ..store.contents import FAILED, FLAKY, PASSED, SKIPPED
from ..store.plain import clean_name
from ..units import DURATION_HINT, MAX_SECONDS, parse_seconds
from .reading import InputFile, Reading

_MISSING = frozenset(
    ("", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "null", "none", "nan")
)
_GROUPING = re.compile("(?<=\\d)[ '\u2019\u00a0\u202f](?=\\d{3}(?!\\d))")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_POINT = re.compile(r"(?:\d{1,3}(?:,\d{3})+|\d*)\.\d+|\d{1,3}(?:,\d{3}){2,}")
_COMMA = re.compile(r"(?:\d{1,3}(?:\.\d{3})+|\d+),\d+")
_DIGITS = re.compile(r"[\d.,]*")
_BARE = re.compile(r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_NEGATIVE = re.compile("[-\u2212]\\s*[\\d.]|\\([\\d.,]+\\)$")
_TOTAL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum)(?: time| duration)?:?", re.IGNORECASE)


class Row(NamedTuple):
    name: str
    time: str
    """As it is written: its decimal mark can only be told from the whole file."""
    outcome: str = PASSED
    line: int | None = None


def is_time(text: str) -> bool:
    """Whether this is written like a duration, whatever its sign and decimal mark."""
    text = _GROUPING.sub("", text.strip().lstrip("-\u2212"))
    return any(parse_seconds(_with_point(text, mark)) is not None for mark in ".,")


def is_missing(text: str) -> bool:
    return text.strip().lower() in _MISSING


def is_total(name: str) -> bool:
    """Whether this is the label of a sum under a list."""
    return _TOTAL.fullmatch(name) is not None


def tally(
    source: InputFile, kind: str, rows: list[Row], *, scale: float = 1.0, reruns: bool = False
) -> Reading:
    """`scale` is the seconds in a number without a unit. With `reruns`, a repeat is a retry."""
    reading = Reading(kind, {})
    times = [_GROUPING.sub("", row.time.strip()) for row in rows]
    mark = _decimal_mark(times)
    left_out = defaultdict(list)
    for row, time in zip(rows, times, strict=True):
        if is_missing(time):
            left_out["no time"].append(row.name)
        elif _NEGATIVE.match(time):
            left_out["a negative time"].append(row.name)
        elif (seconds := _seconds(source, row, time, mark, scale)) > MAX_SECONDS:
            left_out["a time of several years"].append(row.name)
        else:
            _add(reading, clean_name(row.name), seconds, row.outcome, reruns)
    for reason, names in left_out.items():
        leave_out(source, reading, names, f"with {reason}")
    return reading


def leave_out(source: InputFile, reading: Reading, names: list[str], reason: str) -> None:
    if names:
        reading.left_out += len(names)
        count = "1 entry" if len(names) == 1 else f"{len(names):,} entries"
        shown = ", ".join(quote(name, 80) for name in names[:3]) + (", ..." if names[3:] else "")
        source.warn(f"{source.path}: left out {count} {reason}: {shown}")


def _add(reading: Reading, name: str, seconds: float, outcome: str, reruns: bool) -> None:
    if name in reading.seconds:
        before = reading.outcome(name)
        if outcome == SKIPPED and before != SKIPPED:
            return
        if outcome == PASSED and (before in (FAILED, FLAKY) or (reruns and before == PASSED)):
            outcome = FLAKY
        elif outcome == FAILED and before in (PASSED, FLAKY) and not reruns:
            reading.outcomes[name] = FLAKY
            return
        elif outcome == before == FAILED:
            # pytest reports an error in teardown as a second, short case.
            seconds = max(seconds, reading.seconds[name])
    reading.seconds[name] = seconds
    reading.outcomes[name] = outcome


def _seconds(source: InputFile, row: Row, time: str, mark: str | None, scale: float) -> float:
    place = f"line {row.line}: " if row.line else ""
    problem = f"{place}{quote(row.name)} has the duration {quote(row.time, 60)}"
    number = _number(time)
    own_mark = _mark_of(number) or mark
    if own_mark is None and "," in number and _EITHER.fullmatch(number):
        raise source.error(
            f"{problem}, which is ambiguous",
            hint=f"write it as {number.replace(',', '.')} or as {number.replace(',', '')}",
        )
    text = _with_point(time, own_mark or ".")
    if _BARE.fullmatch(text):
        return float(text) * scale
    seconds = parse_seconds(text)
    if seconds is None:
        raise source.error(problem, hint=DURATION_HINT)
    return seconds


def _decimal_mark(times: Iterable[str]) -> str | None:
    """The mark that the unambiguous numbers agree on, which settles ``1,234`` and ``1.234``."""
    marks = {_mark_of(_number(time)) for time in times} - {None}
    return marks.pop() if len(marks) == 1 else None


def _mark_of(number: str) -> str | None:
    if _EITHER.fullmatch(number):
        return None
    if _POINT.fullmatch(number):
        return "."
    return "," if _COMMA.fullmatch(number) else None


def _number(time: str) -> str:
    match = _DIGITS.match(time)
    return match[0] if match else ""


def _with_point(time: str, mark: str) -> str:
    number = _number(time)
    if mark == "," and (_COMMA.fullmatch(number) or _EITHER.fullmatch(number)):
        return number.replace(".", "").replace(",", ".") + time[len(number) :]
    if _POINT.fullmatch(number) or _EITHER.fullmatch(number):
        return number.replace(",", "") + time[len(number) :]
    return time
