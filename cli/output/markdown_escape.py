"""Putting users' text into Markdown code, where links, mentions and HTML have no effect."""

from __future__ import annotations

import re


def code_span(text: str) -> str:
    fence = _backticks_around(text, at_least=1)
    if "`" in text:
        # The spaces keep a backtick at either end of the text from joining the fence.
        return f"{fence} {text} {fence}"
    return f"{fence}{text}{fence}"


def code_block(text: str) -> str:
    fence = _backticks_around(text, at_least=3)
    return f"{fence}text\n{text}\n{fence}"


def _backticks_around(text: str, *, at_least: int) -> str:
    """Return more backticks than the text has in a row, so that the text cannot close them."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(longest + 1, at_least)
