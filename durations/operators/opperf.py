"""Operator benchmarks by their headers: MXNet's opperf reports, and what ``ops`` prints."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from ..errors import quote
from ..files import as_unicode
from ..formats.reading import InputFile
from ..units import parse_bytes
from .cells import DELIMITERS, lines_of, nanoseconds_in, number, shows_decimal_comma, split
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
_HEAD = 1 << 18


class _Cells(NamedTuple):
    line: int
    titles: dict[str, str]
    values: dict[str, str]


class _Printed(msgspec.Struct):
    rows: list[OpRow]


def read_opperf(source: InputFile) -> Benchmark | None:
    """None for a file without such a table."""
    name = as_unicode(source.path.name)
    if _OWN_JSON.match(source.text):
        try:
            return Benchmark(name, msgspec.json.decode(source.text, type=_Printed).rows)
        except (ValueError, RecursionError) as error:
            raise source.error(f"is damaged: {error}", hint="write it again with `ops`") from error
    head = source.text[:_HEAD].lower()
    if "forward" not in head or "input" not in head:
        return None
    if not any(_tables(lines_of(head))):
        return None
    lines = lines_of(source.plain_text())
    found = [row for row in _read_tables(source, lines) if not _is_total(row)]
    if not found:
        raise source.error("its table of operators has no rows", hint=HINT)
    comma = any(shows_decimal_comma(row.values["forward"]) for row in found)
    scale = _memory_scale(found, comma)
    return Benchmark(name, [_row(source, cells, scale, comma) for cells in found])


def _is_total(row: _Cells) -> bool:
    """A spreadsheet's last row. The operator ``sum`` has inputs."""
    return not row.values["inputs"] and row.values["operator"].lower() in ("total", "sum")


def _field(title: str) -> str | None:
    words = title[:100].lower().replace("_", " ").strip("* ")
    return next((field for field, pattern in _FIELDS.items() if pattern.match(words)), None)


def _is_header(titles: list[str]) -> bool:
    return {"operator", "inputs", "forward"} <= set(map(_field, titles))


def _tables(lines: list[str]) -> Iterator[tuple[int, list[str], str | None]]:
    """Each header: the index of its first line, its titles, and what divides its cells."""
    for at, line in enumerate(lines):
        if "forward" in line.lower():
            for delimiter in DELIMITERS:
                if _is_header(titles := split(line, delimiter)):
                    yield at, titles, delimiter
                    break
        elif _field(line) == "operator":  # Pasted from a web page, one cell a line.
            block = [each for each in lines[at : at + 30] if each.strip()]
            end = next((i for i, each in enumerate(block) if not _is_title(each)), len(block))
            if _is_header(block[:end]):
                yield at, block[:end], None


def _is_title(line: str) -> bool:
    return _field(line) is not None or line.lower().endswith("(ms)")


def _read_tables(source: InputFile, lines: list[str]) -> Iterator[_Cells]:
    tables = list(_tables(lines))
    ends = [*(start for start, _, _ in tables[1:]), len(lines)]
    for (start, titles, delimiter), end in zip(tables, ends, strict=False):
        body = [(at + 1, lines[at]) for at in range(start, end) if lines[at].strip()]
        places = {f: at for at, title in reversed(list(enumerate(titles))) if (f := _field(title))}
        named = {field: titles[at] for field, at in places.items()}
        rows = _delimited(body[1:], delimiter) if delimiter else _stacked(body, len(titles))
        for line, cells in rows:
            if len(cells) <= max(places.values()):
                raise source.error(
                    f"line {line}: the row has {len(cells)} cells, and the header {len(titles)}",
                    hint="complete the row; write --- for a missing figure",
                )
            yield _Cells(line, named, {field: cells[at] for field, at in places.items()})


def _delimited(body: list[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for at, line in body:
        cells = split(line, delimiter)
        filled = [cell for cell in cells if cell.strip(":-")]
        prose = delimiter == "|" and not line.startswith("|") and len(cells) < 3
        if len(filled) > 1 and not prose and not line.startswith("#"):
            yield at, cells


def _stacked(body: list[tuple[int, str]], width: int) -> Iterator[tuple[int, list[str]]]:
    """The last row is the last with inputs; the rest of the page follows it."""
    last = max((i for i, (_, line) in enumerate(body) if line.startswith(("{", "("))), default=0)
    for start in range(width, last + 1, width):
        yield body[start][0], [line.strip() for _, line in body[start : start + width]]


def _memory_scale(rows: list[_Cells], comma: bool) -> int:
    """opperf's header says bytes, and its figures are kilobytes. The inputs' sizes tell which."""
    if rows[0].titles.get("memory") == "memory_bytes":
        return 1
    votes = {1000: 0, 1: 0}
    for row in rows:
        shape = _SHAPE.match(row.values["inputs"])
        value = number(row.values.get("memory", ""), decimal_comma=comma)
        if shape and value:
            float32 = 4 * math.prod(map(int, shape[1].split(",")))
            for scale in votes:
                # MXNet often reports half of a result's size.
                sizes = (float32, float32 / 2)
                votes[scale] += any(math.isclose(value * scale, s, rel_tol=1e-3) for s in sizes)
    return max(votes, key=lambda scale: votes[scale])


def _row(source: InputFile, cells: _Cells, memory_scale: int, comma: bool) -> OpRow:
    def figure(field: str, scale: float) -> float | None:
        text = cells.values.get(field, "")
        if _MISSING.fullmatch(text):
            return None
        if (value := number(text, decimal_comma=comma)) is not None and value * scale < 1e18:
            return value * scale
        if field == "memory" and text.endswith("B") and (size := parse_bytes(text)) is not None:
            return size
        raise source.error(
            f"line {cells.line}: {cells.titles[field]} is {quote(text, 80)}",
            hint="give a number, or --- for a missing figure",
        )

    forward, backward = (
        figure(field, nanoseconds_in(cells.titles.get(field, ""), 10**6) / 1e6)
        for field in ("forward", "backward")
    )
    memory = figure("memory", memory_scale)
    size = None if memory is None else round(memory)
    if not cells.values["operator"]:
        raise source.error(f"line {cells.line}: the row lacks its operator", hint=HINT)
    return OpRow(cells.values["operator"], cells.values["inputs"], forward, backward, size)
