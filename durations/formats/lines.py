"""Plain ``name: 60s`` lines."""

from __future__ import annotations

import re

from .reading import InputFile, Reading
from .rows import TimedRow, is_time, is_total, leave_out, reading_of

# The last separator counts, since a parameter may hold one too.
_LINE = re.compile(r"(?:[-*\u2022] )?(.*[^:])(?::\s|:$|\s=\s|:(?=[\d.]+[a-z]+$))(.*)")
_COMMENT = re.compile(r"\s#\s[^\]]*$")
_MAX_LINE = 10_000
"""A longer line is taken for prose, since the patterns would be slow on it."""


def read(source: InputFile, text: str) -> Reading | None:
    rows = []
    prose = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith(("#", "//", "```")) or not line.strip("-=."):
            continue
        row = _row(line, number)
        if row is None:
            prose.append(line)
        elif not is_total(row.name):
            rows.append(row)
    timed = [row for row in rows if is_time(row.time)]
    # Any log or configuration has a few lines of this shape, so a few are not enough.
    is_mostly_timed = len(timed) > len(prose)
    times_only_tests = bool(timed) and all(_is_test(row.name) for row in timed)
    if not (is_mostly_timed or times_only_tests):
        return None
    reading = reading_of(source, "list of durations", rows)
    leave_out(source, reading, prose, "not of the form `name: 60s`")
    return reading


def _row(line: str, number: int) -> TimedRow | None:
    if len(line) >= _MAX_LINE:
        return None
    match = _LINE.fullmatch(_COMMENT.sub("", line))
    if match is None:
        return None
    name = _unquoted(match[1])
    time = _unquoted(match[2].rstrip(",;"))
    if not name:
        return None
    # A test with a bad or missing time is a row too, so that the user hears of it. But a "]" shows
    # that the separator stood within the test's parameters.
    if is_time(time) or (_is_test(name) and "]" not in time):
        return TimedRow(name, time, line=number)
    return None


def _is_test(name: str) -> bool:
    return "::" in name or name.startswith("test_")


def _unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'`"
    return text[1:-1] if is_quoted else text
