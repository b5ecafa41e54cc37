"""CSV and TSV of name and duration, as spreadsheets save them, and Markdown tables."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ..store.contents import FAILED, FLAKY, PASSED, SKIPPED
from .classnames import Namer
from .columns import Columns, columns_of
from .reading import InputFile, Reading
from .rows import Row, is_time, is_total, tally

_DELIMITERS = "\t;,|"
_HEAD_ROWS = 30
_HEAD_CHARACTERS = 1 << 17
_OUTCOMES = {"fail": FAILED, "erro": FAILED, "skip": SKIPPED, "xfai": SKIPPED, "flak": FLAKY}
_RULE = re.compile(r"[-=:+ ]*")
_AS_TEXT = re.compile(r"""'('*\s*[-+=@].*)|="(.*)\"""", re.DOTALL)

_Line = tuple[int, list[str]]


def read_with_header(source: InputFile, text: str) -> Reading | None:
    for delimiter in _DELIMITERS:
        head = _head(text, delimiter)
        for at, (_, cells) in enumerate(head):
            below = head[at + 1][1] if head[at + 1 :] else []
            if columns := columns_of(source, cells, below):
                lines = islice(_lines(text, delimiter), at + 1, None)
                return _read(source, (line for line in lines if line[1] != cells), columns)
    return None


def read_without_header(source: InputFile, text: str) -> Reading | None:
    """Two columns, of which one holds durations, under any titles or unknown headings."""
    for delimiter in _DELIMITERS:
        head = _head(text, delimiter)
        shapes = [_shape(cells) for _, cells in head]
        columns = next(filter(None, shapes), None)
        if columns and shapes.count(columns) * 2 >= len(head):
            start = shapes.index(columns)
            # A name that has lost its time is a row to warn about, not a title.
            while start and re.search(r"::|^test_", "".join(head[start - 1][1])):
                start -= 1
            return _read(source, islice(_lines(text, delimiter), start, None), columns)
    if any(sum(map(is_time, cells)) > 1 for d in _DELIMITERS for _, cells in _head(text, d)[-1:]):
        raise source.error(
            "is ambiguous: it has several columns of numbers, and no heading tells them apart",
            hint='head one column "name" and one "duration"',
        )
    return None


def _shape(cells: list[str]) -> Columns | None:
    filled = [at for at, cell in enumerate(cells) if cell]
    times = [at for at in filled if is_time(cells[at])]
    if len(filled) != 2 or len(times) != 1:
        return None
    return Columns(sum(filled) - times[0], times[0], filled[-1] + 1)


def _read(source: InputFile, lines: Iterable[_Line], columns: Columns) -> Reading:
    namer = Namer(source)
    try:
        rows = [_row(source, line, columns, namer) for line in lines]
    except csv.Error as error:
        raise source.error(f"is damaged: {error}", hint="close the open quotation mark") from error
    return tally(source, "table", list(filter(None, rows)), scale=columns.scale)


def _row(source: InputFile, line: _Line, columns: Columns, namer: Namer) -> Row | None:
    number, cells = line
    if any(cells[columns.width :]):
        raise source.error(
            f"line {number}: has more cells than the table has columns",
            hint="put names and numbers that hold the separator in double quotes",
        )
    name, time, classname, file, outcome = (
        cells[at] if at is not None and at < len(cells) else ""
        for at in (columns.name, columns.time, columns.classname, columns.file, columns.outcome)
    )
    if is_total(name) or (not name and (not time or any(map(is_total, cells)))):
        return None
    if not name:
        source.warn(f"{source.path}: line {number}: left out a duration without a name")
        return None
    if "::" not in name:
        name = namer.name(classname, name, file)
    return Row(name, time, _OUTCOMES.get(outcome[:4].lower(), PASSED), number)


def _head(text: str, delimiter: str) -> list[_Line]:
    lines: list[_Line] = []
    try:
        lines.extend(islice(_lines(text[:_HEAD_CHARACTERS], delimiter), _HEAD_ROWS))
    except csv.Error:
        return lines  # Another delimiter, or damage that reading the table will name.
    return lines


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    # An open quote swallows the rest of the file, and with it this last line.
    end = "\0"
    stream = chain(io.StringIO(text), [end])
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    start = 1
    for raw in reader:
        cells = [_text(cell) for cell in raw]
        if raw == [end]:
            return
        if raw and raw[-1].endswith(end):
            raise csv.Error(f"line {start}: a quoted cell never ends")
        comment = raw and raw[0].startswith("# ")
        if not comment and not all(map(_RULE.fullmatch, cells)):
            yield start, cells
        start = reader.line_num + 1


def _text(cell: str) -> str:
    """A cell without its padding, and without what kept it from becoming a formula."""
    match = _AS_TEXT.fullmatch(cell := cell.strip())
    return (match[1] or match[2]) if match else cell
