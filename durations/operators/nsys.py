"""The kernel summary of Nsight Systems, as text or CSV, alone or inside a longer log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..errors import ShardctlError, quote
from ..files import as_unicode, as_utf8
from ..formats.reading import InputFile
from .cells import (
    DELIMITERS,
    LARGEST_FIGURE,
    lines_of,
    nanoseconds_in,
    number,
    shows_decimal_comma,
    split,
)
from .records import Kernel, KernelProfile

HINT = "make one with `nsys stats --report cuda_gpu_kern_sum REPORT` (gpukernsum before 2023)"

_FIELDS = {
    "share": ("time", "timepercent"),
    "total": ("totaltime",),
    "calls": ("instances",),
    "min": ("min", "minimum"),
    "max": ("max", "maximum"),
    "name": ("name", "kernelname"),
}
"""The columns that are read, each with the keys that releases of Nsight Systems give it."""
_OTHER_REPORTS = {
    "nvtxrange": "kernels by NVTX range (nvtx_kern_sum), in which nested ranges repeat a kernel",
    "range": "NVTX ranges",
    "numcalls": "API or system calls",
    "category": "kernels mixed with other operations",
    "operation": "memory operations",
}
"""A column that only another report has, and what that report lists."""
_TITLE = re.compile(
    r"(?:total time|num calls|nvtx range|kernel name|\w+)(?: ?\([^()]{1,9}\))?", re.I
)
_DIMENSIONS = ("gridxyz", "blockxyz")
_RULE = re.compile(r"[-=+:|\s]+")
_TOTAL_TIME = re.compile("total[ _]?time", re.IGNORECASE)


@dataclass
class _TableHeader:
    line: int
    titles: list[str]
    keys: list[str]
    """Each title in lower case, without its unit, spaces and punctuation."""
    delimiter: str | None
    """None for a table that is aligned with spaces."""

    def column_of(self, field: str) -> int | None:
        for column, key in enumerate(self.keys):
            if key in _FIELDS[field]:
                return column
        return None

    @property
    def other_report(self) -> str | None:
        """What the table lists, if it is not the kernel summary."""
        for key, listed in _OTHER_REPORTS.items():
            if key in self.keys:
                return listed
        for field in ("calls", "name"):
            if self.column_of(field) is None:
                return f"times without the kernels' {field}"
        return None

    def cells(self, line: str) -> list[str]:
        if self.delimiter:
            return split(line, self.delimiter)
        # Only the name, which is last, has spaces in it; a grid or block is three numbers.
        last_column = self.column_of("name") or len(self.keys)
        widths = [3 if key in _DIMENSIONS else 1 for key in self.keys[: last_column + 1]]
        words = iter(line.split(maxsplit=sum(widths) - 1))
        return [" ".join(islice(words, width)).strip() for width in widths]


class _TableRow(NamedTuple):
    line: int
    cells: list[str]


def is_nsys(data: bytes) -> bool:
    """Whether a file looks like a report of Nsight Systems, which other commands turn away."""
    data = as_utf8(data)
    return b"Total Time (ns)" in data and re.search(rb"\b(Instances|Kern Inst)\b", data) is not None


def read_nsys(source: InputFile) -> KernelProfile:
    """Read the last kernel summary in a file."""
    if source.data.startswith((b"SQLite format", b"NVIDIA Tegra Profiler")):
        raise source.error("is a recording, not its kernel summary", hint=HINT)
    lines = lines_of(source.plain_text())
    header = _summary_header(source, lines)
    rows = list(_rows(source, header, lines))
    if not rows:
        raise source.error(f"line {header.line}: the kernel summary has no rows", hint=HINT)
    decimal_comma = _has_decimal_comma(header, rows)
    kernels = [_kernel(source, header, row, decimal_comma) for row in rows]
    _check_shares(source, header, rows, decimal_comma)
    kernels.sort(key=lambda kernel: -kernel.total_ns)
    return KernelProfile("nsys", kernels, as_unicode(source.path.name))


def _summary_header(source: InputFile, lines: list[str]) -> _TableHeader:
    headers = []
    for line_number, line in enumerate(lines, 1):
        if header := _parse_header(line_number, line):
            headers.append(header)
    summaries = [header for header in headers if header.other_report is None]
    if not summaries:
        raise _refusal(source, lines, headers)
    if len(summaries) > 1:
        source.warn(
            f"{source.path}: has {len(summaries)} kernel summaries; read the last, "
            f"at line {summaries[-1].line}"
        )
    return summaries[-1]


def _has_decimal_comma(header: _TableHeader, rows: list[_TableRow]) -> bool:
    name_column = header.column_of("name")
    for row in rows:
        for column, cell in enumerate(row.cells):
            if column != name_column and shows_decimal_comma(cell):
                return True
    return False


def _parse_header(line_number: int, line: str) -> _TableHeader | None:
    if len(line) > 2000 or not _TOTAL_TIME.search(line):
        return None
    if any(delimiter in line for delimiter in DELIMITERS):
        delimiter = max(DELIMITERS, key=line.count)
        titles = split(line, delimiter)
    else:
        delimiter = None
        titles = _TITLE.findall(line)
    keys = [re.sub(r"\(.*|_[nmu]?s$|[^a-z]", "", title.lower()) for title in titles]
    is_table = "totaltime" in keys and any(key.startswith(("av", "inst", "min")) for key in keys)
    return _TableHeader(line_number, titles, keys, delimiter) if is_table else None


def _rows(source: InputFile, header: _TableHeader, lines: list[str]) -> Iterator[_TableRow]:
    """The table ends at other text, unless that is one line between two of its rows."""
    columns = len([key for key in header.keys if key])
    least_figures = max(columns - 4, 2)  # A name, a grid and a block are no single numbers.
    stray_lines: list[int] = []
    for line_number, line in enumerate(lines[header.line :], header.line + 1):
        cells = header.cells(line)
        if not any(cells) or _RULE.fullmatch(line) or line.startswith("# "):
            continue
        if _parse_header(line_number, line) or len(stray_lines) > 1:
            return
        figures = sum(number(cell) is not None or shows_decimal_comma(cell) for cell in cells)
        if figures < least_figures:
            stray_lines.append(line_number)
            continue
        if stray_lines:
            stray = stray_lines.pop()
            source.warn(f"{source.path}: line {stray} is no row of the table; passed over")
        yield _TableRow(line_number, cells)


def _kernel(source: InputFile, header: _TableHeader, row: _TableRow, decimal_comma: bool) -> Kernel:
    def text(field: str) -> str:
        column = header.column_of(field) or 0
        if column >= len(row.cells) or not row.cells[column]:
            title = header.titles[column]
            raise source.error(f"line {row.line}: the row lacks its {title}", hint=HINT)
        return row.cells[column]

    def figure(field: str) -> int:
        title = header.titles[header.column_of(field) or 0]
        value = number(text(field), decimal_comma=decimal_comma)
        scale = nanoseconds_in(title, default=1)
        if value is None or value * scale > LARGEST_FIGURE:
            raise source.error(
                f"line {row.line}: {title} is {quote(text(field), 80)}", hint="give a number there"
            )
        return round(value * scale)

    def optional_figure(field: str) -> int | None:
        return None if header.column_of(field) is None else figure(field)

    min_ns = optional_figure("min")
    max_ns = optional_figure("max")
    return Kernel(text("name"), figure("calls"), figure("total"), min_ns, max_ns)


def _check_shares(
    source: InputFile, header: _TableHeader, rows: list[_TableRow], decimal_comma: bool
) -> None:
    """Warn if the rows' percentages show that the table was cut short."""
    column = header.column_of("share")
    if column is None:
        return
    cells = (row.cells[column].rstrip("% ") for row in rows if column < len(row.cells))
    shown = sum(number(cell, decimal_comma=decimal_comma) or 0 for cell in cells)
    if shown < 99 - 0.1 * len(rows):  # Each percentage is rounded to a tenth.
        source.warn(
            f"{source.path}: its rows make up {shown:.1f}% of the kernel time, so some are "
            "missing; the shares shown are among those present"
        )


def _refusal(source: InputFile, lines: list[str], headers: list[_TableHeader]) -> ShardctlError:
    if headers:
        return source.error(
            f"line {headers[0].line}: is another report, not the kernel summary: "
            f"it lists {headers[0].other_report}",
            hint=HINT,
        )
    for line_number, line in enumerate(lines, 1):
        if line.startswith(("ERROR:", "SKIPPED:")):
            problem = f"holds no kernel table; line {line_number} says {quote(line)}"
            return source.error(problem, hint=HINT)
    return source.error("holds no kernel table of Nsight Systems", hint=HINT)
