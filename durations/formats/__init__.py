"""Timing files of every kind that shardctl reads, recognised by their content.

A reader is imported when a file needs it, since every shard starts by reading its durations.
"""

from __future__ import annotations

import re
from pathlib import Path

from .. import jsonio
from ..errors import Warn
from ..files import read_utf8
from ..store.contents import StoreContents
from ..store.plain import read_numbers
from ..store.store_file import parse_durations
from .reading import PLAIN, InputFile, Reading

__all__ = ["InputFile", "Reading", "is_own_file", "read_durations", "read_timings"]

_OBJECT = re.compile(rb"\s*\{")
_REPORT_LOG = re.compile(rb'\s*\{[^\n]{0,100000}?"\$report_type"')
_JSON = re.compile(rb'\s*(?:\{|\[\s*(?:[\[\]{"]|[\d.]+\s*[,\]]\s*(?:[\d"]|\Z)|\Z))')
_XML = re.compile(
    rb"\s*(?:<!--(?:(?!-->).)*-->\s*)*<(?:\?xml|!DOCTYPE|[A-Za-z][\w:.-]*[\s/>])", re.S
)


def read_durations(
    path: Path, *, select: str | None = None, warn: Warn, root: Path = Path()
) -> StoreContents | dict[str, float]:
    """One of shardctl's own stores, or ``{name: seconds}`` from any other timing file.

    `root` is the checkout, whose files help to turn JUnit's class names back into ids.
    """
    data = read_utf8(path)
    if is_own_file(data):
        return parse_durations(data, path)
    return read_timings(InputFile(path, data, warn, select, root)).seconds


def is_own_file(data: bytes) -> bool:
    return _OBJECT.match(data) is not None and jsonio.own_format(data) is not None


def read_timings(source: InputFile) -> Reading:
    """Read a timing file that another tool, or a person, has written."""
    reading = _recognise(source)
    if source.select is not None and reading.selected is None:
        source.warn(f"{source.path}: has no jobs for --select to choose from; read all of it")
    return reading


def _recognise(source: InputFile) -> Reading:
    if (seconds := read_numbers(source.data)) is not None:
        return Reading(PLAIN, seconds)
    if _REPORT_LOG.match(source.data):
        from . import reportlog

        return reportlog.read(source)
    if _JSON.match(source.data):
        from . import documents

        return documents.read(source, source.data)
    if _XML.match(source.data[:100_000]):
        from . import junit

        return junit.read(source)
    from . import text

    return text.read(source)
