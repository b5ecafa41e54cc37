"""Timing files of every kind that shardctl reads, recognised by their content.

A reader is imported when a file needs it, since every shard starts by reading its durations.
"""

from __future__ import annotations

import re
from pathlib import Path

from .. import jsonio
from ..errors import Warn
from ..files import as_utf8, read_bytes
from ..store.contents import StoreContents
from ..store.plain import read_numbers
from ..store.store_file import parse_durations
from .reading import PLAIN, InputFile, Reading

__all__ = ["InputFile", "Reading", "is_own_file", "read_durations", "read_timings"]

_OBJECT = re.compile(rb"\s*\{")
_REPORT_LOG = re.compile(r'\s*\{[^\n]{0,100000}?"\$report_type"', re.ASCII)
# A log's first line may begin with "[" too, so a list must go on as only JSON does.
_JSON = re.compile(r'\s*(?:\{|\[\s*(?:[\[\]{"]|[\d.]+\s*[,\]]\s*(?:[\d"]|\Z)|\Z))', re.ASCII)
_XML = re.compile(
    r"\s*(?:<!--(?:(?!-->).)*-->\s*)*<(?:\?xml|!DOCTYPE|[A-Za-z][\w:.-]*[\s/>])",
    re.ASCII | re.DOTALL,
)


def read_durations(
    path: Path, *, select: str | None = None, warn: Warn, root: Path = Path()
) -> StoreContents | dict[str, float]:
    """One of shardctl's own stores, or ``{name: seconds}`` from any other timing file.

    `root` is the checkout, whose files help to turn JUnit's class names back into ids.
    """
    data = read_bytes(path)
    if is_own_file(data):
        return parse_durations(as_utf8(data), path)
    return read_timings(InputFile(path, data, warn, select, root)).seconds


def is_own_file(data: bytes) -> bool:
    """Whether the data is in one of shardctl's own formats, such as a store or a run log."""
    data = as_utf8(data)
    return _OBJECT.match(data) is not None and jsonio.own_format(data) is not None


def read_timings(source: InputFile) -> Reading:
    """Read a timing file that another tool, or a person, has written."""
    reading = _recognise_and_read(source)
    if source.select is not None and reading.selected is None:
        source.warn(f"{source.path}: has no jobs for --select to choose from; read all of it")
    return reading


def _recognise_and_read(source: InputFile) -> Reading:
    # The usual file, a number for each name, is parsed straight from its bytes.
    seconds = read_numbers(source.data)
    if seconds is not None:
        return Reading(PLAIN, seconds)
    if _REPORT_LOG.match(source.text):
        from . import reportlog

        return reportlog.read(source)
    if _JSON.match(source.text):
        from . import documents

        return documents.read(source, source.text)
    if _XML.match(source.text[:100_000]):
        from . import junit

        return junit.read(source)
    from . import text

    return text.read(source)
