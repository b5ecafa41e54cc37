"""Finding time that many tests have in common.

A fixture of function scope is part of each test's own time. It shows as a floor: unrelated tests
all take at least as long as it does, and hardly longer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..durations.ids import file_of, function_of

_LEAST_SHARE = 0.8
"""Real suites have a long tail, and their best floor holds at most two thirds of the time."""
_LEAST_TESTS = 5
_LEAST_FUNCTIONS = 3
"""The cases of one function take alike because they run the same code."""
_LEAST_SECONDS = 0.02
"""A lower floor is pytest's own."""


@dataclass(frozen=True)
class RepeatedSetup:
    file: str
    """Empty if it is in the whole suite."""
    tests: list[str]
    seconds: float
    """In each of the tests."""
    share: float
    """Of the file's or the suite's test time."""


def find_repeated_setup(seconds: Mapping[str, float]) -> RepeatedSetup | None:
    """The suite's, or else that of the file where it costs most."""
    files = defaultdict(list)
    for test in seconds:
        files[file_of(test)].append(test)
    if in_suite := _find("", seconds.keys(), seconds):
        return in_suite
    in_files = filter(None, (_find(file, tests, seconds) for file, tests in files.items()))
    return max(in_files, key=lambda found: found.seconds * len(found.tests), default=None)


def _find(file: str, tests: Collection[str], seconds: Mapping[str, float]) -> RepeatedSetup | None:
    if len(tests) < _LEAST_TESTS:
        return None
    times = sorted(map(seconds.__getitem__, tests), reverse=True)
    common, floor = max((count * own, own) for count, own in enumerate(times, 1))
    if floor < _LEAST_SECONDS or common < sum(times) * _LEAST_SHARE:
        return None
    above = [test for test in tests if seconds[test] >= floor]
    if len(above) < _LEAST_TESTS or len(set(map(function_of, above))) < _LEAST_FUNCTIONS:
        return None
    return RepeatedSetup(file, above, floor, common / sum(times))
