"""Judging a run. It is green only if every selected test has a result, and none is a failure."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import IntEnum

from ...durations.errors import quote
from ...durations.ids import file_of, function_of, has_volatile_id
from ...durations.store.contents import Unserved
from ...durations.units import show_count
from .accounting import Account, account_for, find_entangled
from .agreement import disagreements_of, unnamed_suites
from .coverage import JoinedCoverage
from .events import (
    NO_VERDICT,
    PASSES,
    UNKNOWN_VERSION,
    Collected,
    Problem,
    Started,
    TryResult,
    Uncollected,
    Walked,
    is_failure,
)
from .runlog import Log
from .runs import Attempt, SuiteRun, withdrawn_failures
from .unlike_runners import compare_runners


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


@dataclass(frozen=True)
class ShardReport:
    index: int
    predicted: float
    seconds: float
    tests: int
    attempts: int
    finished: bool


@dataclass
class Verdict:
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
    entangled: set[str] = field(default_factory=set)
    """Files whose tests can be trusted only in a process that imports the whole suite."""
    unserved: dict[str, Unserved] = field(default_factory=dict)
    """For each runner of a mixed plan, the tests that it cannot answer for."""
    coverage: JoinedCoverage | None = None
    other_lane: set[str] = field(default_factory=set)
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
        """In words, the problems and what could not be collected."""
        broken = [cannot_be_collected(error) for error in self.errors]
        return [problem.message for problem in self.problems] + broken

    @property
    def left_to_other_lane(self) -> int:
        """The slow lane does not import all files, so it goes by the plan."""
        started = self.run.started
        return started.other_lane if started.lane == "slow" else len(self.other_lane)

    @property
    def settled_tests(self) -> set[str]:
        """Those that a resumed attempt need not run again."""
        # What failed outside the tests can be cleared only by running them all.
        if any(problem.failure for problem in self.problems):
            return set()
        # Skips take no time, and a check at the end of the run may be about them.
        return {test for test, result in self.results.items() if result.outcome in PASSES}

    @property
    def complete(self) -> bool:
        gaps = [problem for problem in self.problems if not problem.failure]
        return not (gaps or self.not_run or self.files_not_run)

    @property
    def code(self) -> ExitCode:
        if self.failures or self.errors or any(problem.failure for problem in self.problems):
            return ExitCode.FAILED
        return ExitCode.PASSED if self.complete else ExitCode.INCOMPLETE

    def counts(self) -> Counter[str]:
        """By outcome. As in pytest, a file that is skipped or broken as a whole counts once."""
        counts: Counter[str] = Counter(
            "quarantined" if result.failed and result.quarantined else result.outcome
            for result in self.results.values()
        )
        counts.update(entry.outcome for entry in self.uncollected)
        return counts

    def add_gap(self, message: str, detail: str = "") -> None:
        self.problems.append(Problem(message=message, detail=detail, failure=False))


def judge(run: SuiteRun, *, whole_run: bool = True) -> Verdict:
    """The verdict on a run or, without `whole_run`, on the own share of the shards given."""
    verdict = Verdict(run)
    chains = run.standing()
    latest = [chain[-1] for chain in chains]
    tries = {id(attempt): attempt.tries() for attempt in run.attempts}
    for chain in chains:
        _take_results(verdict, chain, tries)
    logs = [log for attempt in latest for log in attempt.logs]
    account = account_for(logs, verdict.results, whole_run=whole_run)
    for attempt in latest:
        _take_attempt(verdict, attempt, account, whole_run)
    verdict.uncollected = list({(u.name, u.outcome): u for u in verdict.uncollected}.values())
    _drop_skips_of_files_that_ran(verdict)
    verdict.problems = list({(p.message, p.failure): p for p in verdict.problems}.values())
    verdict.not_run, verdict.disputed = account.unanswered, account.disputed
    if whole_run:
        _check_shards(verdict, latest)
        _check_cuts(verdict, account)
    disagreements = disagreements_of([attempt.started for attempt in latest]) if whole_run else []
    verdict.problems += disagreements
    if not disagreements:  # Otherwise they explain why the shards saw different tests.
        _check_whole_suite(verdict, logs, account)
        if whole_run:
            _check_runners(verdict, logs)
    nothing = not (verdict.results or verdict.errors or verdict.other_lane)
    nothing = nothing and not (run.started.lane == "slow" and run.started.other_lane)
    if nothing and verdict.code == ExitCode.PASSED and (whole_run or run.started.shards == 1):
        verdict.add_gap("the run selected no test", "check the paths, -k and -m")
    _take_failed_tries(verdict, latest, tries)
    _take_replaced_attempts(verdict, latest)
    if whole_run:
        verdict.problems += filter(None, [unnamed_suites(latest)])
    for attempt in run.attempts:
        if _is_of_judged_code(attempt, latest):
            verdict.withdrawn += [each for log in attempt.logs for each in withdrawn_failures(log)]
    return verdict


def worst(verdicts: list[Verdict]) -> ExitCode:
    """One exit code for several verdicts: a known failure wins over an incomplete run."""
    codes = {verdict.code for verdict in verdicts}
    return ExitCode.FAILED if ExitCode.FAILED in codes else max(codes)


def _take_results(
    verdict: Verdict, chain: list[Attempt], tries: dict[int, dict[str, list[TryResult]]]
) -> None:
    *resumed, latest = chain
    results: dict[str, TryResult] = {}
    if resumed:
        current = {test for collected in latest.all(Collected) for test in collected.tests}
        for attempt in resumed:
            results |= {t: each[-1] for t, each in tries[id(attempt)].items() if t in current}
    results |= {test: each[-1] for test, each in tries[id(latest)].items()}
    for test, result in results.items():
        if test not in verdict.results or result.failed:
            verdict.results[test] = result
    started = latest.started
    attempts = sum(attempt.started.shard == started.shard for attempt in verdict.run.attempts)
    finished = latest.finished is not None and not latest.finished.interrupted
    verdict.shards.append(
        ShardReport(
            started.shard, started.predicted, latest.seconds, len(results), attempts, finished
        )
    )


def _take_attempt(verdict: Verdict, attempt: Attempt, account: Account, whole_run: bool) -> None:
    verdict.uncollected += attempt.all(Uncollected)
    verdict.problems += attempt.all(Problem)
    verdict.other_lane.update(t for c in attempt.all(Collected) for t in c.other_lane)
    walks = list(attempt.all(Walked))
    for walk in walks:
        for file in walk.files if whole_run else walk.share:
            if file not in account.files:
                verdict.files_not_run[file] = walk.files.get(file, attempt.started.shard)
    name = _name(attempt.started)
    damaged = [f"{log.path}: {log.damage}" for log in attempt.logs if log.damage]
    if damaged:
        verdict.add_gap(f"{name} has a log that cannot be read to its end", "\n".join(damaged))
    elif attempt.finished is None or not (walks or _says_why_it_ended(attempt)):
        lines = ["it was killed, or its log is incomplete", *_under_way(attempt)]
        verdict.add_gap(f"{name} did not finish", "\n".join(lines))
    elif attempt.finished.interrupted:
        verdict.add_gap(f"{name} was interrupted", "\n".join(_under_way(attempt)))
    if attempt.died_at_exit:
        verdict.problems.append(Problem(message=_death_at_exit(attempt)))


def _under_way(attempt: Attempt) -> list[str]:
    return [f"it was running {test}" for test in attempt.tests_under_way]


def _drop_skips_of_files_that_ran(verdict: Verdict) -> None:
    """Where workers differ, one may skip a whole file whose tests another runs."""
    if verdict.uncollected:
        ran = set(map(file_of, verdict.results))
        verdict.uncollected = [u for u in verdict.uncollected if is_failure(u) or u.name not in ran]


def _says_why_it_ended(attempt: Attempt) -> bool:
    return any(attempt.all(Problem)) or any(u.outcome == "error" for u in attempt.all(Uncollected))


def _death_at_exit(attempt: Attempt) -> str:
    return f"pytest died after the last test of {_name(attempt.started)}, as Python was exiting"


def _check_whole_suite(verdict: Verdict, logs: list[Log], account: Account) -> None:
    """Hold each process that imported only some files against those that imported all."""
    differing = find_entangled(logs)
    verdict.entangled = differing | account.changing
    if differing:
        verdict.add_gap(
            f"the tests of {show_count(len(differing), 'file')} depend on which other files "
            "are imported, and were not run as plain pytest runs them",
            "\n".join([*sorted(differing), _IMPORT_ALL]),
        )


_IMPORT_ALL = (
    "once this run is saved in the store, every process imports all files; "
    "where it is not saved, give --collect all"
)


def _check_runners(verdict: Verdict, logs: list[Log]) -> None:
    """In a mixed plan, a skip on one runner does not answer for a test that another could run."""
    comparison = compare_runners(logs, verdict.results)
    verdict.unserved = comparison.unserved
    # A file that one runner skips as a whole is not skipped if another has run its tests.
    verdict.uncollected = [
        entry
        for entry in verdict.uncollected
        if entry.outcome == "error" or entry.name not in comparison.files_with_tests
    ]
    misplaced = dict(comparison.doubts)
    for runner, record in comparison.unserved.items():
        for test in set(record.lacks).intersection(verdict.not_run):
            misplaced[test] = f"it has no result, and {runner} does not collect it"
    if misplaced:
        lines = [f"{test}: {reason}" for test, reason in sorted(misplaced.items())]
        verdict.add_gap(
            f"{show_count(len(misplaced), 'test')} may have been given to the wrong runner",
            "\n".join([_PLAN_AGAIN, *lines]),
        )


_PLAN_AGAIN = "declare what each needs, or save this run in the store; then plan again"


def _check_shards(verdict: Verdict, latest: list[Attempt]) -> None:
    present = {attempt.started.shard for attempt in latest}
    count = verdict.run.started.shards
    verdict.missing_shards = [index for index in range(1, count + 1) if index not in present]
    files = defaultdict(set)
    for file, owner in verdict.files_not_run.items():
        files[owner].add(file)
    walks = [walk for attempt in latest for walk in attempt.all(Walked)]
    owners = {file: owner for walk in walks for file, owner in walk.files.items()}
    for file in map(file_of, verdict.not_run):
        files[owners.get(file, 0)].add(file)
    for index in verdict.missing_shards:
        owned = f"its files: {', '.join(sorted(files[index]))}" if files[index] else ""
        verdict.add_gap(f"shard {index}/{count} is missing: it left no log", owned)


def _check_cuts(verdict: Verdict, account: Account) -> None:
    for group, shards in account.split_groups.items():
        verdict.add_gap(
            f"the group {quote(group)} was split across shards {', '.join(map(str, shards))}",
            "the next plan joins it, once this run is merged into the store",
        )
    unanswered = set(map(file_of, account.unanswered))
    if disputed := sorted(name for name in account.disputed if file_of(name) in unanswered):
        verdict.add_gap(
            f"the shards disagree about the tests of {show_count(len(disputed), 'function')}",
            "\n".join([*disputed, "the next plan keeps each on one shard"]),
        )


def _take_failed_tries(
    verdict: Verdict, latest: list[Attempt], tries: dict[int, dict[str, list[TryResult]]]
) -> None:
    """Only a pass of the same test on the same code forgives a failure, as flaky."""
    complete = verdict.complete
    for attempt in verdict.run.attempts:
        same_code = _is_of_judged_code(attempt, latest)
        failures = [r for results in tries[id(attempt)].values() for r in results if r.failed]
        for failure in failures:
            final = verdict.results.get(failure.test) or _passed_under_new_id(verdict, failure)
            if not same_code:
                if final is None and not complete:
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
    return cases[0] if cases and all(case.outcome in PASSES for case in cases) else None


def _take_replaced_attempts(verdict: Verdict, latest: list[Attempt]) -> None:
    """List what a re-run has cleared. A file that is now skipped has cleared nothing."""
    skipped = {entry.name: entry for entry in verdict.uncollected if entry.outcome == "skipped"}
    standing = {attempt.started.attempt for attempt in latest}
    cleared = []
    for attempt in verdict.run.attempts:
        if attempt.started.attempt in standing or not _is_of_judged_code(attempt, latest):
            continue
        cleared += [problem.message for problem in attempt.all(Problem) if problem.failure]
        cleared += [_death_at_exit(attempt)] if attempt.died_at_exit else []
        for error in filter(is_failure, attempt.all(Uncollected)):
            if error.name in skipped:
                verdict.uncollected.remove(skipped.pop(error.name))
                verdict.uncollected.append(error)
            else:
                cleared.append(cannot_be_collected(error))
    still_there = set(verdict.problem_messages)
    verdict.cleared = [message for message in dict.fromkeys(cleared) if message not in still_there]


def _is_of_judged_code(attempt: Attempt, latest: list[Attempt]) -> bool:
    """Where the version is unknown, a failure may be of this code, and so counts."""
    version = attempt.started.version_of_code
    if version is not None and version.digest == UNKNOWN_VERSION:
        return True
    return any(attempt.started.has_same_code(each.started) for each in latest)


def cannot_be_collected(error: Uncollected) -> str:
    return f"{error.name} cannot be collected: {error.message}"


def _name(started: Started) -> str:
    return f"shard {started.shard}/{started.shards}" if started.shards > 1 else "the run"
