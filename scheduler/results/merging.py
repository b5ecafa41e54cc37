"""Choosing the run that a merge is about, and the checks that look beyond one suite of it."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.files import exists
from ...durations.units import show_count
from .builds import earlier_builds
from .coverage import join_coverage
from .events import Collected, Covered, Lane, Problem, Started
from .runlog import read_log, run_folder
from .runs import LOCAL_PREFIX, Attempt, SuiteRun, assemble, find_logs
from .verdict import ExitCode, Verdict, judge

_MOST_LISTED = 20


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

    `expected_id` is the CI system's. There, another pipeline's logs must not pass for this one's.
    """
    if paths:
        found = find_logs(paths)
    else:
        folder = run_folder(runs, run_id) if run_id else runs
        found = find_logs([folder]) if exists(folder) else {}
    found = {path: started for path, started in found.items() if suite in (None, started.suite)}
    run_id = run_id or expected_id
    build = _choose_build(found, run_id, given=bool(paths))
    if not build.logs:
        raise _no_logs(paths or [runs], run_id, suite, {each.run for each in found.values()})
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
    logs = [read_log(path) for path in build.logs]
    verdicts = [judge(_without_dropped_shards(run)) for run in assemble(logs)]
    for verdict in verdicts:
        _point_to_strays(verdict, build.found)
        if not build.run_id:
            _check_false_starts(verdict, build.found)
    _check_suites(verdicts)
    check_lanes(verdicts)
    _check_coverage(verdicts)
    return sorted(verdicts, key=lambda each: (each.run.started.suite, each.run.started.lane or ""))


def _choose_build(found: Mapping[Path, Started], run_id: str | None, *, given: bool) -> Build:
    ids = {run_id} if run_id else _choose(list(found.values()), given=given)
    chosen = {path: started for path, started in found.items() if started.run in ids}
    outdated = earlier_builds(chosen if run_id else found)
    logs = {path: started for path, started in chosen.items() if started.attempt not in outdated}
    return Build(logs, found, run_id)


def _choose(logs: list[Started], *, given: bool) -> set[str]:
    """The latest run. Derived ids differ by suite, so there it is the latest of each suite."""
    ids = {started.run for started in logs}
    if given and len(ids) > 1 and not all(each.startswith(LOCAL_PREFIX) for each in ids):
        raise ShardctlError(
            f"the logs are of {len(ids)} runs: {_listed(ids)}", hint="choose one with --run-id"
        )
    if not logs:
        return set()
    logs = sorted(logs, key=lambda started: started.time)
    last = logs[-1]
    if not last.run.startswith(LOCAL_PREFIX):
        return {last.run}
    # Nobody clears the default folder, so only the named suites of this commit belong together.
    latest = {
        started.suite: started.run
        for started in logs
        if started.run.startswith(LOCAL_PREFIX)
        and (given or (started.suite and last.suite and started.commit == last.commit))
    }
    chosen = {last.run, *latest.values()}
    if given and _has_rivals(logs, chosen):
        raise ShardctlError(
            f"the logs are of several jobs that ran the same shard: {_listed(ids)}",
            hint="give each job of a matrix its own --suite, or choose one run with --run-id",
        )
    return chosen


def _has_rivals(logs: list[Started], chosen: set[str]) -> bool:
    """An older run of the same checkout is history. One of another checkout is another job."""
    checkouts: dict[tuple[str, Lane | None, int], set[str]] = defaultdict(set)
    known = [(each, each.version_of_code.workspace) for each in logs if each.version_of_code]
    for started, workspace in known:
        if started.run in chosen:
            checkouts[started.suite, started.lane, started.shard].add(workspace)
    for started, workspace in known:
        theirs = checkouts[started.suite, started.lane, started.shard]
        if started.run not in chosen and theirs and workspace not in theirs:
            return True
    return False


def _no_logs(
    paths: Sequence[Path], run_id: str | None, suite: str | None, others: set[str]
) -> NoLogs:
    what = f"of the run {quote(run_id)}" if run_id else "of any run"
    what += f" and the suite {quote(suite)}" if suite else ""
    return NoLogs(
        f"{', '.join(map(str, paths))}: no log {what}"
        + (f", only of {_listed(others)}" if others else ""),
        hint="run the shards first, and fetch each one's .shardctl/runs folder; "
        "where shards cannot see the CI system's variables, give them and merge one --run-id",
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quote, sorted(names)[:10]))


def _without_dropped_shards(run: SuiteRun) -> SuiteRun:
    """A re-run that plans again may need fewer shards. The others' logs then answer for nothing."""
    last = run.started
    renewed = [a.started for a in run.attempts if a.started.shards == last.shards]
    if len({started.shard for started in renewed}) < last.shards:
        return run

    def dropped(attempt: Attempt) -> bool:
        old = attempt.started
        return (
            old.shard > last.shards
            and (old.ci_attempt < last.ci_attempt or old.run.startswith(LOCAL_PREFIX))
            and (old.selection, old.environment) == (last.selection, last.environment)
        )

    return SuiteRun([attempt for attempt in run.attempts if not dropped(attempt)])


def check_expected(verdicts: list[Verdict], suites: Iterable[str], *, both_lanes: bool) -> None:
    """No log can tell of a suite or lane that left none, so the caller has to."""
    lanes = {(each.run.started.suite, each.run.started.lane) for each in verdicts}
    for suite in sorted(set(suites) - {suite for suite, _ in lanes}):
        verdicts[0].add_gap(f"the suite {quote(suite)} is missing: it left no log")
    for verdict in verdicts if both_lanes else ():
        started = verdict.run.started
        other = "slow" if started.lane == "fast" else "fast"
        if started.lane and (started.suite, other) not in lanes:
            verdict.add_gap(f"the {other} lane is missing: it left no log")


def _point_to_strays(verdict: Verdict, found: Mapping[Path, Started]) -> None:
    """A derived run id changes with the plan, so a shard that disagrees seems to be missing."""
    ours = verdict.run.started
    strays = [
        started
        for started in found.values()
        if started.run.startswith(LOCAL_PREFIX)
        and started.run != ours.run
        and started.plan
        and started.shard in verdict.missing_shards
        and (started.shards, started.suite, started.lane) == (ours.shards, ours.suite, ours.lane)
    ]
    if strays and ours.run.startswith(LOCAL_PREFIX):
        stray = max(strays, key=lambda started: started.time)
        cause = "the checkouts differ"
        if stray.selection != ours.selection:
            cause = "the selected tests differ"
        elif stray.has_same_code(ours) and stray.plan != ours.plan:
            cause = "the plans differ"
        verdict.add_gap(
            f"shard {stray.shard} last ran as part of {stray.run}, where {cause}",
            "run every shard again, with no merge or edit in between",
        )


def _check_false_starts(verdict: Verdict, found: Mapping[Path, Started]) -> None:
    """A shard that pytest refuses derives no id, and its older log must not answer for it."""
    ours = verdict.run.started
    if not ours.run.startswith(LOCAL_PREFIX):
        return
    ran_at = {chain[-1].started.shard: chain[-1].started.time for chain in verdict.run.standing()}
    failed_shards = {
        started.shard
        for started in found.values()
        if started.run.startswith(LOCAL_PREFIX)
        and not started.plan
        and (started.shards, started.suite, started.lane) == (ours.shards, ours.suite, ours.lane)
        and started.time > ran_at.get(started.shard, math.inf)
    }
    for shard in sorted(failed_shards):
        verdict.add_gap(f"shard {shard}/{ours.shards} did not start when it was last run")


def _check_suites(verdicts: list[Verdict]) -> None:
    """Each job of a matrix may adapt files in its own checkout, but all begin with one commit."""
    for first, second in itertools.combinations(verdicts, 2):
        one, other = first.run.started, second.run.started
        differs = bool(one.commit and other.commit and one.commit != other.commit)
        ours, theirs = one.version_of_code, other.version_of_code
        if ours and theirs and ours.workspace == theirs.workspace:
            differs |= ours.digest != theirs.digest
        if differs and one.suite != other.suite:
            second.add_gap(
                f"the suites {quote(one.suite)} and {quote(other.suite)} ran on different code",
                "run both on one version, or judge each alone with --suite",
            )


def _check_coverage(verdicts: list[Verdict]) -> None:
    """Apply each suite's gate once, to all its shards and lanes."""
    suites: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        suites[verdict.run.started.suite].append(verdict)
    for lanes in suites.values():
        chains = [chain for lane in lanes for chain in lane.run.standing()]
        parts = [part for chain in chains for attempt in chain for part in attempt.all(Covered)]
        joined = join_coverage(parts)
        # What did not run would lower the total, and the run is not green in any case.
        if joined is None or not all(lane.complete for lane in lanes):
            continue
        lanes[0].coverage = joined
        if joined.is_too_low:
            worst = sorted(joined.missed.items(), key=lambda pair: -pair[1])[:_MOST_LISTED]
            message = (
                f"coverage is {joined.percent:.2f}%, below the required {joined.fail_under:g}%"
            )
            detail = "\n".join(f"{file}: {count:,} not covered" for file, count in worst)
            lanes[0].problems.append(Problem(message=message, detail=detail))


def check_lanes(verdicts: list[Verdict]) -> None:
    """Given both lanes of a suite, they must be disjoint and cover it."""
    lanes = {(each.run.started.suite, each.run.started.lane): each for each in verdicts}
    for (suite, lane), fast in lanes.items():
        slow = lanes.get((suite, "slow"))
        if lane != "fast" or slow is None:
            continue
        ours, theirs = fast.run.started, slow.run.started
        if ours.selection != theirs.selection or not ours.has_same_code(theirs):
            fast.add_gap("the lanes ran on different checkouts or selections")
        held = {
            t for chain in slow.run.standing() for c in chain[-1].all(Collected) for t in c.tests
        }
        neither = fast.other_lane - held if slow.complete else set()
        is_untimed = any(each.started.untimed for each in (*fast.run.attempts, *slow.run.attempts))
        both = set() if is_untimed else fast.results.keys() & slow.results.keys()
        fast.not_run += sorted(neither)
        if neither or both:
            fast.add_gap(
                f"the lanes do not fit: {show_count(len(neither), 'test')} in neither, "
                f"{len(both):,} in both",
                "plan both lanes from the same store, with the same --slow-threshold",
            )
