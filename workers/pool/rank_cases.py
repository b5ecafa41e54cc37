"""Pairing the tests that the ranks of one worker have collected, whose ids may differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...durations.ids import function_of
from ...scheduler.results.events import Problem
from ...scheduler.results.views import by_function


class RankCases:
    """A test is always named here as rank 0 names it."""

    def __init__(self, further_ranks: Sequence[int]) -> None:
        self._further_ranks = further_ranks
        self._cases: dict[int, dict[str, list[str]]] = {}
        """For each rank that has collected, its tests by function."""
        self._excused: dict[int, set[str]] = defaultdict(set)
        """For each rank, the tests that a marker skips or expects to fail."""

    def add_tests(self, rank: int, tests: list[str]) -> None:
        self._cases[rank] = by_function(tests)

    def add_excused(self, rank: int, tests: Iterable[str]) -> None:
        self._excused[rank].update(tests)

    def has_collected(self, rank: int) -> bool:
        return rank in self._cases

    def same_case(self, rank: int, test: str) -> str | None:
        """The id that a further rank has for a test, or None if the rank lacks the test."""
        function = function_of(test)
        own_cases = self._cases_of(rank, function)
        if test in own_cases:
            return test
        # An id may hold the rank or a random value. Such cases pair up by their position.
        first_cases = self._cases_of(0, function)
        if test in first_cases and len(first_cases) == len(own_cases):
            return own_cases[first_cases.index(test)]
        return None

    def is_excused_everywhere(self, test: str) -> bool:
        if test not in self._excused[0]:
            return False
        return all(
            self.same_case(rank, test) in self._excused[rank] for rank in self._further_ranks
        )

    def unpaired(self) -> list[Problem]:
        """Only rank 0 begins tests, so the cases that it lacks would never run."""
        problems = []
        for rank in self._further_ranks:
            for function, cases in self._cases.get(rank, {}).items():
                if len(cases) > len(self._cases_of(0, function)):
                    message = f"rank {rank} has cases of {function} that rank 0 lacks"
                    problems.append(Problem(message=message))
        return problems

    def _cases_of(self, rank: int, function: str) -> list[str]:
        return self._cases.get(rank, {}).get(function, [])
