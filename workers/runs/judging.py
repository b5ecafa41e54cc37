"""The verdict of ``merge`` and of the API: on a run's logs, in the project that it is asked in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.backends import open_store
from ...durations.errors import ShardctlError, Warn, quote
from ...durations.store.location import StoreLocation
from ...durations.updates.changes import Edit, ExpectSuites
from ...scheduler.results.merging import check_expected, judge_logs
from ...scheduler.results.runlog import runs_folder
from ...scheduler.results.verdict import Verdict
from .ci import find_pipeline
from .workspace import Code, Workspace


@dataclass(frozen=True, kw_only=True)
class RunQuery:
    """Which run is meant, and what it must hold."""

    root: Path
    store: StoreLocation
    logs: Path | None = None
    paths: Sequence[Path] = ()
    run_id: str | None = None
    suite: str | None = None
    expected_suites: Collection[str] = ()
    both_lanes: bool = False
    read_suites: Callable[[], dict[str, float]] | None = None
    """In place of the store's own, for a caller that judges many runs and parses it only once."""


def judge_run(question: RunQuery, warn: Warn) -> list[Verdict]:
    pipeline = find_pipeline()
    verdicts = judge_logs(
        question.paths,
        runs_folder(question.root, question.logs),
        run_id=question.run_id,
        expected_id=pipeline.run_id if pipeline else None,
        suite=question.suite,
    )
    check_suites_and_lanes(verdicts, question, warn)
    check_checkouts(verdicts, question, warn)
    return verdicts


def check_suites_and_lanes(verdicts: list[Verdict], question: RunQuery, warn: Warn) -> None:
    """Add a gap for each that should have left a log, and has not."""
    check_expected(verdicts, question.expected_suites, both_lanes=question.both_lanes)
    if question.suite is None and not question.expected_suites:
        _check_former_suites(verdicts, question, warn)


def check_checkouts(verdicts: list[Verdict], question: RunQuery, warn: Warn) -> None:
    here = Workspace(question.root, question.logs, [question.store]).look()
    is_named = bool(question.run_id or find_pipeline())
    for verdict in verdicts:
        _check_checkout(verdict, here, question, warn, is_named=is_named)


def remember_suites(edit: Edit, verdicts: list[Verdict], question: RunQuery) -> None:
    if question.suite is not None:
        return
    present = {verdict.run.started.suite: verdict.run.attempts[0].started for verdict in verdicts}
    since = {name: round(started.time, 3) for name, started in present.items()}
    edit.apply(ExpectSuites(since, list(question.expected_suites)))


def _check_former_suites(verdicts: list[Verdict], question: RunQuery, warn: Warn) -> None:
    present = {verdict.run.started.suite for verdict in verdicts}
    backend = open_store(question.store)
    read_suites = question.read_suites or backend.read_suites
    former: dict[str, float] | None
    try:
        former = read_suites()
    except ShardctlError as error:
        backend.warn_of(error, "JUDGING WITHOUT THE STORE", warn)
        former = _suites_handed_on(verdicts, question.store)
    if former is None:
        if any(present):  # A run that names one suite may have lost another without a trace.
            verdicts[0].add_gap(
                "the store cannot be read, so it is unknown which suites this run should have",
                "name them all with --expect-suite, and the verdict needs no store",
            )
        return
    run_time = max(verdict.run.started.time for verdict in verdicts)
    for name, since in sorted(former.items()):
        if name not in present and since <= run_time:  # An older run cannot have a newer suite.
            verdicts[0].add_gap(
                f"the suite {quote(name)} is missing: the last merge had it, and this run has not",
                "if it is gone for good, name all the others with --expect-suite once; "
                "to judge one suite alone, give --suite",
            )


def _suites_handed_on(verdicts: list[Verdict], store: StoreLocation) -> dict[str, float] | None:
    """What the run's plan or shards have read in this store. None if none of them has."""
    suites: dict[str, float] | None = None
    for attempt in (attempt for verdict in verdicts for attempt in verdict.run.attempts):
        known = attempt.started.known_suites
        if known is not None and (known.store, known.commit) == (
            str(store),
            attempt.started.commit,
        ):
            suites = known.since | (suites or {})
    return suites


def _check_checkout(
    verdict: Verdict, here: Code, question: RunQuery, warn: Warn, *, is_named: bool
) -> None:
    """Nobody has named the latest run, so it is taken for the checkout's, and has to be that."""
    started = verdict.run.started
    other_commit = bool(here.commit and started.commit and here.commit != started.commit)
    ran_here = edited = False
    for chain in verdict.run.standing():
        version = chain[-1].started.version_of_code
        if version and here.version and version.workspace == here.version.workspace:
            ran_here = True
            edited |= version.digest != here.version.digest
    if other_commit:
        change = f"is at commit {str(here.commit)[:12]}, and the run at {str(started.commit)[:12]}"
    elif edited:
        change = "has been edited since the run"
    else:
        return
    if is_named or (question.paths and not ran_here):
        if other_commit:
            warn(f"this checkout {change}")
        return
    verdict.add_gap(
        f"this checkout {change}",
        f"run the tests on it, or judge that older run with --run-id {started.run}",
    )
