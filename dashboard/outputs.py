"""A failure's output, as the page shows it."""

from __future__ import annotations

import re

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-~])")
"""A terminal's colours and cursor movements, its links and titles, and its character sets."""
_CAPTURED = re.compile(r"^-{2,80} Captured ", re.MULTILINE)

_MOST_IN_A_RUN = 8_000_000
_LEAST_IN_AN_OUTPUT = 2_000


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def longest_output(lengths: list[int]) -> int:
    """How long each of a run's outputs may be. Only a run with thousands of failures loses any."""
    left = _MOST_IN_A_RUN
    for place, length in enumerate(sorted(lengths)):
        share = left // (len(lengths) - place)
        if length > share:
            return max(share, _LEAST_IN_AN_OUTPUT)
        left -= length
    return _MOST_IN_A_RUN


def shortened(output: str, most: int) -> str:
    """What the test has printed gives way to its traceback, which comes first."""
    if len(output) <= most:
        return output
    found = _CAPTURED.search(output)
    end = found.start() if found else len(output)
    traceback, printed = output[:end], output[end:]
    for_printed = min(len(printed), max(most - len(traceback), most // 4))
    return _without_middle(traceback, most - for_printed) + _without_middle(printed, for_printed)


def _without_middle(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    notice = f"[{len(text) - 2 * half:,} characters left out; the run's log has them]"
    return f"{text[:half]}\n{notice}\n{text[-half:]}"
