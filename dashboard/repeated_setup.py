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
"""Real suites have a long tail of slow tests, and their floors hold at most 2/3 of the time."""
_LEAST_TESTS = 5
_LEAST_FUNCTIONS = 3
"""The cases of a single function take equally long anyway, because they run the same code."""
_LEAST_SECONDS = 0.02
"""A lower floor is only pytest's own overhead."""


@dataclass(frozen=True)
class RepeatedSetup:
    """A floor of `seconds` that each of the `tests` takes at least."""

    file: str
    """The tests' file, or empty if the floor is in the whole suite."""
    tests: list[str]
    seconds: float
    share: float
    """The floor's share of the test time of the file, or of the suite."""


def find_repeated_setup(seconds: Mapping[str, float]) -> RepeatedSetup | None:
    """Return the floor of the whole suite, or else the most expensive floor of a file."""
    in_suite = _find_floor("", seconds.keys(), seconds)
    if in_suite is not None:
        return in_suite
    tests_by_file = defaultdict(list)
    for test in seconds:
        tests_by_file[file_of(test)].append(test)
    in_files = []
    for file, tests in tests_by_file.items():
        in_file = _find_floor(file, tests, seconds)
        if in_file is not None:
            in_files.append(in_file)
    return max(in_files, key=lambda setup: setup.seconds * len(setup.tests), default=None)


def _find_floor(
    file: str, tests: Collection[str], seconds: Mapping[str, float]
) -> RepeatedSetup | None:
    if len(tests) < _LEAST_TESTS:
        return None
    times = sorted((seconds[test] for test in tests), reverse=True)
    # The n slowest tests all take at least as long as the nth. Choose the n that explains most.
    explained, floor = max((count * time, time) for count, time in enumerate(times, start=1))
    if floor < _LEAST_SECONDS or explained < sum(times) * _LEAST_SHARE:
        return None
    on_floor = [test for test in tests if seconds[test] >= floor]
    functions = {function_of(test) for test in on_floor}
    if len(on_floor) < _LEAST_TESTS or len(functions) < _LEAST_FUNCTIONS:
        return None
    return RepeatedSetup(file, on_floor, floor, explained / sum(times))
