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
    """One try of a test, with the attempt and the log that hold it."""

    attempt: Attempt
    log: Log
    """The log of the process that ran the test."""
    result: TryResult

    @property
    def name(self) -> str:
        return lasting_name(self.result.test)

    @property
    def earlier_tests(self) -> list[str]:
        """The other tests that the process began before this try, each once and in order."""
        tests: dict[str, None] = {}
        for event in self.log.events:
            if event is self.result:
                break
            if isinstance(event, Began):
                tests[lasting_name(event.test)] = None
        return [test for test in tests if test != self.name]

    @property
    def imported_files(self) -> list[str]:
        return self.log.started.files or [event.file for event in self.log.all(Collected)]

    @property
    def environment(self) -> Environment:
        return self._needs.environment

    @property
    def has_passed_in_run(self) -> bool:
        """Whether any try of the test passed in this attempt, such as a retry."""
        tries = [
            result for result in self.attempt.all(TryResult) if result.test == self.result.test
        ]
        return any(result.outcome in PASSES for result in tries)

    @property
    def time_limit(self) -> float | None:
        """The limit from the test's rule or marker, or else the run's. None for no limit."""
        seconds = self._needs.timeout
        if seconds is None:
            seconds = self.attempt.started.flags.timeout
        return seconds or None

    @property
    def _needs(self) -> Needs:
        for collected in self.log.all(Collected):
            if self.result.test in collected.needs:
                return collected.needs[self.result.test]
        return Needs()

    @property
    def seconds(self) -> dict[str, float]:
        """How long each test of the process took."""
        results = self.log.all(TryResult)
        return {result.test: result.seconds + result.shared_seconds for result in results}


def find_test(spellings: Sequence[str], runs: Sequence[SuiteRun]) -> LoggedTest:
    """Find the try to explain: the latest attempt's first failure, or else a pass."""
    tries = list(_tries(runs))
    test = _resolve(spellings, tries)
    tries_of_test = [logged for logged in tries if logged.result.test == test]
    return max(tries_of_test, key=_relevance)


def _tries(runs: Sequence[SuiteRun]) -> Iterator[LoggedTest]:
    for run in runs:
        for attempt in run.attempts:
            for log in attempt.logs:
                for result in log.all(TryResult):
                    yield LoggedTest(attempt, log, result)


def _relevance(logged: LoggedTest) -> tuple[bool, bool, float, int, float]:
    result = logged.result
    # A first try beats a retry, which has a fresh process and so nothing before it.
    return (
        result.failed,
        result.outcome in PASSES,
        logged.attempt.started.time,
        -result.retry,
        -result.time,
    )


def _resolve(spellings: Sequence[str], tries: list[LoggedTest]) -> str:
    """The id that the user means. The end of an id, or a function, will do if it is unique."""
    tests = {logged.result.test for logged in tries}
    failed = {logged.result.test for logged in tries if logged.result.failed}
    for spelling in spellings:
        if spelling in tests:
            return spelling
    alike: set[str] = set()
    for spelling in spellings:
        alike.update(test for test in tests if _matches(test, spelling))
    if alike & failed:  # Of several tests with the name, the user most likely means a failed one.
        alike &= failed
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


def _matches(test: str, spelling: str) -> bool:
    ends = f"::{spelling}", f"/{spelling}"
    return any(name == spelling or name.endswith(ends) for name in (test, function_of(test)))


def _listed(tests: Sequence[str]) -> str:
    more = ", ..." if len(tests) > _MOST_LISTED else ""
    return ", ".join(map(quote, tests[:_MOST_LISTED])) + more
