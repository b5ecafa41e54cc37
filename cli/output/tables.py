"""One table as text, JSON, Markdown or CSV."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...durations.formats.exporting import csv_text
from .markdown_escape import code_span
from .terminal import print_document, print_json, printable

FORMATS = ("table", "json", "markdown", "csv")

# Text of only these characters holds no Markdown, so it needs no code span.
_PLAIN_TEXT = re.compile(r"[A-Za-z\d ,.;:%()+-]*")


@dataclass(frozen=True)
class Column:
    key: str
    """The key of the value in each row, and the column's name in JSON and CSV."""
    title: str | None
    """The heading in text and Markdown. Without one, the column is only in JSON and CSV."""
    show: Callable[[Any], str] | None = None
    """Formats a number for text and Markdown. A column without it holds text."""


@dataclass
class Table:
    """Rows of values, and how to show them in each of the `FORMATS`."""

    name: str
    """The key of the rows in JSON."""
    title: str
    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    if_empty: str = "none"
    widest_key: str | None = None
    """The column with long values, by default the first. Text shows it last, without padding."""
    missing: str = ""
    """What text and Markdown show for a value of None."""
    remarks: Sequence[str] = ()
    """Lines that text and Markdown show under the table."""

    def keep_top(self, count: int | None) -> None:
        """Keep the first `count` rows, and say so in the title. 0 and None keep all rows."""
        if count and len(self.rows) > count:
            self.title += f" ({count:,} of {len(self.rows):,})"
            self.rows = self.rows[:count]

    def records(self) -> list[dict[str, Any]]:
        """Return the rows for JSON and CSV."""
        return [self._record(row) for row in self.rows]

    def _record(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return {column.key: _rounded(row[column.key]) for column in self.columns}


def print_tables(tables: Sequence[Table], output: str, **json_fields: object) -> None:
    """Print the tables in the format `output`. JSON also gets the `json_fields`."""
    if output == "json":
        records = {table.name: table.records() for table in tables}
        print_json({**json_fields, **records})
        return
    render = {"markdown": _as_markdown, "csv": _as_csv}.get(output, _as_text)
    print_document("\n".join(render(table) for table in tables))


def _rounded(value: object) -> object:
    return round(value, 6) if isinstance(value, float) else value


def _shown_columns(table: Table) -> list[Column]:
    """Return the columns for text and Markdown: those with a title and at least one value."""
    shown = []
    for column in table.columns:
        if column.title and any(row[column.key] is not None for row in table.rows):
            shown.append(column)
    return shown


def _cell(table: Table, column: Column, row: Mapping[str, Any]) -> str:
    value = row[column.key]
    if value is None:
        return table.missing
    if column.show:
        return column.show(value)
    return _one_line(str(value))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def _as_text(table: Table) -> str:
    title = _one_line(table.title)
    lines = [title, *_aligned_lines(table)] if table.rows else [f"{title}: {table.if_empty}"]
    lines += [_one_line(remark) for remark in table.remarks]
    return "\n".join(lines) + "\n"


def _aligned_lines(table: Table) -> list[str]:
    """Return the headings and the rows, with numbers aligned right and text aligned left."""
    widest_key = table.widest_key or table.columns[0].key
    columns = sorted(_shown_columns(table), key=lambda column: column.key == widest_key)
    grid = [[column.title or "" for column in columns]]
    for row in table.rows:
        grid.append([_cell(table, column, row) for column in columns])
    for index, column in enumerate(columns[:-1]):
        width = max(len(cells[index]) for cells in grid)
        pad = str.rjust if column.show else str.ljust
        for cells in grid:
            cells[index] = pad(cells[index], width)
    return ["  ".join(cells) for cells in grid]


def _as_markdown(table: Table) -> str:
    title = f"**{_markdown_prose(table.title)}**"
    remarks = "".join(f"\n{_markdown_prose(remark)}\n" for remark in table.remarks)
    if not table.rows:
        return f"{title}: {table.if_empty}\n{remarks}"
    columns = _shown_columns(table)
    headings = [column.title or "" for column in columns]
    alignments = ["---:" if column.show else "---" for column in columns]
    grid = [headings, alignments]
    for row in table.rows:
        grid.append([_markdown_cell(table, column, row) for column in columns])
    body = "".join(f"| {' | '.join(cells)} |\n" for cells in grid)
    return f"{title}\n\n{body}{remarks}"


def _markdown_cell(table: Table, column: Column, row: Mapping[str, Any]) -> str:
    text = _cell(table, column, row)
    return text if column.show else _markdown_code(text)


def _markdown_prose(text: str) -> str:
    """Put the text in a code span only if a name in it could be read as Markdown."""
    if _PLAIN_TEXT.fullmatch(text):
        return text
    return _markdown_code(_one_line(text))


def _markdown_code(text: str) -> str:
    if not text:
        return ""
    # A pipe would end the cell, so escape it. Also double the backslashes before it, because
    # parsers differ on whether one of those undoes the escape.
    return code_span(re.sub(r"(\\*)\|", r"\1\1\\|", text))


def _as_csv(table: Table) -> str:
    header = [column.key for column in table.columns]
    return csv_text(header, [record.values() for record in table.records()])
