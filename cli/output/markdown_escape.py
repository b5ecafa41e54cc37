"""Markdown's code spans and blocks, in which no link, mention or HTML comes alive."""

from __future__ import annotations

import re


def code_span(text: str) -> str:
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def code_block(text: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """More backticks than any run in the text, so that the text cannot close them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
