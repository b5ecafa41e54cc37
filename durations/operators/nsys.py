"""The kernel summary of Nsight Systems, as text or CSV, alone or inside a longer log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import ShardctlError, quote
from ..files import as_unicode, as_utf8
from ..formats.reading import InputFile
from .cells import DELIMITERS, lines_of, nanoseconds_in, number, shows_decimal_comma, split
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
_OTHER_REPORTS = {
    "nvtxrange": "kernels by NVTX range (nvtx_kern_sum), in which nested ranges repeat a kernel",
    "range": "NVTX ranges",
    "numcalls": "API or system calls",
    "category": "kernels mixed with other operations",
    "operation": "memory operations",
}
_TITLE = re.compile(
    r"(?:total time|num calls|nvtx range|kernel name|\w+)(?: ?\([^()]{1,9}\))?", re.I
)
_DIMENSIONS = ("gridxyz", "blockxyz")
_RULE = re.compile(r"[-=+:|\s]+")
_TOTAL_TIME = re.compile("total[ _]?time", re.IGNORECASE)


@dataclass
class _Header:
    line: int
    titles: list[str]
    keys: list[str]
    delimiter: str | None

    def place(self, field: str) -> int | None:
        return next((at for at, key in enumerate(self.keys) if key in _FIELDS[field]), None)

    @property
    def other_report(self) -> str | None:
        if found := next((what for key, what in _OTHER_REPORTS.items() if key in self.keys), None):
            return found
        lacking = [field for field in ("calls", "name") if self.place(field) is None]
        return f"times without the kernels' {lacking[0]}" if lacking else None

    def cells(self, line: str) -> list[str]:
        if self.delimiter:
            return split(line, self.delimiter)
        # Only the name, which is last, has spaces in it; a grid or block is three numbers.
        keys = self.keys[: (self.place("name") or len(self.keys)) + 1]
        widths = [3 if key in _DIMENSIONS else 1 for key in keys]
        words = iter(line.split(None, sum(widths) - 1))
        return [" ".join(next(words, "") for _ in range(width)).strip() for width in widths]


def is_nsys(data: bytes) -> bool:
    data = as_utf8(data)
    return b"Total Time (ns)" in data and re.search(rb"\b(Instances|Kern Inst)\b", data) is not None


def read_nsys(source: InputFile) -> KernelProfile:
    if source.data.startswith((b"SQLite format", b"NVIDIA Tegra Profiler")):
        raise source.error("is a recording, not its kernel summary", hint=HINT)
    lines = lines_of(source.plain_text())
    headers = [found for at, line in enumerate(lines, 1) if (found := _header(at, line))]
    ours = [header for header in headers if header.other_report is None]
    if not ours:
        raise _refusal(source, lines, headers)
    if len(ours) > 1:
        source.warn(
            f"{source.path}: has {len(ours)} kernel summaries; read the last, "
            f"at line {ours[-1].line}"
        )
    header = ours[-1]
    rows = list(_rows(source, header, lines))
    if not rows:
        raise source.error(f"line {header.line}: the kernel summary has no rows", hint=HINT)
    figures = (c for _, cells in rows for at, c in enumerate(cells) if at != header.place("name"))
    comma = any(map(shows_decimal_comma, figures))
    kernels = [_kernel(source, header, at, cells, comma) for at, cells in rows]
    _check_shares(source, header, [cells for _, cells in rows], comma)
    kernels.sort(key=lambda kernel: -kernel.total_ns)
    return KernelProfile("nsys", kernels, as_unicode(source.path.name))


def _header(at: int, line: str) -> _Header | None:
    if len(line) > 2000 or not _TOTAL_TIME.search(line):
        return None
    delimiter = max(DELIMITERS, key=line.count) if any(d in line for d in DELIMITERS) else None
    titles = split(line, delimiter) if delimiter else _TITLE.findall(line)
    keys = [re.sub(r"\(.*|_[nmu]?s$|[^a-z]", "", title.lower()) for title in titles]
    is_table = "totaltime" in keys and any(key.startswith(("av", "inst", "min")) for key in keys)
    return _Header(at, titles, keys, delimiter) if is_table else None


def _rows(source: InputFile, header: _Header, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The table ends at other text, unless that stands between two of its rows."""
    stray: list[int] = []
    for at, line in enumerate(lines[header.line :], header.line + 1):
        cells = header.cells(line)
        if not any(cells) or _RULE.fullmatch(line) or line.startswith("# "):
            continue
        if _header(at, line) or len(stray) > 1:
            return
        figures = sum(number(cell) is not None or shows_decimal_comma(cell) for cell in cells)
        if figures < max(len(list(filter(None, header.keys))) - 4, 2):
            stray.append(at)
            continue
        if stray:
            source.warn(f"{source.path}: line {stray.pop()} is no row of the table; passed over")
        yield at, cells


def _kernel(source: InputFile, header: _Header, at: int, cells: list[str], comma: bool) -> Kernel:
    def text(field: str) -> str:
        place = header.place(field) or 0
        if place >= len(cells) or not cells[place]:
            raise source.error(f"line {at}: the row lacks its {header.titles[place]}", hint=HINT)
        return cells[place]

    def figure(field: str) -> int:
        title = header.titles[header.place(field) or 0]
        value = number(text(field), decimal_comma=comma)
        if value is None or (value := value * nanoseconds_in(title, 1)) > 1e18:
            raise source.error(
                f"line {at}: {title} is {quote(text(field), 80)}", hint="give a number there"
            )
        return round(value)

    least, most = (None if header.place(f) is None else figure(f) for f in ("min", "max"))
    return Kernel(text("name"), figure("calls"), figure("total"), least, most)


def _check_shares(source: InputFile, header: _Header, rows: list[list[str]], comma: bool) -> None:
    place = header.place("share")
    if place is None:
        return
    cells = (row[place].rstrip("% ") for row in rows if place < len(row))
    shown = sum(number(cell, decimal_comma=comma) or 0 for cell in cells)
    if shown < 99 - 0.1 * len(rows):
        source.warn(
            f"{source.path}: its rows make up {shown:.1f}% of the kernel time, so some are "
            "missing; the shares shown are among those present"
        )


def _refusal(source: InputFile, lines: list[str], headers: list[_Header]) -> ShardctlError:
    if headers:
        return source.error(
            f"line {headers[0].line}: is another report, not the kernel summary: "
            f"it lists {headers[0].other_report}",
            hint=HINT,
        )
    for at, line in enumerate(lines, 1):
        if line.startswith(("ERROR:", "SKIPPED:")):
            return source.error(f"holds no kernel table; line {at} says {quote(line)}", hint=HINT)
    return source.error("holds no kernel table of Nsight Systems", hint=HINT)
