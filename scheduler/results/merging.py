"""From log files to verdicts: the steps of a merge.

`run_choice` says which run is meant, `verdict.judge` judges each of its suites and lanes, and
`merge_checks` compares those with each other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.files import exists
from . import merge_checks
from .builds import earlier_builds
from .events import Started
from .run_choice import choose_run_ids, list_run_ids
from .runlog import read_log, run_folder
from .runs import Attempt, SuiteRun, assemble, find_logs, has_derived_id
from .verdict import ExitCode, Verdict, judge


class NoLogs(ShardctlError):
    """Not one shard has reported, which makes the run incomplete."""

    exit_code = ExitCode.INCOMPLETE


@dataclass(frozen=True)
class Build:
    """The logs that one merge judges: those of a run's suites and lanes."""

    logs: dict[Path, Started]
    found: Mapping[Path, Started]
    """All logs that these were chosen from."""
    run_id: str | None
    """None if nobody had to name the run, since it is the latest."""


def judge_logs(
    paths: Sequence[Path],
    runs: Path,
    *,
    run_id: str | None = None,
    expected_id: str | None = None,
    suite: str | None = None,
) -> list[Verdict]:
    """A verdict for each suite and lane of one run, from `paths` or else the folder `runs`.

    `expected_id` is the CI system's run id, so that another pipeline's logs cannot pass for ours.
    """
    if paths:
        found = find_logs(paths)
    else:
        folder = run_folder(runs, run_id) if run_id else runs
        found = find_logs([folder]) if exists(folder) else {}
    if suite is not None:
        found = {path: started for path, started in found.items() if started.suite == suite}
    run_id = run_id or expected_id
    build = _choose_build(found, run_id, given=bool(paths))
    if not build.logs:
        other_runs = {started.run for started in found.values()}
        raise _no_logs(paths or [runs], run_id, suite, other_runs)
    return judge_build(build)


def builds_among(found: Mapping[Path, Started], *, given: bool) -> Iterator[Build]:
    """What a merge would judge, then what it would judge without those logs, and so on."""
    while found:
        try:
            build = _choose_build(found, None, given=given)
        except ShardctlError:  # A merge would ask which run is meant.
            latest = max(found.values(), key=lambda started: started.time)
            build = _choose_build(found, latest.run, given=given)
        if not build.logs:
            return
        yield build
        found = {path: started for path, started in found.items() if path not in build.logs}


def judge_build(build: Build) -> list[Verdict]:
    """A verdict for each suite and lane of a build, in the order of their names."""
    logs = [read_log(path) for path in build.logs]
    verdicts = [judge(_without_dropped_shards(run)) for run in assemble(logs)]
    for verdict in verdicts:
        merge_checks.explain_missing_shards(verdict, build.found.values())
        if not build.run_id:
            merge_checks.check_false_starts(verdict, build.found.values())
    merge_checks.check_suites_share_code(verdicts)
    merge_checks.check_lanes(verdicts)
    merge_checks.check_coverage(verdicts)  # Last, since it passes over incomplete suites.
    return sorted(verdicts, key=_suite_and_lane)


def check_expected(verdicts: list[Verdict], suites: Iterable[str], *, both_lanes: bool) -> None:
    """Add a gap for each suite or lane that the caller expects, and that has left no log."""
    present_suites = {verdict.run.started.suite for verdict in verdicts}
    for suite in sorted(set(suites) - present_suites):
        verdicts[0].add_gap(f"the suite {quote(suite)} is missing: it left no log")
    if not both_lanes:
        return
    present_lanes = set(map(_suite_and_lane, verdicts))
    for verdict in verdicts:
        suite, lane = _suite_and_lane(verdict)
        other_lane = "slow" if lane == "fast" else "fast"
        if lane and (suite, other_lane) not in present_lanes:
            verdict.add_gap(f"the {other_lane} lane is missing: it left no log")


def _suite_and_lane(verdict: Verdict) -> tuple[str, str]:
    return verdict.run.started.suite, verdict.run.started.lane or ""


def _choose_build(found: Mapping[Path, Started], run_id: str | None, *, given: bool) -> Build:
    ids = {run_id} if run_id else choose_run_ids(list(found.values()), given=given)
    chosen = {path: started for path, started in found.items() if started.run in ids}
    outdated = earlier_builds(chosen if run_id else found)
    logs = {path: started for path, started in chosen.items() if started.attempt not in outdated}
    return Build(logs, found, run_id)


def _no_logs(
    paths: Sequence[Path], run_id: str | None, suite: str | None, other_runs: set[str]
) -> NoLogs:
    places = ", ".join(map(str, paths))
    run = f"the run {quote(run_id)}" if run_id else "any run"
    message = f"{places}: no log of {run}"
    if suite:
        message += f" and the suite {quote(suite)}"
    if other_runs:
        message += f", only of {list_run_ids(other_runs)}"
    return NoLogs(
        message,
        hint="run the shards first, and fetch each one's .shardctl/runs folder; "
        "where shards cannot see the CI system's variables, give them and merge one --run-id",
    )


def _without_dropped_shards(run: SuiteRun) -> SuiteRun:
    """A re-run that plans again may need fewer shards. The others' logs then answer for nothing."""
    last = run.started
    shards_of_new_plan = {
        attempt.started.shard for attempt in run.attempts if attempt.started.shards == last.shards
    }
    if len(shards_of_new_plan) < last.shards:
        return run

    def is_dropped(attempt: Attempt) -> bool:
        old = attempt.started
        is_earlier = old.ci_attempt < last.ci_attempt or has_derived_id(old)
        is_same_job = old.selection == last.selection and old.environment == last.environment
        return old.shard > last.shards and is_earlier and is_same_job

    return SuiteRun([attempt for attempt in run.attempts if not is_dropped(attempt)])
