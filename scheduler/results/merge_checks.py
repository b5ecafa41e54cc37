"""The checks of a merge that look beyond one verdict: at other suites, lanes and runs' logs.

Each check adds what it finds to the verdicts.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from ...durations.errors import quote
from ...durations.units import show_count
from .coverage import JoinedCoverage, join_coverage
from .events import Covered, Problem, Started
from .runs import has_derived_id
from .verdict import Verdict

_MOST_FILES_LISTED = 20


def explain_missing_shards(verdict: Verdict, found: Iterable[Started]) -> None:
    """A derived run id changes with the plan, so a shard that disagrees seems to be missing."""
    ours = verdict.run.started
    if not has_derived_id(ours):
        return
    strays = [
        started
        for started in _local_logs_of_same_suite(ours, found)
        if started.run != ours.run and started.plan and started.shard in verdict.missing_shards
    ]
    if not strays:
        return
    stray = max(strays, key=lambda started: started.time)
    if stray.selection != ours.selection:
        cause = "the selected tests differ"
    elif stray.has_same_code(ours) and stray.plan != ours.plan:
        cause = "the plans differ"
    else:
        cause = "the checkouts differ"
    verdict.add_gap(
        f"shard {stray.shard} last ran as part of {stray.run}, where {cause}",
        "run every shard again, with no merge or edit in between",
    )


def check_false_starts(verdict: Verdict, found: Iterable[Started]) -> None:
    """A shard that pytest refuses derives no id, and its older log must not answer for it."""
    ours = verdict.run.started
    if not has_derived_id(ours):
        return
    judged = [attempt.started for attempt in verdict.run.latest_attempts()]
    judged_at = {started.shard: started.time for started in judged}
    refused_shards = set()
    for started in _local_logs_of_same_suite(ours, found):
        is_newer = started.time > judged_at.get(started.shard, math.inf)
        if is_newer and not started.plan:
            refused_shards.add(started.shard)
    for shard in sorted(refused_shards):
        verdict.add_gap(f"shard {shard}/{ours.shards} did not start when it was last run")


def _local_logs_of_same_suite(ours: Started, found: Iterable[Started]) -> list[Started]:
    """The logs with a derived run id that have our suite, lane and number of shards."""
    return [
        started
        for started in filter(has_derived_id, found)
        if (started.shards, started.suite, started.lane) == (ours.shards, ours.suite, ours.lane)
    ]


def check_suites_share_code(verdicts: list[Verdict]) -> None:
    for first, second in itertools.combinations(verdicts, 2):
        one, other = first.run.started, second.run.started
        if one.suite != other.suite and _began_with_different_code(one, other):
            second.add_gap(
                f"the suites {quote(one.suite)} and {quote(other.suite)} ran on different code",
                "run both on one version, or judge each alone with --suite",
            )


def _began_with_different_code(one: Started, other: Started) -> bool:
    """Each job of a matrix may adapt files in its own checkout, but all begin with one commit."""
    if one.commit and other.commit and one.commit != other.commit:
        return True
    ours, theirs = one.version_of_code, other.version_of_code
    if ours is None or theirs is None:
        return False
    return ours.workspace == theirs.workspace and ours.digest != theirs.digest


def check_lanes(verdicts: list[Verdict]) -> None:
    """Given both lanes of a suite, they must be disjoint and cover it."""
    by_lane = {
        (verdict.run.started.suite, verdict.run.started.lane): verdict for verdict in verdicts
    }
    for (suite, lane), verdict in by_lane.items():
        if lane == "fast" and (suite, "slow") in by_lane:
            _check_pair_of_lanes(verdict, by_lane[suite, "slow"])


def _check_pair_of_lanes(fast: Verdict, slow: Verdict) -> None:
    ours, theirs = fast.run.started, slow.run.started
    if ours.selection != theirs.selection or not ours.has_same_code(theirs):
        fast.add_gap("the lanes ran on different checkouts or selections")

    in_neither: set[str] = set()
    if slow.complete:  # An incomplete lane may not have listed all its tests.
        in_neither = set(fast.other_lane)
        for attempt in slow.run.latest_attempts():
            in_neither -= attempt.own_tests()
    in_both: set[str] = set()
    attempts = [*fast.run.attempts, *slow.run.attempts]
    may_overlap = any(attempt.started.untimed for attempt in attempts)
    if not may_overlap:
        in_both = fast.results.keys() & slow.results.keys()

    fast.not_run += sorted(in_neither)
    if in_neither or in_both:
        fast.add_gap(
            f"the lanes do not fit: {show_count(len(in_neither), 'test')} in neither, "
            f"{len(in_both):,} in both",
            "plan both lanes from the same store, with the same --slow-threshold",
        )


def check_coverage(verdicts: list[Verdict]) -> None:
    """Apply each suite's gate once, to all its shards and lanes."""
    lanes_by_suite: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        lanes_by_suite[verdict.run.started.suite].append(verdict)
    for lanes in lanes_by_suite.values():
        coverage = _coverage_of(lanes)
        # What did not run would lower the total, and the run is not green in any case.
        if coverage is None or not all(lane.complete for lane in lanes):
            continue
        lanes[0].coverage = coverage
        if coverage.is_too_low:
            lanes[0].problems.append(_coverage_failure(coverage))


def _coverage_of(lanes: list[Verdict]) -> JoinedCoverage | None:
    parts: list[Covered] = []
    for lane in lanes:
        for attempt in itertools.chain.from_iterable(lane.run.standing()):
            parts += attempt.all(Covered)
    return join_coverage(parts)


def _coverage_failure(coverage: JoinedCoverage) -> Problem:
    message = f"coverage is {coverage.percent:.2f}%, below the required {coverage.fail_under:g}%"
    most_missed = Counter(coverage.missed).most_common(_MOST_FILES_LISTED)
    detail = "\n".join(f"{file}: {count:,} not covered" for file, count in most_missed)
    return Problem(message=message, detail=detail)
