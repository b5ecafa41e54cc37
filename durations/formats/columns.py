"""Which column of a table holds what."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import quote
from ..units import parse_seconds
from .reading import InputFile

# Each list runs from the most telling heading to the least.
_NAMES = ("nodeid", "testid", "testname", "test", "testcase", "tests", "name", "id")
_TIMES = ("duration", "elapsed", "runtime", "time", "", "median", "avg", "average", "mean")
_CLASSES = ("classname", "class")
_FILES = ("file", "path", "filename", "testfile")
_OUTCOMES = ("outcome", "status", "result")

_FILLERS = ("in", "test", "total", "wall", "execution", "taken")
"""Words that may stand in the heading of the durations without changing its meaning."""
_WORD = re.compile(r"[A-Z]?[a-z\u00b5\u03bc]+|[A-Z]+(?![a-z])|\d+|%")
_UNIT_SYMBOLS = {"milliseconds": "ms", "millis": "ms", "microseconds": "us", "nanoseconds": "ns"}


@dataclass(frozen=True)
class Columns:
    """The index of each column that is read, and how many columns the table has."""

    name: int
    time: int
    width: int
    scale: float = 1.0
    """The seconds in a number without a unit."""
    classname: int | None = None
    file: int | None = None
    outcome: int | None = None


class _TimeColumn(NamedTuple):
    """A column that may hold the durations. The most likely one sorts first."""

    rank: int
    scale: float
    position: int


def columns_of(source: InputFile, header: list[str], below: list[str]) -> Columns | None:
    """The columns that a row names, if it is a header. `below` is the row after it."""
    headings = [_words(cell) for cell in header]
    keys = ["".join(words) for words in headings]
    name_columns = [keys.index(key) for key in (*_NAMES, *_FILES) if key in keys]
    time_columns = _time_columns(headings)
    if not name_columns or not time_columns:
        return None
    time, *other_times = time_columns
    if other_times and other_times[0].rank == time.rank:
        first = quote(header[time.position])
        second = quote(header[other_times[0].position])
        raise source.error(
            f"is ambiguous: both {first} and {second} may be the duration",
            hint="delete or rename one of these columns",
        )
    name = _choose_name_column(name_columns, below)

    def find(wanted: tuple[str, ...]) -> int | None:
        for position, key in enumerate(keys):
            if key in wanted and position != name:
                return position
        return None

    return Columns(
        name=name,
        time=time.position,
        width=len(header),
        scale=time.scale,
        classname=find(_CLASSES),
        file=find(_FILES),
        outcome=find(_OUTCOMES),
    )


def _words(heading: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(heading[:100])]


def _choose_name_column(candidates: list[int], first_row: list[str]) -> int:
    cells = dict(enumerate(first_row))
    # Whatever it is called, a column of pytest ids needs no piecing together.
    for position in candidates:
        if "::" in cells.get(position, ""):
            return position
    # A column that is headed "id" or "test" may only number the rows.
    for position in candidates:
        if not cells.get(position, "").isdigit():
            return position
    return candidates[0]


def _time_columns(headings: list[list[str]]) -> list[_TimeColumn]:
    columns = []
    for position, words in enumerate(headings):
        column = _time_column(words, position)
        if column is not None:
            columns.append(column)
    return sorted(columns)


def _time_column(words: list[str], position: int) -> _TimeColumn | None:
    """Read a heading such as ``Duration (ms)``. None if it does not name a duration."""
    if words and words[0] in ("min", "m", "h"):  # "Min time" is a minimum, and not in minutes.
        return None
    scales = []
    nouns = []
    for word in words:
        if scale := _seconds_in_unit(word):
            scales.append(scale)
        elif word not in _FILLERS:
            nouns.append(word.removesuffix("s"))
    if nouns == ["run", "time"]:
        nouns = ["runtime"]
    if not nouns and scales:
        nouns = [""]  # A unit alone, such as "seconds", has a rank of its own in `_TIMES`.
    if not nouns or any(noun not in _TIMES for noun in nouns):
        return None
    rank = max(_TIMES.index(noun) for noun in nouns)
    return _TimeColumn(rank, scales[0] if scales else 1.0, position)


def _seconds_in_unit(word: str) -> float | None:
    if not word.isalpha():
        return None
    return parse_seconds(f"1{_UNIT_SYMBOLS.get(word, word)}")
