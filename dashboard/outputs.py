"""A failure's output, as the page shows it."""

from __future__ import annotations

import re

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-~])")
"""A terminal's colours and cursor movements, its links and titles, and its character sets."""
_CAPTURED = re.compile(r"^-{2,80} Captured ", re.MULTILINE)

# Both count characters.
_MOST_IN_A_RUN = 8_000_000
_LEAST_IN_AN_OUTPUT = 2_000


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def output_limit(lengths: list[int]) -> int:
    """Return the length to cut a run's outputs to, so that together they fit `_MOST_IN_A_RUN`.

    The short outputs stay whole, and the long ones share the remaining characters equally.
    """
    remaining = _MOST_IN_A_RUN
    for index, length in enumerate(sorted(lengths)):
        equal_share = remaining // (len(lengths) - index)
        if length > equal_share:
            return max(equal_share, _LEAST_IN_AN_OUTPUT)
        remaining -= length
    return _MOST_IN_A_RUN


def shortened(output: str, limit: int) -> str:
    """Cut an output to about `limit` characters.

    The traceback matters more than what the test printed, so it may take three quarters of them.
    """
    if len(output) <= limit:
        return output
    heading = _CAPTURED.search(output)
    traceback_end = heading.start() if heading else len(output)
    traceback, printed = output[:traceback_end], output[traceback_end:]
    printed_limit = min(len(printed), max(limit - len(traceback), limit // 4))
    traceback_limit = limit - printed_limit
    return _without_middle(traceback, traceback_limit) + _without_middle(printed, printed_limit)


def _without_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    notice = f"[{len(text) - 2 * half:,} characters left out; the run's log has them]"
    return f"{text[:half]}\n{notice}\n{text[-half:]}"
