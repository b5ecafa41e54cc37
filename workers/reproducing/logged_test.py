"""What a run's logs say about one test: how it ended, and what its process had done before."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...durations.errors import ShardctlError, quote
from ...durations.ids import function_of
from ...scheduler.results.events import PASSES, Began, Collected, Environment, Needs, TryResult
from ...scheduler.results.runlog import Log
from ...scheduler.results.runs import Attempt, SuiteRun
from ...scheduler.results.unfinished import lasting_name

_MOST_LISTED = 5


@dataclass(frozen=True)
class LoggedTest:
    attempt: Attempt
    log: Log
    """Of the process that ran it."""
    result: TryResult

    @property
    def name(self) -> str:
        return lasting_name(self.result.test)

    @property
    def earlier_tests(self) -> list[str]:
        tests: dict[str, None] = {}
        for event in self.log.events:
            if event is self.result:
                break
            if isinstance(event, Began):
                tests[lasting_name(event.test)] = None
        return [test for test in tests if test != self.name]

    @property
    def imported_files(self) -> list[str]:
        return self.log.started.files or [each.file for each in self.log.all(Collected)]

    @property
    def environment(self) -> Environment:
        return self._needs.environment

    @property
    def has_passed_in_run(self) -> bool:
        """In any try of its attempt, as in a retry."""
        tries = (each for each in self.attempt.all(TryResult) if each.test == self.result.test)
        return any(each.outcome in PASSES for each in tries)

    @property
    def time_limit(self) -> float | None:
        """That of its rule or marker, or else the run's."""
        own = self._needs.timeout
        return (self.attempt.started.flags.timeout if own is None else own) or None

    @property
    def _needs(self) -> Needs:
        test = self.result.test
        declared = (each.needs[test] for each in self.log.all(Collected) if test in each.needs)
        return next(declared, Needs())

    @property
    def seconds(self) -> dict[str, float]:
        """How long each test of its process took."""
        return {each.test: each.seconds + each.shared_seconds for each in self.log.all(TryResult)}


def find_test(spellings: Sequence[str], runs: Sequence[SuiteRun]) -> LoggedTest:
    """The try that tells most: the latest attempt's first failure, or else a pass."""
    tries = list(_tries(runs))
    test = _resolve(spellings, tries)
    own = [each for each in tries if each.result.test == test]
    return max(own, key=_how_telling)


def _tries(runs: Sequence[SuiteRun]) -> Iterator[LoggedTest]:
    for attempt in (attempt for run in runs for attempt in run.attempts):
        for log in attempt.logs:
            yield from (LoggedTest(attempt, log, result) for result in log.all(TryResult))


def _how_telling(each: LoggedTest) -> tuple[bool, bool, float, int, float]:
    result = each.result
    # A retry has a fresh process, so nothing ran before it.
    return (
        result.failed,
        result.outcome in PASSES,
        each.attempt.started.time,
        -result.retry,
        -result.time,
    )


def _resolve(spellings: Sequence[str], tries: list[LoggedTest]) -> str:
    """An id, or else the end of one or its function, if that leaves no doubt."""
    tests = {each.result.test for each in tries}
    failed = {each.result.test for each in tries if each.result.failed}
    for spelling in spellings:
        if spelling in tests:
            return spelling
    alike = {test for test in tests for spelling in spellings if _is_called(test, spelling)}
    alike = alike & failed or alike
    if len(alike) == 1:
        return alike.pop()
    typed = quote(spellings[0])
    if alike:
        raise ShardctlError(
            f"{typed} may mean {len(alike):,} tests of the run",
            hint=f"give the whole id: {_listed(sorted(alike))}",
        )
    hint = "give a test's id as `shardctl merge` prints it"
    if close := difflib.get_close_matches(spellings[0], failed, n=_MOST_LISTED):
        hint = f"did you mean {_listed(close)}?"
    raise ShardctlError(f"the logs hold no result of a test {typed}", hint=hint)


def _is_called(test: str, spelling: str) -> bool:
    ends = f"::{spelling}", f"/{spelling}"
    return any(name == spelling or name.endswith(ends) for name in (test, function_of(test)))


def _listed(tests: Sequence[str]) -> str:
    more = ", ..." if len(tests) > _MOST_LISTED else ""
    return ", ".join(map(quote, tests[:_MOST_LISTED])) + more
