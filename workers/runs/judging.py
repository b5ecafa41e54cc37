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
from .workspace import CodeState, Workspace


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
    """Replaces the store's method, for a caller that judges many runs and parses it only once."""


def judge_run(query: RunQuery, warn: Warn) -> list[Verdict]:
    """A verdict for each suite and lane of the run."""
    pipeline = find_pipeline()
    verdicts = judge_logs(
        query.paths,
        runs_folder(query.root, query.logs),
        run_id=query.run_id,
        expected_id=pipeline.run_id if pipeline else None,
        suite=query.suite,
    )
    check_suites_and_lanes(verdicts, query, warn)
    check_checkouts(verdicts, query, warn)
    return verdicts


def check_suites_and_lanes(verdicts: list[Verdict], query: RunQuery, warn: Warn) -> None:
    """Add a gap for each suite or lane that should have left a log, and has not."""
    check_expected(verdicts, query.expected_suites, both_lanes=query.both_lanes)
    if query.suite is None and not query.expected_suites:
        _check_former_suites(verdicts, query, warn)


def check_checkouts(verdicts: list[Verdict], query: RunQuery, warn: Warn) -> None:
    """Warn, or add a gap, where a verdict is about other code than this checkout has."""
    here = Workspace(query.root, query.logs, [query.store]).look()
    is_named = bool(query.run_id or find_pipeline())
    for verdict in verdicts:
        _check_checkout(verdict, here, query, warn, is_named=is_named)


def remember_suites(edit: Edit, verdicts: list[Verdict], query: RunQuery) -> None:
    """Note this run's suites in the store, so that the next merge misses one that is lost."""
    if query.suite is not None:
        return
    since = {}
    for verdict in verdicts:
        first_attempt = verdict.run.attempts[0]
        since[verdict.run.started.suite] = round(first_attempt.started.time, 3)
    edit.apply(ExpectSuites(since, list(query.expected_suites)))


def _check_former_suites(verdicts: list[Verdict], query: RunQuery, warn: Warn) -> None:
    """Add a gap for each suite that the last merge had, and this run lacks."""
    present = {verdict.run.started.suite for verdict in verdicts}
    backend = open_store(query.store)
    read_suites = query.read_suites or backend.read_suites
    former: dict[str, float] | None
    try:
        former = read_suites()
    except ShardctlError as error:
        backend.warn_of(error, "JUDGING WITHOUT THE STORE", warn)
        former = _suites_in_logs(verdicts, query.store)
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


def _suites_in_logs(verdicts: list[Verdict], store: StoreLocation) -> dict[str, float] | None:
    """The former suites as the run's plan or shards read them in this store, if any did."""
    suites: dict[str, float] | None = None
    for verdict in verdicts:
        for attempt in verdict.run.attempts:
            known = attempt.started.known_suites
            if known is None or known.store != str(store):
                continue
            if known.commit == attempt.started.commit:
                suites = known.since | (suites or {})
    return suites


def _check_checkout(
    verdict: Verdict, here: CodeState, query: RunQuery, warn: Warn, *, is_named: bool
) -> None:
    """Without a run id, the latest run is taken to be this checkout's, so its code must match."""
    started = verdict.run.started
    own_versions = _versions_run_here(verdict, here)
    is_other_commit = bool(here.commit and started.commit and here.commit != started.commit)
    is_edited = any(here.version and here.version.digest != digest for digest in own_versions)
    if is_other_commit:
        change = f"is at commit {str(here.commit)[:12]}, and the run at {str(started.commit)[:12]}"
    elif is_edited:
        change = "has been edited since the run"
    else:
        return
    # Whoever names a run, or hands over the logs of other machines, means that run.
    is_chosen = is_named or (bool(query.paths) and not own_versions)
    if not is_chosen:
        verdict.add_gap(
            f"this checkout {change}",
            f"run the tests on it, or judge that older run with --run-id {started.run}",
        )
    elif is_other_commit:
        warn(f"this checkout {change}")


def _versions_run_here(verdict: Verdict, here: CodeState) -> list[str]:
    """The digest of the code of each shard that ran in this very checkout."""
    digests = []
    for chain in verdict.run.standing():
        version = chain[-1].started.version_of_code
        if version and here.version and version.workspace == here.version.workspace:
            digests.append(version.digest)
    return digests
