"""Timing files that do not begin as JSON or XML do."""

from __future__ import annotations

import re

from . import documents, lines, pytest_output, table
from .reading import InputFile, Reading

_KINDS_HINT = (
    "give JSON durations, JUnit XML, a pytest report log, `pytest --durations` output, "
    "a CSV of name and duration, or `name: 60s` lines"
)

# These hold names and numbers too, and would otherwise pass for a table or a list of tests.
_LOOKALIKES = (
    (r"Time ?\(%\)|Total Time \(ns\)|\.nsys-rep\b", "an Nsight Systems report of GPU kernels"),
    (r"(?i:avg[ _]time[ _]forward|avg forward time)", "an MXNet opperf report of operators"),
    (r"^Operator: \w+\.|^aten\.\w+\.\w+", "a trace of operator calls"),
    (r"^- op ?: ", "a map of operator names"),
)
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_JSON_START = re.compile(
    r"""^[ \t|>`]*(?:\w+ ?= ?)?(?=\{\s{0,200}"|\[\s{0,200}\[\s{0,200}")""", re.M
)


def read(source: InputFile) -> Reading:
    """Try each reader of text, from the most distinctive format to the least."""
    text = _COLOURS.sub("", source.plain_text())
    if not text.strip():
        raise source.error("is empty", hint=_KINDS_HINT)
    if reading := pytest_output.read(source, text):
        return reading
    for pattern, kind in _LOOKALIKES:
        if re.search(pattern, text[:100_000], re.MULTILINE):
            raise source.error(f"is {kind}, which holds no timings of tests", hint=_KINDS_HINT)
    for reader in (_pasted_json, table.read_with_header, lines.read, table.read_without_header):
        if reading := reader(source, text):
            return reading
    raise source.error("holds no timings in a form that shardctl knows", hint=_KINDS_HINT)


def _pasted_json(source: InputFile, text: str) -> Reading | None:
    """JSON copied from a web page, with a title, a code fence or table borders around it."""
    match = _JSON_START.search(text)
    if match is None:
        return None
    start = match.end()
    closing = "}" if text[start] == "{" else "]"
    end = text.rfind(closing) + 1
    if end <= start:  # The JSON is cut off, which the decoder will say.
        end = len(text)
    padding = "\n" * text.count("\n", 0, start)  # Keeps the line numbers in errors true.
    return documents.read(source, padding + text[start:end])
