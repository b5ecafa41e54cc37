"""Cells, headers and numbers of the tables that benchmark and profiling tools print."""

from __future__ import annotations

import csv
import re

DELIMITERS = "|,;\t"
LARGEST_FIGURE = 1e18
"""A larger figure might not fit the 64-bit integers of the records."""

_NANOSECONDS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9}
_UNIT = re.compile(rf"[(\[_ ]({'|'.join(_NANOSECONDS)})(?:ec)?[)\]]?$")
_NUMBER = re.compile(r"\+?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_WITH_POINT = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_WITH_COMMA = re.compile(r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?")
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_LOG_TIME = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)


def lines_of(text: str) -> list[str]:
    """The lines of a text, without colours, a CI log's timestamps and no-break spaces."""
    text = _LOG_TIME.sub("", _TERMINAL_ESCAPE.sub("", text)).replace("\xa0", " ")
    return [line.strip(" ") for line in text.split("\n")]


def split(line: str, delimiter: str) -> list[str]:
    """The cells of one row of a Markdown table or of CSV."""
    if delimiter == "|":
        cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
        return [cell.strip().strip("`").replace("\\|", "|") for cell in cells]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def nanoseconds_in(header: str, default: int) -> int:
    """The nanoseconds in the unit of a column such as ``Avg (ms)``; `default` if it has none."""
    match = _UNIT.search(header.lower().strip())
    return _NANOSECONDS[match[1]] if match else default


def shows_decimal_comma(cell: str) -> bool:
    """Whether a number can only be read with a comma as its decimal mark."""
    return number(cell) is None and number(cell, decimal_comma=True) is not None


def number(cell: str, *, decimal_comma: bool = False) -> float | None:
    """The number in a cell, whose thousands may be grouped; None if it holds anything else."""
    text = re.sub(r"[ '\u2019\u202f]", "", cell[:60])
    if decimal_comma:
        if not _WITH_COMMA.fullmatch(text):
            return None
        text = text.replace(".", "").replace(",", ".")
    elif _WITH_POINT.fullmatch(text):
        text = text.replace(",", "")
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text)
    return value if value < LARGEST_FIGURE else None
