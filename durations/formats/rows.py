"""From the rows of a report to one sample a test."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from ..errors import quote
from ..store.contents import FAILED, FLAKY, PASSED, SKIPPED
from ..store.plain import clean_name
from ..units import DURATION_HINT, MAX_SECONDS, parse_seconds
from .numbers import (
    common_decimal_mark,
    decimal_mark,
    has_ambiguous_comma,
    leading_number,
    with_decimal_point,
    without_grouping_spaces,
)
from .reading import InputFile, Reading

_MISSING = frozenset(
    ("", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "null", "none", "nan")
)
_WITHOUT_UNIT = re.compile(r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_NEGATIVE = re.compile("[-\u2212]\\s*[\\d.]|\\([\\d.,]+\\)$")
_TOTAL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum)(?: time| duration)?:?", re.IGNORECASE)


class TimedRow(NamedTuple):
    """One entry of a report, a table or a list."""

    name: str
    time: str
    """The duration as it is written. Its decimal mark can only be told from the whole file."""
    outcome: str = PASSED
    line: int | None = None


def is_time(text: str) -> bool:
    """Whether this is written like a duration, whatever its sign and decimal mark."""
    text = without_grouping_spaces(text.strip().lstrip("-\u2212"))
    return any(parse_seconds(with_decimal_point(text, mark)) is not None for mark in ".,")


def is_missing(text: str) -> bool:
    return text.strip().lower() in _MISSING


def is_total(name: str) -> bool:
    """Whether this is the label of a sum under a list."""
    return _TOTAL.fullmatch(name) is not None


def reading_of(
    source: InputFile, kind: str, rows: list[TimedRow], *, scale: float = 1.0, reruns: bool = False
) -> Reading:
    """Make one sample for each name in `rows`, and warn of the rows that give none.

    `scale` is the seconds in a number without a unit. With `reruns`, a name that comes again was
    retried, so its earlier try did not pass.
    """
    reading = Reading(kind, {})
    times = [without_grouping_spaces(row.time.strip()) for row in rows]
    mark = common_decimal_mark(times)
    left_out = defaultdict(list)
    for row, time in zip(rows, times, strict=True):
        if is_missing(time):
            left_out["no time"].append(row.name)
            continue
        if _NEGATIVE.match(time):
            left_out["a negative time"].append(row.name)
            continue
        seconds = _seconds(source, row, time, mark, scale)
        if seconds > MAX_SECONDS:
            left_out["a time of several years"].append(row.name)
        else:
            _add_sample(reading, clean_name(row.name), seconds, row.outcome, reruns)
    for reason, names in left_out.items():
        leave_out(source, reading, names, f"with {reason}")
    return reading


def leave_out(source: InputFile, reading: Reading, names: list[str], reason: str) -> None:
    """Count entries that give no sample, and warn of them with the first few names."""
    if not names:
        return
    reading.left_out += len(names)
    count = "1 entry" if len(names) == 1 else f"{len(names):,} entries"
    shown = ", ".join(quote(name, 80) for name in names[:3])
    if len(names) > 3:
        shown += ", ..."
    source.warn(f"{source.path}: left out {count} {reason}: {shown}")


def _add_sample(reading: Reading, name: str, seconds: float, outcome: str, reruns: bool) -> None:
    """Where a name comes again, the later row counts, unless the earlier says more of its speed."""
    if name in reading.seconds:
        before = reading.outcome(name)
        if outcome == SKIPPED and before != SKIPPED:
            return
        # pytest's report shows a try that was rerun as a pass.
        has_failed_before = before in (FAILED, FLAKY) or (reruns and before == PASSED)
        if outcome == PASSED and has_failed_before:
            outcome = FLAKY
        elif outcome == FAILED and before in (PASSED, FLAKY) and not reruns:
            reading.outcomes[name] = FLAKY
            return
        elif outcome == before == FAILED:
            # pytest reports an error in teardown as a second, short case.
            seconds = max(seconds, reading.seconds[name])
    reading.seconds[name] = seconds
    reading.outcomes[name] = outcome


def _seconds(source: InputFile, row: TimedRow, time: str, mark: str | None, scale: float) -> float:
    place = f"line {row.line}: " if row.line else ""
    problem = f"{place}{quote(row.name)} has the duration {quote(row.time, 60)}"
    number = leading_number(time)
    own_mark = decimal_mark(number) or mark
    if own_mark is None and has_ambiguous_comma(number):
        raise source.error(
            f"{problem}, which is ambiguous",
            hint=f"write it as {number.replace(',', '.')} or as {number.replace(',', '')}",
        )
    text = with_decimal_point(time, own_mark or ".")
    if _WITHOUT_UNIT.fullmatch(text):
        return float(text) * scale
    seconds = parse_seconds(text)
    if seconds is None:
        raise source.error(problem, hint=DURATION_HINT)
    return seconds
