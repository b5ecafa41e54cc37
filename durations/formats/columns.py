"""Which column of a table holds what."""

from __future__ import annotations

import re
from dataclasses import dataclass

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
_WORD = re.compile(r"[A-Z]?[a-z\u00b5\u03bc]+|[A-Z]+(?![a-z])|\d+|%")
_SPELLED = {"milliseconds": "ms", "millis": "ms", "microseconds": "us", "nanoseconds": "ns"}


@dataclass(frozen=True)
class Columns:
    name: int
    time: int
    width: int
    scale: float = 1.0
    """The seconds in a number without a unit."""
    classname: int | None = None
    file: int | None = None
    outcome: int | None = None


def columns_of(source: InputFile, header: list[str], below: list[str]) -> Columns | None:
    """The columns that a row names, if it is a header. `below` is the row after it."""
    words = [[word.lower() for word in _WORD.findall(cell[:100])] for cell in header]
    keys = ["".join(each) for each in words]
    names = [keys.index(key) for key in (*_NAMES, *_FILES) if key in keys]
    times = sorted((found, at) for at, each in enumerate(words) if (found := _time_heading(each)))
    if not names or not times:
        return None
    (rank, scale), time = times[0]
    if rivals := [header[at] for (other, _), at in times[1:] if other == rank]:
        raise source.error(
            f"is ambiguous: both {quote(header[time])} and {quote(rivals[0])} may be the duration",
            hint="delete or rename one of these columns",
        )
    # Whatever it is called, a column of pytest ids needs no piecing together.
    name = next((at for at in names if "::" in "".join(below[at : at + 1])), None)
    if name is None:
        name = next((at for at in names if not "".join(below[at : at + 1]).isdigit()), names[0])
    others = (
        next((at for at, key in enumerate(keys) if key in wanted and at != name), None)
        for wanted in (_CLASSES, _FILES, _OUTCOMES)
    )
    return Columns(name, time, len(header), scale, *others)


def _time_heading(words: list[str]) -> tuple[int, float] | None:
    """How well a heading such as ``Duration (ms)`` names the duration, and its unit."""
    units = {
        word: parse_seconds(f"1{_SPELLED.get(word, word)}") for word in words if word.isalpha()
    }
    if words[:1] in (["min"], ["m"], ["h"]):  # "Min time" is a minimum.
        return None
    scale = next((seconds for seconds in units.values() if seconds), None)
    rest = [
        word.removesuffix("s") for word in words if not units.get(word) and word not in _FILLERS
    ]
    rest = ["runtime"] if rest == ["run", "time"] else rest
    if not (rest or scale) or any(word not in _TIMES for word in rest):
        return None
    return max(map(_TIMES.index, rest or [""])), scale or 1.0
