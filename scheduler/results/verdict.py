"""Judging a run. It is green only if every selected test has a result, and none is a failure.

`judge` holds the rules for which result counts. `accounting`, `agreement` and `unlike_runners`
compare the shards with each other, and `gaps` puts what is missing into words.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from ...durations.ids import file_of, function_of, has_volatile_id
from ...durations.store.contents import Unserved
from . import gaps
from .accounting import Account, account_for, find_entangled
from .agreement import disagreements_of, unnamed_suites
from .coverage import JoinedCoverage
from .events import (
    NO_VERDICT,
    PASSES,
    UNKNOWN_VERSION,
    Collected,
    Problem,
    TryResult,
    Uncollected,
    Walked,
    is_failure,
)
from .runlog import Log
from .runs import Attempt, SuiteRun, withdrawn_failures
from .unlike_runners import compare_runners

_TriesByTest = dict[str, list[TryResult]]


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


@dataclass(frozen=True)
class ShardReport:
    """How one shard went, in the latest attempt of its job."""

    index: int
    predicted: float
    seconds: float
    tests: int
    attempts: int
    finished: bool


@dataclass
class Verdict:
    """All that is known about one suite's (or lane's) run. `code` says whether it is green."""

    run: SuiteRun
    results: dict[str, TryResult] = field(default_factory=dict)
    """For each test, the result that counts."""
    flaky: dict[str, list[TryResult]] = field(default_factory=dict)
    """Tests that passed in the end, with their failed tries."""
    withdrawn: list[tuple[TryResult, str]] = field(default_factory=list)
    """Failures that say nothing about their tests, each with the reason."""
    uncollected: list[Uncollected] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    """Tests that some process collected, and that have no result."""
    files_not_run: dict[str, int] = field(default_factory=dict)
    """Files that nobody imported, with the shard that owns each."""
    missing_shards: list[int] = field(default_factory=list)
    cleared: list[str] = field(default_factory=list)
    """What had failed outside any test, and did not when its shard ran again."""
    disputed: set[str] = field(default_factory=set)
    """Functions, or whole files, whose tests differed between the processes that imported them."""
    entangled: set[str] = field(default_factory=set)
    """Files whose tests can be trusted only in a process that imports the whole suite."""
    unserved: dict[str, Unserved] = field(default_factory=dict)
    """For each runner of a mixed plan, the tests that it cannot answer for."""
    coverage: JoinedCoverage | None = None
    other_lane: set[str] = field(default_factory=set)
    """Tests that were collected, and left to the other lane."""
    shards: list[ShardReport] = field(default_factory=list)

    @property
    def failures(self) -> list[TryResult]:
        return [r for r in self.results.values() if r.failed and not r.quarantined]

    @property
    def quarantined(self) -> list[TryResult]:
        """Failures that do not fail the run."""
        return [r for r in self.results.values() if r.failed and r.quarantined]

    @property
    def errors(self) -> list[Uncollected]:
        return [entry for entry in self.uncollected if entry.outcome == "error"]

    @property
    def problem_messages(self) -> list[str]:
        """The messages of the problems, and of the files that could not be collected."""
        broken = [cannot_be_collected(error) for error in self.errors]
        return [problem.message for problem in self.problems] + broken

    @property
    def left_to_other_lane(self) -> int:
        """How many tests the other lane has. The slow lane imports few files, and asks the plan."""
        started = self.run.started
        return started.other_lane if started.lane == "slow" else len(self.other_lane)

    @property
    def settled_tests(self) -> set[str]:
        """The tests that a resumed attempt need not run again."""
        # What failed outside the tests can be cleared only by running them all.
        if any(problem.failure for problem in self.problems):
            return set()
        # Skips take no time, and a check at the end of the run may be about them.
        return {test for test, result in self.results.items() if result.outcome in PASSES}

    @property
    def complete(self) -> bool:
        has_gap = any(not problem.failure for problem in self.problems)
        return not (has_gap or self.not_run or self.files_not_run)

    @property
    def code(self) -> ExitCode:
        if self.failures or self.errors or any(problem.failure for problem in self.problems):
            return ExitCode.FAILED
        return ExitCode.PASSED if self.complete else ExitCode.INCOMPLETE

    def counts(self) -> Counter[str]:
        """The tests by outcome. As in pytest, a skipped or broken file counts once."""
        counts: Counter[str] = Counter(
            "quarantined" if result.failed and result.quarantined else result.outcome
            for result in self.results.values()
        )
        counts.update(entry.outcome for entry in self.uncollected)
        return counts

    def add_gap(self, message: str, detail: str = "") -> None:
        """Make the run incomplete."""
        self.problems.append(gaps.gap(message, detail))


def worst_exit_code(verdicts: list[Verdict]) -> ExitCode:
    """One exit code for several verdicts: a known failure wins over an incomplete run."""
    codes = {verdict.code for verdict in verdicts}
    return ExitCode.FAILED if ExitCode.FAILED in codes else max(codes)


def cannot_be_collected(error: Uncollected) -> str:
    return f"{error.name} cannot be collected: {error.message}"


def judge(run: SuiteRun, *, whole_run: bool = True) -> Verdict:
    """The verdict on a run or, without `whole_run`, on the own share of the shards given."""
    verdict = Verdict(run)
    chains = run.standing()
    latest = [chain[-1] for chain in chains]
    latest_logs = [log for attempt in latest for log in attempt.logs]
    # `tries` goes through every event, so ask once. An attempt is not hashable, hence `id`.
    tries = {id(attempt): attempt.tries() for attempt in run.attempts}

    # What each job's latest attempt says about itself.
    for chain in chains:
        _add_results_of_job(verdict, chain, tries)
    account = account_for(latest_logs, verdict.results, whole_run=whole_run)
    verdict.not_run = account.unanswered
    verdict.disputed = account.disputed
    for attempt in latest:
        _add_events_outside_tests(verdict, attempt)
        _add_files_not_run(verdict, attempt, account.files, whole_run=whole_run)
    _drop_duplicates(verdict)
    if verdict.uncollected:  # Most runs have none, and need no further pass over all results.
        _drop_skips_of_files(verdict, set(map(file_of, verdict.results)))

    # Whether those attempts together have run the whole suite.
    if whole_run:
        _compare_shards(verdict, latest, latest_logs, account)
    else:
        _check_partial_imports(verdict, latest_logs, account)
    # One shard of several may rightly have no tests.
    if whole_run or run.started.shards == 1:
        _check_selection_is_not_empty(verdict)

    # What has failed in earlier tries and attempts.
    _add_failed_tries(verdict, latest, tries)
    _add_replaced_attempts(verdict, latest)
    _add_withdrawn_failures(verdict, latest)
    if whole_run:
        verdict.problems += unnamed_suites(latest)
    return verdict


def _add_results_of_job(
    verdict: Verdict, chain: list[Attempt], tries: Mapping[int, _TriesByTest]
) -> None:
    """Take the last try of each test from a job's latest attempt, or from one that it resumed."""
    *resumed, latest = chain
    results: dict[str, TryResult] = {}
    if resumed:
        still_selected = latest.own_tests()
        for attempt in resumed:
            for test, test_tries in tries[id(attempt)].items():
                if test in still_selected:
                    results[test] = test_tries[-1]
    for test, test_tries in tries[id(latest)].items():
        results[test] = test_tries[-1]

    for test, result in results.items():
        # Where two jobs have run a test, one's pass must not hide the other's failure.
        if test not in verdict.results or result.failed:
            verdict.results[test] = result

    shard = latest.started.shard
    report = ShardReport(
        index=shard,
        predicted=latest.started.predicted,
        seconds=latest.seconds,
        tests=len(results),
        attempts=sum(attempt.started.shard == shard for attempt in verdict.run.attempts),
        finished=latest.finished is not None and not latest.finished.interrupted,
    )
    verdict.shards.append(report)


def _add_events_outside_tests(verdict: Verdict, attempt: Attempt) -> None:
    verdict.uncollected += attempt.all(Uncollected)
    for collected in attempt.all(Collected):
        verdict.other_lane.update(collected.other_lane)
    verdict.problems += attempt.all(Problem)
    verdict.problems += gaps.of_ending(attempt)
    if attempt.died_at_exit:
        verdict.problems.append(Problem(message=gaps.death_at_exit(attempt)))


def _add_files_not_run(
    verdict: Verdict, attempt: Attempt, imported: set[str], *, whole_run: bool
) -> None:
    for walk in attempt.all(Walked):
        expected = walk.files if whole_run else walk.share
        for file in expected:
            if file not in imported:
                verdict.files_not_run[file] = walk.files.get(file, attempt.started.shard)


def _drop_duplicates(verdict: Verdict) -> None:
    """Every process that imports a broken file reports it. The verdict lists it once."""
    uncollected = {(entry.name, entry.outcome): entry for entry in verdict.uncollected}
    verdict.uncollected = list(uncollected.values())
    problems = {(problem.message, problem.failure): problem for problem in verdict.problems}
    verdict.problems = list(problems.values())


def _drop_skips_of_files(verdict: Verdict, files_that_ran: Container[str]) -> None:
    """Where machines differ, one may skip a whole file whose tests another runs."""
    verdict.uncollected = [
        entry
        for entry in verdict.uncollected
        if is_failure(entry) or entry.name not in files_that_ran
    ]


def _compare_shards(
    verdict: Verdict, latest: list[Attempt], logs: list[Log], account: Account
) -> None:
    """Check that every shard has reported, and that the shards fit together."""
    present = {attempt.started.shard for attempt in latest}
    shard_count = verdict.run.started.shards
    verdict.missing_shards = [shard for shard in range(1, shard_count + 1) if shard not in present]
    verdict.problems += gaps.of_missing_shards(
        verdict.missing_shards, shard_count, latest, verdict.files_not_run, verdict.not_run
    )
    verdict.problems += gaps.of_split_groups(account)
    verdict.problems += gaps.of_disputed_functions(account)

    disagreements = disagreements_of([attempt.started for attempt in latest])
    if disagreements:
        # These explain why the shards saw different tests. The checks below would blame the files.
        verdict.problems += disagreements
        return
    _check_partial_imports(verdict, logs, account)
    comparison = compare_runners(logs, verdict.results)
    verdict.unserved = comparison.unserved
    _drop_skips_of_files(verdict, comparison.files_with_tests)
    verdict.problems += gaps.of_misplaced_tests(comparison, verdict.not_run)


def _check_partial_imports(verdict: Verdict, logs: list[Log], account: Account) -> None:
    """Compare each process that imported only some files with those that imported all."""
    differing = find_entangled(logs)
    verdict.entangled = differing | account.files_with_unstable_ids
    verdict.problems += gaps.of_entangled_files(differing)


def _check_selection_is_not_empty(verdict: Verdict) -> None:
    """A run without tests is not green, unless its tests are all in the other lane."""
    has_tests = verdict.results or verdict.other_lane or verdict.left_to_other_lane
    if not has_tests and verdict.code == ExitCode.PASSED:
        verdict.add_gap("the run selected no test", "check the paths, -k and -m")


def _add_failed_tries(
    verdict: Verdict, latest: list[Attempt], tries: Mapping[int, _TriesByTest]
) -> None:
    """Only a pass of the same test on the same code forgives a failure, as flaky."""
    is_complete = verdict.complete
    for attempt in verdict.run.attempts:
        is_same_code = _is_of_judged_code(attempt, latest)
        all_tries = itertools.chain.from_iterable(tries[id(attempt)].values())
        failures = [result for result in all_tries if result.failed]
        for failure in failures:
            final = verdict.results.get(failure.test) or _passed_under_new_id(verdict, failure)
            if not is_same_code:
                # An edit may have removed the test, but only a complete run can show that.
                if final is None and not is_complete:
                    verdict.results[failure.test] = failure
            elif final is None or final.outcome in NO_VERDICT:
                verdict.results[failure.test] = failure
            elif not final.failed:
                verdict.flaky.setdefault(failure.test, []).append(failure)


def _passed_under_new_id(verdict: Verdict, failure: TryResult) -> TryResult | None:
    """An id with a UUID in it never comes back, so all cases of its function must pass."""
    if not has_volatile_id(failure.test):
        return None
    function = function_of(failure.test)
    cases = [result for test, result in verdict.results.items() if function_of(test) == function]
    if cases and all(case.outcome in PASSES for case in cases):
        return cases[0]
    return None


def _add_replaced_attempts(verdict: Verdict, latest: list[Attempt]) -> None:
    """List what had failed outside the tests, and has not in a re-run of the same code."""
    skipped = {entry.name: entry for entry in verdict.uncollected if entry.outcome == "skipped"}
    latest_ids = {attempt.started.attempt for attempt in latest}
    messages = []
    for attempt in verdict.run.attempts:
        if attempt.started.attempt in latest_ids or not _is_of_judged_code(attempt, latest):
            continue
        messages += [problem.message for problem in attempt.all(Problem) if problem.failure]
        if attempt.died_at_exit:
            messages.append(gaps.death_at_exit(attempt))
        for error in filter(is_failure, attempt.all(Uncollected)):
            if error.name in skipped:
                # A skip does not show that the file can be collected now, so its error stands.
                verdict.uncollected.remove(skipped.pop(error.name))
                verdict.uncollected.append(error)
            else:
                messages.append(cannot_be_collected(error))
    still_there = set(verdict.problem_messages)
    verdict.cleared = [message for message in dict.fromkeys(messages) if message not in still_there]


def _add_withdrawn_failures(verdict: Verdict, latest: list[Attempt]) -> None:
    for attempt in verdict.run.attempts:
        if _is_of_judged_code(attempt, latest):
            for log in attempt.logs:
                verdict.withdrawn += withdrawn_failures(log)


def _is_of_judged_code(attempt: Attempt, latest: list[Attempt]) -> bool:
    """Where the version is unknown, a failure may be of this code, and so counts."""
    version = attempt.started.version_of_code
    if version is not None and version.digest == UNKNOWN_VERSION:
        return True
    return any(attempt.started.has_same_code(judged.started) for judged in latest)
