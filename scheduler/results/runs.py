"""Finding run logs, and putting them together into runs and attempts."""

from __future__ import annotations

import contextlib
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
    Finished,
    Problem,
    Started,
    TryResult,
    Uncollected,
    Voided,
    is_failure,
)
from .runlog import E, Log, read_log, read_started

LOCAL_PREFIX = "local-"
"""Marks a run id that was derived from the plan and the checkout, not given."""

KEPT_LOCAL_RUNS = 50

_WEIGHTS = {"skipped": 0, "xfailed": 1}
"""Of two results of one try, the one that says more about the test counts."""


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
        return self.logs[0].finished if self.started.worker is None else None

    @property
    def seconds(self) -> float:
        """Wall time, up to the last sign of life."""
        if finished := self.finished:
            return finished.time - self.started.time
        ends = [began.time for began in self.all(Began)]
        ends += [alive.time for alive in self.logs[0].all(Alive)]
        ends += [r.time + r.seconds + r.shared_seconds for r in self.all(TryResult)]
        return max(ends, default=self.started.time) - self.started.time

    @property
    def tests_under_way(self) -> list[str]:
        """Those that had begun and had no result when the logs ended."""
        return [began.test for log in self.logs if (began := unanswered_start(log))]

    @property
    def died_at_exit(self) -> bool:
        endings = list(self.logs[0].all(Finished))
        return bool(endings) and endings[-1].awaits_exit

    @property
    def is_clean(self) -> bool:
        """It has come to its end, and nothing has failed in it for good."""
        if self.finished is None or self.died_at_exit or any(self.all(Problem)):
            return False
        finals = [tries[-1] for tries in self.tries().values() if not tries[-1].quarantined]
        return not any(map(is_failure, [*finals, *self.all(Uncollected)]))

    def all(self, kind: type[E]) -> Iterator[E]:
        return (event for log in self.logs for event in log.all(kind))

    def tries(self) -> dict[str, list[TryResult]]:
        """Each test's results, the one that counts last."""
        by_log = [valid_results(log) for log in self.logs]
        tries = {result.test: [result] for results in by_log for result in results}
        if len(tries) == sum(map(len, by_log)):  # As in most attempts, no test has two.
            return tries
        ranked: dict[str, list[tuple[tuple[int, bool, int], TryResult]]] = defaultdict(list)
        for results in by_log:
            last = {(result.test, result.retry): result for result in results}
            for result in results:
                # Where two workers answered the same handing-out, a failure is not overruled,
                # and a skip overrules nothing.
                final = last[result.test, result.retry]
                rank = result.retry, final.failed, _WEIGHTS.get(final.outcome, 2)
                ranked[result.test].append((rank, result))
        return {
            test: [result for _, result in sorted(pairs, key=lambda pair: pair[0])]
            for test, pairs in ranked.items()
        }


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
        """For each job the attempts whose results count: the latest, after those it resumed.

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
    old, new = earlier.started, later.started
    if old.ci_attempt != new.ci_attempt:
        return False
    # A job that still hung when the other began was not retried by it, and must not be hidden.
    if new.time < old.time + earlier.seconds or old.job.options != new.job.options:
        return True
    # The CI system has retried nothing, so only a loop within one job can have run it again.
    same_round = bool(old.job.ci_round) and old.job.ci_round == new.job.ci_round
    return same_round and old.job.surroundings != new.job.surroundings


def unanswered_start(log: Log) -> Began | None:
    """The start of the test that a log ends in, if it ends in one."""
    last = next((e for e in reversed(log.events) if isinstance(e, Began | TryResult)), None)
    return last if isinstance(last, Began) else None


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
            yield from ((failures.pop(t), event.reason) for t in event.tests if t in failures)


def log_files(path: Path) -> list[Path]:
    """The file, or those in the folder that are named like run logs. It need not exist."""
    try:
        files = _named_like_logs(path) if path.is_dir() else [path]
        return sorted(file for file in files if file.is_file())
    except OSError as error:
        raise cannot_read(Path(error.filename or path), error) from error


def find_logs(paths: Iterable[Path]) -> dict[Path, Started]:
    """The run logs in files and folders, by their first lines."""
    found: dict[Path, Started] = {}
    for path in paths:
        if not exists(path):
            raise ShardctlError(f"{path}: no such file or folder", hint="give the run's logs")
        found |= {file: started for file in log_files(path) if (started := read_started(file))}
    return found


def read_runs(paths: Iterable[Path]) -> list[SuiteRun]:
    """Every run whose logs are in these files and folders, oldest first."""
    return assemble(map(read_log, find_logs(paths)))


def assemble(logs: Iterable[Log]) -> list[SuiteRun]:
    """Sort logs into runs, oldest first. Of two copies of a log, the longer is kept."""
    writers = {log.started.writer: log for log in sorted(logs, key=_fullness)}
    attempts = defaultdict(list)
    for log in sorted(writers.values(), key=_log_order):
        attempts[log.started.attempt].append(log)
    runs = defaultdict(list)
    for attempt in sorted(map(Attempt, attempts.values()), key=_attempt_order):
        runs[attempt.started.run, attempt.started.suite, attempt.started.lane].append(attempt)
    return sorted(map(SuiteRun, runs.values()), key=lambda run: run.started.time)


def prune_local_runs(runs: Path) -> None:
    """Delete all but the newest runs that nobody has named."""
    with contextlib.suppress(OSError):
        folders = sorted(runs.glob(f"{LOCAL_PREFIX}*"), key=lambda path: path.stat().st_mtime)
        for folder in folders[:-KEPT_LOCAL_RUNS]:
            shutil.rmtree(folder)


def _named_like_logs(top: Path) -> Iterable[Path]:
    for folder, _, names in os.walk(top, onerror=_refuse_folder):
        yield from (Path(folder, name) for name in names if name.endswith((".jsonl", ".jsonl.gz")))


def _refuse_folder(error: OSError) -> None:
    """Passing over it could let an earlier attempt stand for a failed one."""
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
