"""CSV and TSV of name and duration, as spreadsheets save them, and Markdown tables."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from ..store.contents import FAILED, FLAKY, PASSED, SKIPPED
from .classnames import IdBuilder
from .columns import Columns, columns_of
from .reading import InputFile, Reading
from .rows import TimedRow, is_time, is_total, reading_of

_DELIMITERS = "\t;,|"
# The header, and the delimiter, are looked for only this far into a file.
_HEAD_ROWS = 30
_HEAD_CHARACTERS = 1 << 17
_OUTCOMES = {"fail": FAILED, "erro": FAILED, "skip": SKIPPED, "xfai": SKIPPED, "flak": FLAKY}
"""By the first four letters of a status, since runners end those words in many ways."""
_HORIZONTAL_RULE = re.compile(r"[-=:+ ]*")
_FORMULA_GUARD = re.compile(r"""'('*\s*[-+=@].*)|="(.*)\"""", re.DOTALL)


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read_with_header(source: InputFile, text: str) -> Reading | None:
    """Read a table whose headings name its columns. Titles may stand above the header."""
    for delimiter in _DELIMITERS:
        head = _head(text, delimiter)
        for index, (_, header) in enumerate(head):
            below = head[index + 1].cells if index + 1 < len(head) else []
            columns = columns_of(source, header, below)
            if columns is not None:
                body = islice(_lines(text, delimiter), index + 1, None)
                # Tables that were pasted together repeat their header.
                return _read(source, (line for line in body if line.cells != header), columns)
    return None


def read_without_header(source: InputFile, text: str) -> Reading | None:
    """Read two columns, of which one holds durations, under any titles or unknown headings."""
    for delimiter in _DELIMITERS:
        head = _head(text, delimiter)
        shapes = [_columns_by_content(line.cells) for line in head]
        columns = next(filter(None, shapes), None)
        if columns is None or shapes.count(columns) * 2 < len(head):
            continue
        start = shapes.index(columns)
        # A name that has lost its time is a row to warn about, not a title.
        while start and re.search(r"::|^test_", "".join(head[start - 1].cells)):
            start -= 1
        return _read(source, islice(_lines(text, delimiter), start, None), columns)
    for delimiter in _DELIMITERS:
        head = _head(text, delimiter)
        if head and sum(map(is_time, head[-1].cells)) > 1:
            raise source.error(
                "is ambiguous: it has several columns of numbers, and no heading tells them apart",
                hint='head one column "name" and one "duration"',
            )
    return None


def _columns_by_content(cells: list[str]) -> Columns | None:
    """The columns of a row that holds one name, one duration and nothing else."""
    filled = [index for index, cell in enumerate(cells) if cell]
    times = [index for index in filled if is_time(cells[index])]
    if len(filled) != 2 or len(times) != 1:
        return None
    first, last = filled
    name = last if times[0] == first else first
    return Columns(name=name, time=times[0], width=last + 1)


def _read(source: InputFile, lines: Iterable[_Line], columns: Columns) -> Reading:
    ids = IdBuilder(source)
    try:
        rows = [_row(source, line, columns, ids) for line in lines]
    except csv.Error as error:
        raise source.error(f"is damaged: {error}", hint="close the open quotation mark") from error
    return reading_of(source, "table", list(filter(None, rows)), scale=columns.scale)


def _row(source: InputFile, line: _Line, columns: Columns, ids: IdBuilder) -> TimedRow | None:
    number, cells = line
    if any(cells[columns.width :]):
        raise source.error(
            f"line {number}: has more cells than the table has columns",
            hint="put names and numbers that hold the separator in double quotes",
        )

    def cell(index: int | None) -> str:
        return cells[index] if index is not None and index < len(cells) else ""

    name = cell(columns.name)
    time = cell(columns.time)
    if is_total(name):
        return None
    if not name:
        if time and not any(map(is_total, cells)):
            source.warn(f"{source.path}: line {number}: left out a duration without a name")
        return None
    if "::" not in name:
        name = ids.test_id(cell(columns.classname), name, cell(columns.file))
    outcome = _OUTCOMES.get(cell(columns.outcome)[:4].lower(), PASSED)
    return TimedRow(name, time, outcome, number)


def _head(text: str, delimiter: str) -> list[_Line]:
    lines: list[_Line] = []
    try:
        lines.extend(islice(_lines(text[:_HEAD_CHARACTERS], delimiter), _HEAD_ROWS))
    except csv.Error:
        return lines  # Another delimiter, or damage that reading the table will name.
    return lines


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    """The rows of a table, without comments and horizontal rules."""
    # An open quote swallows the rest of the file. That shows when it swallows this last line too.
    end = "\0"
    stream = chain(io.StringIO(text), [end])
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    start = 1
    for raw in reader:
        cells = [_cell_text(cell) for cell in raw]
        if raw == [end]:
            return
        if raw and raw[-1].endswith(end):
            raise csv.Error(f"line {start}: a quoted cell never ends")
        comment = raw and raw[0].startswith("# ")
        if not comment and not all(map(_HORIZONTAL_RULE.fullmatch, cells)):
            yield _Line(start, cells)
        start = reader.line_num + 1


def _cell_text(cell: str) -> str:
    """A cell without its padding, and without what kept it from becoming a formula."""
    cell = cell.strip()
    match = _FORMULA_GUARD.fullmatch(cell)
    if match is None:
        return cell
    return match[1] or match[2]
