"""Operator benchmarks by their headers: MXNet's opperf reports, and what ``ops`` prints."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import msgspec

from ..errors import quote
from ..files import as_unicode
from ..formats.reading import InputFile
from ..units import parse_bytes
from .cells import (
    DELIMITERS,
    LARGEST_FIGURE,
    lines_of,
    nanoseconds_in,
    number,
    shows_decimal_comma,
    split,
)
from .records import Benchmark, OpRow

HINT = "give a table with the columns Operator, Inputs and Avg Forward Time (ms)"

_FIELDS = {
    "operator": re.compile(r"op(erator)?( name)?$"),
    "inputs": re.compile(r"inputs?$"),
    "forward": re.compile(r"(avg|average|mean)?\W*(time )?forward"),
    "backward": re.compile(r"(avg|average|mean)?\W*(time )?backward"),
    "memory": re.compile(r"(max|peak)?\W*mem"),
}
_MISSING = re.compile(r"[-\u2013\u2014]*|n/?a|none|null|nan", re.IGNORECASE)
_SHAPE = re.compile(r"\{'\w+': \((\d{1,9}(?:, \d{1,9}){1,5})\)")
_OWN_JSON = re.compile(r'\s*\{.{0,2000}?"rows"\s*:\s*\[\s*\{[^{}]{0,2000}"operator"', re.DOTALL)
_HEAD_CHARACTERS = 1 << 18


class _RawRow(NamedTuple):
    """One row's cells, and the titles of their columns, by the keys of `_FIELDS`."""

    line: int
    titles: dict[str, str]
    values: dict[str, str]


class _OpperfHeader(NamedTuple):
    start: int
    """The index of its first line."""
    titles: list[str]
    delimiter: str | None
    """None for a table that was pasted from a web page, and has one cell a line."""


class _OpsOutput(msgspec.Struct):
    """The JSON that ``shardctl ops`` prints."""

    rows: list[OpRow]


def read_opperf(source: InputFile) -> Benchmark | None:
    """Read a table of operator benchmarks. None if the file has no such table."""
    name = as_unicode(source.path.name)
    if _OWN_JSON.match(source.text):
        try:
            return Benchmark(name, msgspec.json.decode(source.text, type=_OpsOutput).rows)
        except (ValueError, RecursionError) as error:
            raise source.error(f"is damaged: {error}", hint="write it again with `ops`") from error
    head = source.text[:_HEAD_CHARACTERS].lower()
    if "forward" not in head or "input" not in head:
        return None
    if not any(_headers(lines_of(head))):
        return None
    lines = lines_of(source.plain_text())
    found = [row for row in _read_tables(source, lines) if not _is_total(row)]
    if not found:
        raise source.error("its table of operators has no rows", hint=HINT)
    decimal_comma = any(shows_decimal_comma(row.values["forward"]) for row in found)
    scale = _memory_scale(found, decimal_comma)
    return Benchmark(name, [_row(source, cells, scale, decimal_comma) for cells in found])


def _is_total(row: _RawRow) -> bool:
    """Whether this is a spreadsheet's last row, and not the operator ``sum``, which has inputs."""
    return not row.values["inputs"] and row.values["operator"].lower() in ("total", "sum")


def _field_of(title: str) -> str | None:
    words = title[:100].lower().replace("_", " ").strip("* ")
    for field, pattern in _FIELDS.items():
        if pattern.match(words):
            return field
    return None


def _is_header(titles: list[str]) -> bool:
    return {"operator", "inputs", "forward"} <= set(map(_field_of, titles))


def _headers(lines: list[str]) -> Iterator[_OpperfHeader]:
    for index, line in enumerate(lines):
        if "forward" in line.lower():
            for delimiter in DELIMITERS:
                titles = split(line, delimiter)
                if _is_header(titles):
                    yield _OpperfHeader(index, titles, delimiter)
                    break
        elif _field_of(line) == "operator":
            filled = filter(str.strip, lines[index : index + 30])
            titles = list(takewhile(_is_title, filled))
            if _is_header(titles):
                yield _OpperfHeader(index, titles, None)


def _is_title(line: str) -> bool:
    return _field_of(line) is not None or line.lower().endswith("(ms)")


def _read_tables(source: InputFile, lines: list[str]) -> Iterator[_RawRow]:
    """The rows of all tables. Each table reaches to the next header."""
    headers = list(_headers(lines))
    ends = [header.start for header in headers[1:]] + [len(lines)]
    for header, end in zip(headers, ends, strict=False):
        numbered = enumerate(lines[header.start : end], header.start + 1)
        table = [(line_number, line) for line_number, line in numbered if line.strip()]
        yield from _read_table(source, header, table)


def _read_table(
    source: InputFile, header: _OpperfHeader, table: list[tuple[int, str]]
) -> Iterator[_RawRow]:
    """`table` is the numbered lines, from the header on."""
    columns: dict[str, int] = {}
    for column, title in enumerate(header.titles):
        if field := _field_of(title):
            columns.setdefault(field, column)
    titles = {field: header.titles[column] for field, column in columns.items()}
    width = len(header.titles)
    if header.delimiter:
        rows = _delimited_rows(table[1:], header.delimiter)
    else:
        rows = _stacked_rows(table, width)
    for line_number, cells in rows:
        if len(cells) <= max(columns.values()):
            raise source.error(
                f"line {line_number}: the row has {len(cells)} cells, and the header {width}",
                hint="complete the row; write --- for a missing figure",
            )
        values = {field: cells[column] for field, column in columns.items()}
        yield _RawRow(line_number, titles, values)


def _delimited_rows(body: list[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for line_number, line in body:
        cells = split(line, delimiter)
        filled = [cell for cell in cells if cell.strip(":-")]
        is_prose = delimiter == "|" and not line.startswith("|") and len(cells) < 3
        if len(filled) > 1 and not is_prose and not line.startswith("#"):
            yield line_number, cells


def _stacked_rows(body: list[tuple[int, str]], width: int) -> Iterator[tuple[int, list[str]]]:
    """Read one cell a line. The rest of the page follows the last row that has inputs."""
    last_inputs = 0
    for index, (_, line) in enumerate(body):
        if line.startswith(("{", "(")):
            last_inputs = index
    for start in range(width, last_inputs + 1, width):
        line_number, _ = body[start]
        yield line_number, [line.strip() for _, line in body[start : start + width]]


def _memory_scale(rows: list[_RawRow], decimal_comma: bool) -> int:
    """The bytes in one unit of the memory column.

    opperf's header says bytes, but its figures are often kilobytes. The inputs' sizes tell which.
    """
    if rows[0].titles.get("memory") == "memory_bytes":
        return 1
    votes = {1000: 0, 1: 0}
    for row in rows:
        shape = _SHAPE.match(row.values["inputs"])
        value = number(row.values.get("memory", ""), decimal_comma=decimal_comma)
        if shape and value:
            float32_bytes = 4 * math.prod(map(int, shape[1].split(",")))
            sizes = (float32_bytes, float32_bytes / 2)  # MXNet often reports half the size.
            for scale in votes:
                if any(math.isclose(value * scale, size, rel_tol=1e-3) for size in sizes):
                    votes[scale] += 1
    return max(votes, key=lambda scale: votes[scale])


def _row(source: InputFile, cells: _RawRow, memory_scale: int, decimal_comma: bool) -> OpRow:
    def figure(field: str, scale: float) -> float | None:
        text = cells.values.get(field, "")
        if _MISSING.fullmatch(text):
            return None
        value = number(text, decimal_comma=decimal_comma)
        if value is not None and value * scale < LARGEST_FIGURE:
            return value * scale
        if field == "memory" and text.endswith("B"):
            size = parse_bytes(text)
            if size is not None:
                return size
        raise source.error(
            f"line {cells.line}: {cells.titles[field]} is {quote(text, 80)}",
            hint="give a number, or --- for a missing figure",
        )

    def milliseconds(field: str) -> float | None:
        nanoseconds = nanoseconds_in(cells.titles.get(field, ""), default=10**6)
        return figure(field, nanoseconds / 1e6)

    forward = milliseconds("forward")
    backward = milliseconds("backward")
    memory = figure("memory", memory_scale)
    size = None if memory is None else round(memory)
    if not cells.values["operator"]:
        raise source.error(f"line {cells.line}: the row lacks its operator", hint=HINT)
    return OpRow(cells.values["operator"], cells.values["inputs"], forward, backward, size)
