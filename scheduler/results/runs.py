"""Finding run logs, and putting them together into runs and attempts."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError
from ...durations.files import cannot_read, exists
from .events import (
    Alive,
    Began,
    Collected,
    Finished,
    Problem,
    Started,
    TryResult,
    Uncollected,
    Voided,
    is_failure,
)
from .runlog import E, Log, events_in, read_log, read_started

LOCAL_PREFIX = "local-"
"""Marks a run id that was derived from the plan and the checkout, not given."""

KEPT_LOCAL_RUNS = 50
"""Keeping more lets the user look further back, and takes more disk space and time to read."""

_OUTCOME_RANKS = {"skipped": 0, "xfailed": 1}
"""Of two results of one try, the one that says more about the test counts."""
_RANK_OF_OTHER_OUTCOMES = 2


def has_derived_id(started: Started) -> bool:
    """Whether a log belongs to a run that neither the user nor a CI system has named."""
    return started.run.startswith(LOCAL_PREFIX)


@dataclass
class Attempt:
    """One execution of one shard."""

    logs: list[Log]
    """The lead log first, unless it is lost."""

    @property
    def started(self) -> Started:
        return self.logs[0].started

    @property
    def finished(self) -> Finished | None:
        has_lead_log = self.started.worker is None
        return self.logs[0].finished if has_lead_log else None

    @property
    def seconds(self) -> float:
        """Wall time, up to the last sign of life."""
        finished = self.finished
        if finished is not None:
            return finished.time - self.started.time
        ends = [began.time for began in self.all(Began)]
        ends += [alive.time for alive in self.logs[0].all(Alive)]
        ends += [
            result.time + result.seconds + result.shared_seconds for result in self.all(TryResult)
        ]
        return max(ends, default=self.started.time) - self.started.time

    @property
    def tests_under_way(self) -> list[str]:
        """The tests that had begun and had no result when the logs ended."""
        starts = map(unanswered_start, self.logs)
        return [began.test for began in starts if began is not None]

    @property
    def died_at_exit(self) -> bool:
        """Whether pytest ran all its tests, and then did not exit in good order."""
        endings = list(self.logs[0].all(Finished))
        return bool(endings) and endings[-1].awaits_exit

    @property
    def is_clean(self) -> bool:
        """Whether the attempt has come to its end, and no failure of it stands."""
        if self.finished is None or self.died_at_exit or any(self.all(Problem)):
            return False
        finals = [tries[-1] for tries in self.tries().values() if not tries[-1].quarantined]
        return not any(map(is_failure, [*finals, *self.all(Uncollected)]))

    def all(self, kind: type[E]) -> Iterator[E]:
        return events_in(self.logs, kind)

    def own_tests(self) -> set[str]:
        """The tests that the attempt has collected, and that were its shard's to run."""
        return {test for collected in self.all(Collected) for test in collected.tests}

    def tries(self) -> dict[str, list[TryResult]]:
        """Each test's results. The last one in each list counts."""
        results_by_log = [valid_results(log) for log in self.logs]
        all_results = itertools.chain.from_iterable(results_by_log)
        tries = {result.test: [result] for result in all_results}
        result_count = sum(map(len, results_by_log))
        if len(tries) == result_count:  # As in most attempts, no test has two results.
            return tries
        return _rank_tries(results_by_log)


def _rank_tries(results_by_log: list[list[TryResult]]) -> dict[str, list[TryResult]]:
    """Order each test's results by try.

    Two workers may both answer one try. Then a failure is not overruled, and a skip overrules
    nothing. A log's results for one try keep their order, and all rank as its last one does.
    """
    ranked: dict[str, list[tuple[tuple[int, bool, int], TryResult]]] = defaultdict(list)
    for results in results_by_log:
        last_of_try = {(result.test, result.retry): result for result in results}
        for result in results:
            last = last_of_try[result.test, result.retry]
            outcome_rank = _OUTCOME_RANKS.get(last.outcome, _RANK_OF_OTHER_OUTCOMES)
            rank = result.retry, last.failed, outcome_rank
            ranked[result.test].append((rank, result))
    tries = {}
    for test, pairs in ranked.items():
        pairs.sort(key=lambda pair: pair[0])
        tries[test] = [result for _, result in pairs]
    return tries


@dataclass
class SuiteRun:
    """One suite's (or lane's) part of a run id."""

    attempts: list[Attempt]
    """Oldest first."""

    @property
    def started(self) -> Started:
        """The latest attempt's first line, which says what the run is."""
        return self.attempts[-1].started

    @property
    def logs(self) -> list[Log]:
        return [log for attempt in self.attempts for log in attempt.logs]

    def standing(self) -> list[list[Attempt]]:
        """Each job's *chain*: its latest attempt, after the attempts that this one resumed.

        Only the same job replaces an attempt. Otherwise a passing job of a matrix would hide a
        failing one.
        """
        jobs: dict[tuple[int, str, str, str], list[list[Attempt]]] = {}
        for attempt in self.attempts:
            started = attempt.started
            place = started.shard, started.environment, started.job.name
            # An attempt that never got as far as a selection gives way to any that follows.
            jobs.pop((*place, ""), None)
            key = *place, started.selection
            jobs[key] = _with_attempt(jobs.get(key, []), attempt)
        return [chain for key in sorted(jobs) for chain in jobs[key]]

    def latest_attempts(self) -> list[Attempt]:
        """The last attempt of each job."""
        return [chain[-1] for chain in self.standing()]


def _with_attempt(chains: list[list[Attempt]], new: Attempt) -> list[list[Attempt]]:
    """The chains of one shard once a further attempt has run it."""
    if chains and new.started.resumed:
        resumed = [old for old in chains[-1] if old.started.has_same_code(new.started)]
        return [*chains[:-1], [*resumed, new]]
    kept = []
    for chain in chains:
        old = chain[-1]
        # Among several jobs, nothing tells which one is being retried.
        in_doubt = len(chains) > 1 and old.started.has_same_code(new.started) and not old.is_clean
        if in_doubt or _are_two_jobs(old, new):
            kept.append(chain)
    return [*kept, [new]]


def _are_two_jobs(earlier: Attempt, later: Attempt) -> bool:
    """Whether two attempts of a shard come from different jobs, so that neither is a retry."""
    old, new = earlier.started, later.started
    if old.ci_attempt != new.ci_attempt:
        return False
    # A job that still hung when the other began was not retried by it, and must not be hidden.
    if new.time < old.time + earlier.seconds:
        return True
    if old.job.options != new.job.options:
        return True
    # The CI system has retried nothing, so only a loop within one job can have run it again.
    same_round = bool(old.job.ci_round) and old.job.ci_round == new.job.ci_round
    return same_round and old.job.surroundings != new.job.surroundings


def unanswered_start(log: Log) -> Began | None:
    """The start of the test that a log ends in, if it ends in one."""
    for event in reversed(log.events):
        if isinstance(event, Began):
            return event
        if isinstance(event, TryResult):
            break
    return None


def valid_results(log: Log) -> list[TryResult]:
    """A log's results, less those that a later event of it withdrew."""
    results: list[TryResult] = []
    voided: set[str] = set()
    for event in reversed(log.events):
        if isinstance(event, TryResult):
            if event.test not in voided:
                results.append(event)
        elif isinstance(event, Voided):
            voided.update(event.tests)
    return results[::-1]


def withdrawn_failures(log: Log) -> Iterator[tuple[TryResult, str]]:
    """The failures that a later event of a log withdrew, each with the reason."""
    failures: dict[str, TryResult] = {}
    for event in log.events:
        if isinstance(event, TryResult) and event.failed:
            failures[event.test] = event
        elif isinstance(event, Voided):
            for test in event.tests:
                if test in failures:
                    yield failures.pop(test), event.reason


def log_files(path: Path) -> list[Path]:
    """The file, or those in the folder that are named like run logs. It need not exist."""
    files = _named_like_logs(path) if os.path.isdir(path) else [path]
    # `exists` refuses a log that cannot be looked at. `is_file` alone would pass over it, and an
    # earlier attempt could then stand for a failed one.
    return sorted(file for file in files if exists(file) and file.is_file())


def find_logs(paths: Iterable[Path]) -> dict[Path, Started]:
    """The run logs in files and folders, by their first lines."""
    found: dict[Path, Started] = {}
    for path in paths:
        if not exists(path):
            raise ShardctlError(f"{path}: no such file or folder", hint="give the run's logs")
        for file in log_files(path):
            started = read_started(file)
            if started is not None:
                found[file] = started
    return found


def read_runs(paths: Iterable[Path]) -> list[SuiteRun]:
    """Every run whose logs are in these files and folders, oldest first."""
    return assemble(map(read_log, find_logs(paths)))


def assemble(logs: Iterable[Log]) -> list[SuiteRun]:
    """Sort logs into runs, oldest first. Of two copies of a log, the longer is kept."""
    log_by_writer = {log.started.writer: log for log in sorted(logs, key=_fullness)}
    logs_by_attempt = defaultdict(list)
    for log in sorted(log_by_writer.values(), key=_log_order):
        logs_by_attempt[log.started.attempt].append(log)
    attempts = map(Attempt, logs_by_attempt.values())
    attempts_by_run = defaultdict(list)
    for attempt in sorted(attempts, key=_attempt_order):
        started = attempt.started
        attempts_by_run[started.run, started.suite, started.lane].append(attempt)
    runs = map(SuiteRun, attempts_by_run.values())
    return sorted(runs, key=lambda run: run.started.time)


def prune_local_runs(runs: Path) -> None:
    """Delete all but the newest runs that nobody has named."""
    with contextlib.suppress(OSError):
        folders = sorted(runs.glob(f"{LOCAL_PREFIX}*"), key=lambda path: path.stat().st_mtime)
        for folder in folders[:-KEPT_LOCAL_RUNS]:
            shutil.rmtree(folder)


def _named_like_logs(top: Path) -> Iterable[Path]:
    for folder, _, names in os.walk(top, onerror=_refuse_folder):
        for name in names:
            if name.endswith((".jsonl", ".jsonl.gz")):
                yield Path(folder, name)


def _refuse_folder(error: OSError) -> None:
    """Raise for an unreadable folder, or an earlier attempt could stand for a failed one in it."""
    if not isinstance(error, FileNotFoundError):  # Another process may just have pruned it.
        refusal = cannot_read(Path(error.filename), error)
        refusal.hint = "it may hold run logs: make it readable, or name only the folders that do"
        raise refusal from error


def _fullness(log: Log) -> tuple[int, bool]:
    return len(log.events), log.damage is None


def _log_order(log: Log) -> tuple[bool, float]:
    return log.started.worker is not None, log.started.time


def _attempt_order(attempt: Attempt) -> tuple[int, float]:
    return attempt.started.ci_attempt, attempt.started.time
