"""What one of ``try``'s sessions has shown, and how two of them differ."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from ...durations.ids import function_of
from ...scheduler.results.events import FAILURES, Outcome
from ...scheduler.results.verdict import Verdict
from .protocol import ResourceUse, SuiteListed


@dataclass(frozen=True)
class SeenOutcome:
    outcome: Outcome | Literal["absent"]
    """``absent`` is for a test that the session did not collect, or did not run."""
    message: str = ""


ABSENT = SeenOutcome("absent")


@dataclass
class SessionResult:
    exit_code: int = 0
    seconds: float = 0.0
    """From the start of the command to its end."""
    output: str = ""
    """The end of what it printed, with secrets masked."""
    outcomes: dict[str, SeenOutcome] = field(default_factory=dict)
    """By test, and by file for one that was skipped as a whole or could not be collected."""

    def counts(self) -> Counter[str]:
        return Counter(seen.outcome for seen in self.outcomes.values())

    @property
    def has_failed_tests(self) -> bool:
        return any(seen.outcome in FAILURES for seen in self.outcomes.values())


@dataclass
class PlainResult(SessionResult):
    listed: SuiteListed | None = None
    """None if pytest ended before it had collected the suite."""
    test_seconds: dict[str, float] = field(default_factory=dict)
    """For each test that came to its end, in the order in which they ran."""
    stopped_in: str | None = None
    """The test in which the process ended, or hung."""


@dataclass(kw_only=True)
class WorkersResult(SessionResult):
    verdict: Verdict
    uses: dict[str, list[ResourceUse]] = field(default_factory=dict)


@dataclass(frozen=True)
class Difference:
    test: str
    plain: SeenOutcome
    workers: SeenOutcome

    @property
    def hides_failure(self) -> bool:
        """The worse kind: a build that plain pytest fails could pass on several workers."""
        return self.plain.outcome in FAILURES and self.workers.outcome not in FAILURES


def differing_tests(plain: SessionResult, workers: SessionResult) -> list[Difference]:
    """In plain pytest's order."""
    renamed = _renamed_tests(plain, workers)
    differences = []
    for test in plain.outcomes | workers.outcomes:
        in_plain = plain.outcomes.get(test, ABSENT)
        on_workers = workers.outcomes.get(test, ABSENT)
        if in_plain.outcome != on_workers.outcome and test not in renamed:
            differences.append(Difference(test, in_plain, on_workers))
    return differences


def _renamed_tests(plain: SessionResult, workers: SessionResult) -> set[str]:
    """Cases whose ids hold a time or a random value have other ids in each session.

    Nothing tells which case is which. They agree if their function has as many of each outcome.
    """
    only_plain = _unmatched_by_function(plain, workers)
    only_workers = _unmatched_by_function(workers, plain)
    renamed: set[str] = set()
    for function, plain_cases in only_plain.items():
        worker_cases = only_workers.get(function, {})
        if Counter(plain_cases.values()) == Counter(worker_cases.values()):
            renamed.update(plain_cases, worker_cases)
    return renamed


def _unmatched_by_function(
    session: SessionResult, other: SessionResult
) -> dict[str, dict[str, str]]:
    """The outcomes of the tests that `other` lacks."""
    unmatched: dict[str, dict[str, str]] = defaultdict(dict)
    for test, seen in session.outcomes.items():
        if test not in other.outcomes:
            unmatched[function_of(test)][test] = seen.outcome
    return unmatched


def differences_outside_tests(plain: PlainResult, workers: WorkersResult) -> list[str]:
    """In words. A hook, a crash at exit or a lost worker can fail a run whose tests all pass."""
    plain_fails_otherwise = plain.exit_code != 0 and not plain.has_failed_tests
    problems = [problem.message for problem in workers.verdict.problems]
    if plain_fails_otherwise:
        if workers.exit_code != 0:
            return []
        return [
            f"plain pytest exits with {plain.exit_code} though no test has failed, "
            "and the workers' run passes"
        ]
    if problems:
        return [f"only on the workers: {problem}" for problem in problems]
    if workers.exit_code != 0 and not workers.has_failed_tests:
        return [f"the workers' run exits with {workers.exit_code} though no test has failed"]
    if plain.exit_code == 0 and plain.has_failed_tests and workers.exit_code != 0:
        return ["plain pytest exits with 0 despite its failures, and the workers' run fails"]
    if workers.exit_code == 0 and workers.has_failed_tests and plain.exit_code != 0:
        return ["the workers' run exits with 0 despite its failures, and plain pytest fails"]
    return []
