"""One table as text, JSON, Markdown or CSV."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click

from ...durations.formats.exporting import csv_text
from .markdown_escape import code_span
from .terminal import print_json, printable

FORMATS = ("table", "json", "markdown", "csv")

_PLAIN = re.compile(r"[A-Za-z\d ,.;:%()+-]*")


@dataclass(frozen=True)
class Column:
    key: str
    """In JSON and CSV, which hold the values as they are."""
    title: str | None
    """For people; None leaves the column to programs."""
    show: Callable[[Any], str] | None = None
    """How people see a number. Without it the value is text."""


@dataclass
class Table:
    name: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    if_empty: str = "none"
    long: str | None = None
    """The column that goes last in text, where it pushes nothing aside; else the first does."""
    missing: str = ""
    """What people see for None."""
    remarks: Sequence[str] = ()
    """Lines for people, under the table."""

    def cut(self, top: int | None) -> None:
        if top and len(self.rows) > top:
            self.title += f" ({top:,} of {len(self.rows):,})"
            self.rows = self.rows[:top]

    def records(self) -> list[dict[str, Any]]:
        return [{c.key: _tidy(row[c.key]) for c in self.columns} for row in self.rows]


def print_tables(tables: Sequence[Table], output: str, **facts: object) -> None:
    """`facts` go into the JSON, beside each table's rows under its name."""
    if output == "json":
        print_json({**facts, **{table.name: table.records() for table in tables}})
        return
    text = "\n".join(map({"markdown": _markdown, "csv": _csv}.get(output, _text), tables))
    click.echo(printable(text) if sys.stdout.isatty() else text.encode(), nl=False)


def _tidy(value: object) -> object:
    return round(value, 6) if isinstance(value, float) else value


def _for_people(table: Table) -> list[Column]:
    return [c for c in table.columns if c.title and any(r[c.key] is not None for r in table.rows)]


def _cell(table: Table, column: Column, row: Mapping[str, Any]) -> str:
    value = row[column.key]
    if value is None:
        return table.missing
    return column.show(value) if column.show else _one_line(str(value))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def _text(table: Table) -> str:
    title, remarks = _one_line(table.title), list(map(_one_line, table.remarks))
    if not table.rows:
        return "".join(f"{line}\n" for line in (f"{title}: {table.if_empty}", *remarks))
    long = table.long or table.columns[0].key
    columns = sorted(_for_people(table), key=lambda column: column.key == long)
    lines = [[c.title or "" for c in columns]]
    lines += [[_cell(table, c, row) for c in columns] for row in table.rows]
    for at, column in enumerate(columns[:-1]):
        width = max(len(line[at]) for line in lines)
        for line in lines:
            line[at] = line[at].rjust(width) if column.show else line[at].ljust(width)
    return "".join(f"{line}\n" for line in (title, *map("  ".join, lines), *remarks))


def _markdown(table: Table) -> str:
    title = f"**{_prose(table.title)}**"
    remarks = "".join(f"\n{_prose(remark)}\n" for remark in table.remarks)
    if not table.rows:
        return f"{title}: {table.if_empty}\n{remarks}"
    columns = _for_people(table)
    lines = [[c.title or "" for c in columns], ["---:" if c.show else "---" for c in columns]]
    for row in table.rows:
        cells = [(c, _cell(table, c, row)) for c in columns]
        lines.append([text if column.show else _code(text) for column, text in cells])
    return f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + remarks


def _prose(text: str) -> str:
    """Words stay words, unless a user's name among them could come alive."""
    return text if _PLAIN.fullmatch(text) else _code(_one_line(text))


def _code(text: str) -> str:
    # Parsers differ on whether a backslash before an escaped pipe undoes it.
    return text and code_span(re.sub(r"(\\*)\|", r"\1\1\\|", text))


def _csv(table: Table) -> str:
    return csv_text((column.key for column in table.columns), map(dict.values, table.records()))
