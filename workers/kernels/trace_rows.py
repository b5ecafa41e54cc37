"""Splitting the text of a trace into rows, whether it is a log, JSON, CSV or a pasted table."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...durations.errors import quote
from .grammar import OPERATOR, Malformed, parse_operator

_HEADING = re.compile(r"^[ \t]*Operator:(.*)", re.MULTILINE)
_COUNTED = re.compile(r"^[ \t]*cnt:[ \t]*(\d{1,18})[ \t]*,(.*)", re.MULTILINE)
_COLUMNS = {
    "operator": ("operatorname", "operator", "op", "opname"),
    "model": ("usedinmodel", "model", "modelname"),
    "arguments": ("args", "arguments", "inputs"),
    "count": ("cnt", "count", "calls"),
}
"""The headers of each field, the best first. The fields are in the order of `TraceRow`."""
_JSON_SEPARATORS = re.compile(r"[\s,]*")


class TraceRow(NamedTuple):
    """One recorded call, still as text. The model and the count may be empty."""

    line: int
    operator: str
    model: str
    arguments: str
    count_text: str = ""


class BadTraceLine(Exception):
    """A line cannot be read. Whoever catches this adds the name of the file."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(line, problem)
        self.line = line
        self.problem = problem


def split_rows(text: str) -> Iterable[TraceRow]:
    """Recognise the form of a trace by its content, and return its rows."""
    # Text copied from a web page has no-break spaces, or stands in a code fence.
    text = re.sub(r"(?m)^```\w*$", "", text.replace("\xa0", " "))
    lines = text.split("\n")
    content = []  # The lines that are neither blank nor comments, with their numbers.
    for number, line in enumerate(lines, 1):
        stripped = line.strip()
        if stripped and not stripped.startswith(("#", "//")):
            content.append((number, stripped))
    if _HEADING.search(text) or _COUNTED.search(text):
        return _log_rows(content)
    if re.match(r"\s*\[\s*\{", text):
        return _json_array_rows(text)
    if content and content[0][1].startswith("{"):
        return [_json_row(number, _json(number, line)) for number, line in content]
    return _delimited_rows(lines) or _pasted_rows(content)


def _log_rows(content: list[tuple[int, str]]) -> Iterator[TraceRow]:
    """The rows of a log, in which each "Operator:" line is followed by that operator's calls."""
    operator = None
    for number, line in content:
        if heading := _HEADING.match(line):
            try:
                operator = parse_operator(heading[1])
            except Malformed as error:
                raise BadTraceLine(number, str(error)) from error
        elif operator and (counted := _COUNTED.match(line)):
            yield TraceRow(number, operator, "", counted[2], counted[1])
        elif operator:
            raise BadTraceLine(
                number, f'{quote(line, 80)} is neither "Operator: ..." nor "cnt: N, ..."'
            )
        elif line.startswith("cnt:"):
            raise BadTraceLine(number, 'a call stands before the first "Operator:" line')


def _json(first_line: int, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise BadTraceLine(line, f"is not valid JSON: {getattr(error, 'msg', error)}") from error


def _json_array_rows(text: str) -> Iterator[TraceRow]:
    _json(1, text)  # This raises the error for invalid JSON.
    # The records are decoded again one by one, to learn the line of each.
    position = text.index("[") + 1
    line = text.count("\n", 0, position) + 1
    while separators := _JSON_SEPARATORS.match(text, position):
        start = separators.end()
        if text[start] == "]":
            return
        line += text.count("\n", position, start)
        record, position = json.JSONDecoder().raw_decode(text, start)
        yield _json_row(line, record)
        line += text.count("\n", start, position)


def _json_row(line: int, record: object) -> TraceRow:
    if isinstance(record, dict):
        columns = _columns(list(record))
        if columns:
            cells = ["" if value is None else str(value) for value in record.values()]
            return _row(line, columns, cells)
    raise BadTraceLine(line, 'is not an object with "operator name" and "args"')


def _columns(header: Sequence[str]) -> dict[str, int] | None:
    """The index of each field's column, or None if these cells are no header."""
    names = [re.sub(r"[^a-z]", "", cell.lower()) for cell in header]
    columns = {}
    for field, spellings in _COLUMNS.items():
        for spelling in spellings:
            if spelling in names:
                columns[field] = names.index(spelling)
                break
    if "operator" not in columns or "arguments" not in columns:
        return None
    return columns


def _row(line: int, columns: dict[str, int], cells: Sequence[str]) -> TraceRow:
    if len(cells) <= max(columns["operator"], columns["arguments"]):
        raise BadTraceLine(line, "the row lacks its operator or its arguments")
    fields = {field: cells[i] for field, i in columns.items() if i < len(cells)}
    return TraceRow(line, *(fields.get(field, "") for field in _COLUMNS))


def _delimited_rows(lines: list[str]) -> list[TraceRow]:
    """The rows of a CSV or TSV table, which may lie under a title or lack its header."""
    for start, line in enumerate(lines[:100]):
        for delimiter in ",;\t":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            columns = _columns(cells)
            if len(cells) == 3 and OPERATOR.fullmatch(cells[0]) and cells[2].startswith("("):
                columns = {"operator": 0, "model": 1, "arguments": 2}
            if columns:
                return list(_csv_rows(lines, start, delimiter, columns))
    return []


def _csv_rows(
    lines: list[str], start: int, delimiter: str, columns: dict[str, int]
) -> Iterator[TraceRow]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    number = start + 1
    try:
        for cells in reader:
            is_blank = not "".join(cells).strip()
            # Tables that were joined repeat their header.
            if not is_blank and not cells[0].startswith("#") and not _columns(cells):
                yield _row(number, columns, cells)
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise BadTraceLine(number, f"is not valid CSV: {error}") from error


def _pasted_rows(content: list[tuple[int, str]]) -> Iterator[TraceRow]:
    """The rows of a table that was copied from a page, with the page's text around it.

    A cell ends at a bar or at the end of a line. Each row has an operator, a model and arguments.
    """
    cells = []
    cell_lines = []
    for number, line in content:
        for part in line.split("|"):
            if cell := part.strip(" \t`"):
                cells.append(cell)
                cell_lines.append(number)
    in_table = [i for i, cell in enumerate(cells) if cell.startswith(("aten.", "aten::", "(("))]
    if not in_table:
        return
    first = in_table[0]
    if cells[first].startswith("(("):
        # A row of another namespace shows only by its arguments, which are its third cell.
        first = max(0, first - 2)
    for start in range(first, in_table[-1] + 1, 3):
        operator, *rest = cells[start : start + 3]
        number = cell_lines[start]
        if not OPERATOR.fullmatch(operator):
            raise BadTraceLine(number, f"{quote(operator, 80)} stands where an operator should")
        if len(rest) < 2:
            raise BadTraceLine(number, "the row lacks its model or its arguments")
        model, arguments = rest
        yield TraceRow(cell_lines[start + 2], operator, model, arguments)
