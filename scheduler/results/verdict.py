"""Judging a run. It is green only if every selected test has a result, and none is a failure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from ...durations.errors import quote
from ...durations.ids import file_of
from ...durations.units import show_count
from .accounting import Account, account_for
from .events import NO_VERDICT, Collected, Problem, Result, Started, Uncollected, Walked
from .runs import Attempt, Run, withdrawn_failures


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
    run: Run
    results: dict[str, Result] = field(default_factory=dict)
    """For each test, the result that counts."""
    flaky: dict[str, list[Result]] = field(default_factory=dict)
    """Tests that passed in the end, with their failed tries."""
    withdrawn: list[tuple[Result, str]] = field(default_factory=list)
    """Failures that say nothing about their tests, each with the reason."""
    uncollected: list[Uncollected] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    """Tests that some process collected, and that have no result."""
    files_not_run: dict[str, int] = field(default_factory=dict)
    """Files that nobody imported, with the shard that owns each."""
    missing_shards: list[int] = field(default_factory=list)
    disputed: set[str] = field(default_factory=set)
    other_lane: set[str] = field(default_factory=set)
    shards: list[ShardReport] = field(default_factory=list)

    @property
    def failures(self) -> list[Result]:
        return [r for r in self.results.values() if r.failed and not r.quarantined]

    @property
    def quarantined(self) -> list[Result]:
        """Failures that do not fail the run."""
        return [r for r in self.results.values() if r.failed and r.quarantined]

    @property
    def errors(self) -> list[Uncollected]:
        return [entry for entry in self.uncollected if entry.outcome == "error"]

    @property
    def problem_messages(self) -> list[str]:
        """In words, the problems and what could not be collected."""
        broken = [f"{error.name} cannot be collected: {error.message}" for error in self.errors]
        return [problem.message for problem in self.problems] + broken

    @property
    def left_to_other_lane(self) -> int:
        """The slow lane does not import all files, so it goes by the plan."""
        started = self.run.started
        return started.other_lane if started.lane == "slow" else len(self.other_lane)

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


def judge(run: Run, *, whole_run: bool = True) -> Verdict:
    """The verdict on a run or, without `whole_run`, on the own share of the shards given."""
    verdict = Verdict(run)
    chains = run.standing()
    latest = [chain[-1] for chain in chains]
    tries = {id(attempt): attempt.tries() for attempt in run.attempts}
    for chain in chains:
        _take_results(verdict, chain, tries)
    account = account_for(
        [log for attempt in latest for log in attempt.logs], verdict.results, whole_run=whole_run
    )
    for attempt in latest:
        _take_attempt(verdict, attempt, account, whole_run)
    verdict.uncollected = list({(u.name, u.outcome): u for u in verdict.uncollected}.values())
    verdict.problems = list({(p.message, p.failure): p for p in verdict.problems}.values())
    verdict.not_run, verdict.disputed = account.unanswered, account.disputed
    if whole_run:
        _check_agreement(verdict, [attempt.started for attempt in latest])
        _check_shards(verdict, latest)
        _check_cuts(verdict, account)
    nothing = not (verdict.results or verdict.errors or verdict.other_lane)
    nothing = nothing and run.started.lane != "slow"  # It imports only the files that it needs.
    if nothing and verdict.code == ExitCode.PASSED and (whole_run or run.started.shards == 1):
        verdict.add_gap("the run selected no test", "check the paths, -k and -m")
    _take_history(verdict, tries)
    for chain in chains:
        logs = (log for attempt in chain for log in attempt.logs)
        verdict.withdrawn += [failure for log in logs for failure in withdrawn_failures(log)]
    return verdict


def worst(verdicts: list[Verdict]) -> ExitCode:
    """One exit code for several verdicts: a known failure wins over an incomplete run."""
    codes = {verdict.code for verdict in verdicts}
    return ExitCode.FAILED if ExitCode.FAILED in codes else max(codes)


def _take_results(
    verdict: Verdict, chain: list[Attempt], tries: dict[int, dict[str, list[Result]]]
) -> None:
    *resumed, latest = chain
    results: dict[str, Result] = {}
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
        verdict.add_gap(f"{name} did not finish", "it was killed, or its log is incomplete")
    elif attempt.finished.interrupted:
        verdict.add_gap(f"{name} was interrupted")


def _says_why_it_ended(attempt: Attempt) -> bool:
    return any(attempt.all(Problem)) or any(u.outcome == "error" for u in attempt.all(Uncollected))


def _check_agreement(verdict: Verdict, shards: list[Started]) -> None:
    checks: list[tuple[str, Callable[[Started], str], str]] = [
        ("the shards selected different tests", lambda s: s.selection, _SAME_ARGUMENTS),
        ("the shards' checkouts differ", lambda s: s.checkout, _SAME_CHECKOUT),
        ("the shards' plans differ", lambda s: f"{s.plan} for {s.shards} shards", _SAME_PLAN),
    ]
    for message, value_of, remedy in checks:
        sides = defaultdict(list)
        for started in (started for started in shards if started.plan):
            sides[value_of(started)].append(str(started.shard))
        if len(sides) > 1:
            lines = [f"shard {', '.join(on)}: {value}" for value, on in sides.items()]
            verdict.add_gap(message, "\n".join([*lines, remedy]))
    # Two jobs of a matrix that hold the same shard must not fill in for each other.
    if len({started.shard for started in shards}) < len(shards):
        by_environment = Counter(started.environment for started in shards)
        for environment, count in by_environment.items():
            if count < verdict.run.started.shards:
                verdict.add_gap(f"only some shards ran on {environment}", _SAME_ARGUMENTS)


_SAME_ARGUMENTS = "give every shard the same arguments, and each suite of a pipeline a --suite"
_SAME_CHECKOUT = "run every shard on the same commit, with the same test files"
_SAME_PLAN = "re-run every shard with one store, or hand them all one --plan"


def _check_shards(verdict: Verdict, latest: list[Attempt]) -> None:
    present = {attempt.started.shard for attempt in latest}
    count = verdict.run.started.shards
    verdict.missing_shards = [index for index in range(1, count + 1) if index not in present]
    files = defaultdict(set)
    for file, owner in verdict.files_not_run.items():
        files[owner].add(file)
    owners = next((walk.files for attempt in latest for walk in attempt.all(Walked)), {})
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


def _take_history(verdict: Verdict, tries: dict[int, dict[str, list[Result]]]) -> None:
    """Failed tries make a pass flaky. They stand where the test was then skipped, or never run."""
    complete = verdict.complete
    checkouts = {chain[-1].started.checkout for chain in verdict.run.standing()}
    for attempt, result in _failed_tries(verdict.run, tries):
        final = verdict.results.get(result.test)
        if final is None and not complete:
            verdict.results[result.test] = result
        elif final and not final.failed and attempt.started.checkout in checkouts:
            if final.outcome in NO_VERDICT:
                verdict.results[result.test] = result
            else:
                verdict.flaky.setdefault(result.test, []).append(result)


def _failed_tries(
    run: Run, tries: dict[int, dict[str, list[Result]]]
) -> Iterator[tuple[Attempt, Result]]:
    for attempt in run.attempts:
        for results in tries[id(attempt)].values():
            yield from ((attempt, result) for result in results if result.failed)


def _name(started: Started) -> str:
    return f"shard {started.shard}/{started.shards}" if started.shards > 1 else "the run"
