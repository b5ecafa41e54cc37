"""The table that ``pytest --durations`` prints, with the rest of a terminal or CI log around it."""

from __future__ import annotations

import re
from collections import defaultdict

from ..store.contents import FAILED, PASSED
from .reading import InputFile, Reading
from .rows import Row, tally

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_PHASE = re.compile(r"(?<![\w.])(-?\d+\.\d+)s[^\S\n]+(setup|call|teardown)[^\S\n]+(\S.*)")
_FAILURE = re.compile(r"\b(?:FAILED|ERROR) (\S.*)")


def read(source: InputFile, text: str) -> Reading | None:
    text = _COLOURS.sub("", text)
    phases: dict[str, dict[str, float]] = defaultdict(dict)
    for seconds, phase, test in _PHASE.findall(text):
        # Subtests and reruns are listed under the same id; the longest covers a whole attempt.
        found = phases[test.rstrip()]
        found[phase] = max(float(seconds), found.get(phase, float(seconds)))
    if not phases:
        return None
    failed = {line.partition(" - ")[0].rstrip() for line in _FAILURE.findall(text)}
    rows = [
        Row(test, f"{sum(found.values()):.6f}", FAILED if test in failed else PASSED)
        for test, found in phases.items()
    ]
    return tally(source, "pytest --durations output", rows)
