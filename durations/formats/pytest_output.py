"""The table that ``pytest --durations`` prints, with the rest of a terminal or CI log around it."""

from __future__ import annotations

import re
from collections import defaultdict

from ..store.contents import FAILED, PASSED
from .reading import InputFile, Reading
from .rows import TimedRow, reading_of

_PHASE = re.compile(r"(?<![\w.])(-?\d+\.\d+)s[^\S\n]+(setup|call|teardown)[^\S\n]+(\S.*)")
_FAILURE = re.compile(r"\b(?:FAILED|ERROR) (\S.*)")


def read(source: InputFile, text: str) -> Reading | None:
    phases: dict[str, dict[str, float]] = defaultdict(dict)
    for seconds, phase, test in _PHASE.findall(text):
        # Subtests and reruns are listed under the same id; the longest covers a whole try.
        by_phase = phases[test.rstrip()]
        by_phase[phase] = max(float(seconds), by_phase.get(phase, float(seconds)))
    if not phases:
        return None
    failed = {line.partition(" - ")[0].rstrip() for line in _FAILURE.findall(text)}
    rows = []
    for test, by_phase in phases.items():
        outcome = FAILED if test in failed else PASSED
        rows.append(TimedRow(test, f"{sum(by_phase.values()):.6f}", outcome))
    return reading_of(source, "pytest --durations output", rows)
