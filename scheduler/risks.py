"""How likely each test is to fail, and which tests to trace, to learn what code they reach.

A risk is no probability. It only compares one test with another.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Sequence

from msgspec import Struct

from ..durations.ids import function_of, has_volatile_id, scopes_of

NEW_TESTS = 1.0
"""The weight of having no history. `workers.risk.evidence` has the other weights."""

_LIKE_ITS_NEIGHBOURS = 0.7
"""The part of its neighbours' risk that a test takes on if it has never been traced. It is below
1, so that a test which is known to reach the change comes before one that is only assumed to."""
_TRACED_LIKE_ITS_NEIGHBOURS = 0.05
"""The same part for a traced test. Its trace may have ended early, or a cache hidden a call."""

# Tracing a test is skipped while tracing has taken more than such a share of its process's time.
# A larger share learns in fewer runs, and slows each of them. The first case of a function tells
# the most, so it gets the most. Upkeep goes on in every run, so it must cost next to nothing.
_SHARE_FOR_NEW_FUNCTIONS = 0.09
_SHARE_FOR_FURTHER_CASES = 0.04
_SHARE_FOR_UPKEEP = 0.005


class Risks(Struct, omit_defaults=True):
    """The evidence, as far as it can be weighed before the tests are collected."""

    orders: bool = False
    """Whether to order the tests by risk. Without a history, the run only traces them."""
    by_test: dict[str, float] = {}
    edited: dict[str, float] = {}
    """Test functions and test files, each with the weight that its tests share."""
    words: dict[str, float] = {}
    """Names of changed code as `plain_name` gives them, each with the weight that the tests
    named after it share."""
    neighbourhoods: dict[str, float] = {}
    """For a function, class or file, the mean risk that its traced tests have by their reach."""
    traced: set[str] = set()
    outdated: set[str] = set()
    """The tests among `traced` that are to be traced again."""
    failing: set[str] = set()
    """Tests that failed in their last run. They run untraced, in case tracing was the cause."""

    def of(self, tests: Sequence[str], without_history: Container[str]) -> dict[str, float]:
        """The risk of each test that has any."""
        if not self.orders:
            return {}
        risks: dict[str, float] = defaultdict(float)
        functions: dict[str, list[str]] = defaultdict(list)
        for test in tests:
            functions[function_of(test)].append(test)
            if test in self.by_test:
                risks[test] += self.by_test[test]
        new = [test for test in tests if test in without_history and not has_volatile_id(test)]
        share_out(risks, new, NEW_TESTS)
        if self.edited or self.neighbourhoods:
            self._add_by_scope(risks, functions)
        if self.words:
            self._add_by_name(risks, functions)
        return dict(risks)

    def to_trace(self, tests: Iterable[str]) -> dict[str, float]:
        """The tests to trace, each with the share of time that tracing may have taken before it."""
        known_functions = set(map(function_of, self.traced))
        cases_seen: Counter[str] = Counter()
        shares = {}
        for test in tests:
            if test in self.failing:
                continue
            if test in self.traced:
                if test in self.outdated:
                    shares[test] = _SHARE_FOR_UPKEEP
                continue
            function = function_of(test)
            cases_seen[function] += 1
            if function in known_functions:
                shares[test] = _SHARE_FOR_UPKEEP
            elif cases_seen[function] == 1:
                shares[test] = _SHARE_FOR_NEW_FUNCTIONS
            else:
                shares[test] = _SHARE_FOR_FURTHER_CASES
        return shares

    def _add_by_scope(self, risks: dict[str, float], functions: dict[str, list[str]]) -> None:
        edited_tests: dict[str, list[str]] = defaultdict(list)
        for function, cases in functions.items():
            scopes = scopes_of(function)
            for scope in self.edited.keys() & scopes:
                edited_tests[scope] += cases
            nearby = max(self.neighbourhoods.get(scope, 0.0) for scope in scopes)
            if not nearby:
                continue
            for test in cases:
                part = _TRACED_LIKE_ITS_NEIGHBOURS if test in self.traced else _LIKE_ITS_NEIGHBOURS
                risks[test] += nearby * part
        for scope, tests in edited_tests.items():
            share_out(risks, tests, self.edited[scope])

    def _add_by_name(self, risks: dict[str, float], functions: dict[str, list[str]]) -> None:
        names = {function: plain_name(function.rpartition("/")[2]) for function in functions}
        for word, weight in self.words.items():
            namesakes = []
            for function, name in names.items():
                if word in name:
                    namesakes += functions[function]
            share_out(risks, namesakes, weight)


def share_out(risks: dict[str, float], tests: Collection[str], weight: float) -> None:
    """Add one piece of evidence. The more tests it points at, the less it says about each.

    It still says more in all, since a fault in widely used code mostly fails many tests.
    """
    for test in tests:
        risks[test] = risks.get(test, 0.0) + weight / math.sqrt(len(tests))


def plain_name(name: str) -> str:
    """A name without case or underscores, so that ``TestShortestPath`` holds ``shortest_path``."""
    return name.replace("_", "").lower()
