"""What keeps one suite's run from being complete, put into words.

A *gap* is a `Problem` that makes a run incomplete without making it fail. Each function here
returns the problems of one kind, and `verdict.judge` collects them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ...durations.errors import quote
from ...durations.ids import file_of
from ...durations.units import show_count
from .accounting import Account
from .events import Problem, Started, Uncollected, Walked, is_failure
from .runs import Attempt
from .unlike_runners import Comparison


def gap(message: str, detail: str = "") -> Problem:
    return Problem(message=message, detail=detail, failure=False)


def of_ending(attempt: Attempt) -> list[Problem]:
    """The gap of an attempt whose logs do not show a regular end."""
    name = _name_of_shard(attempt.started)
    damages = [f"{log.path}: {log.damage}" for log in attempt.logs if log.damage]
    if damages:
        return [gap(f"{name} has a log that cannot be read to its end", "\n".join(damages))]
    if attempt.finished is None or _ended_early_without_reason(attempt):
        lines = ["it was killed, or its log is incomplete", *_tests_under_way(attempt)]
        return [gap(f"{name} did not finish", "\n".join(lines))]
    if attempt.finished.interrupted:
        return [gap(f"{name} was interrupted", "\n".join(_tests_under_way(attempt)))]
    return []


def death_at_exit(attempt: Attempt) -> str:
    """The message for an attempt that `died_at_exit`. That is a failure, and not only a gap."""
    name = _name_of_shard(attempt.started)
    return f"pytest died after the last test of {name}, as Python was exiting"


def of_missing_shards(
    missing: list[int],
    shard_count: int,
    latest: list[Attempt],
    files_not_run: Mapping[str, int],
    tests_not_run: list[str],
) -> list[Problem]:
    """A gap for each shard without a log, which names that shard's files that have not run.

    A file that is split between shards has one owner, and is named only under that shard.
    """
    owners: dict[str, int] = {}
    for attempt in latest:
        for walk in attempt.all(Walked):
            owners |= walk.files
    files_by_shard = defaultdict(set)
    for file, owner in files_not_run.items():
        files_by_shard[owner].add(file)
    for file in map(file_of, tests_not_run):
        if file in owners:
            files_by_shard[owners[file]].add(file)

    gaps = []
    for shard in missing:
        files = sorted(files_by_shard[shard])
        detail = f"its files include {', '.join(files)}" if files else ""
        gaps.append(gap(f"shard {shard}/{shard_count} is missing: it left no log", detail))
    return gaps


def of_split_groups(account: Account) -> list[Problem]:
    gaps = []
    for group, shards in account.split_groups.items():
        message = f"the group {quote(group)} was split across shards {', '.join(map(str, shards))}"
        gaps.append(gap(message, "the next plan joins it, once this run is merged into the store"))
    return gaps


def of_disputed_functions(account: Account) -> list[Problem]:
    """Shards may see a function differently. That is a gap only if its file lacks results."""
    incomplete_files = set(map(file_of, account.unanswered))
    disputed = sorted(name for name in account.disputed if file_of(name) in incomplete_files)
    if not disputed:
        return []
    message = f"the shards disagree about the tests of {show_count(len(disputed), 'function')}"
    return [gap(message, "\n".join([*disputed, "the next plan keeps each on one shard"]))]


def of_entangled_files(files: set[str]) -> list[Problem]:
    """The gap for files whose tests change when only a part of the suite is imported."""
    if not files:
        return []
    message = (
        f"the tests of {show_count(len(files), 'file')} depend on which other files "
        "are imported, and were not run as plain pytest runs them"
    )
    remedy = (
        "once this run is saved in the store, every process imports all files; "
        'where it is not saved, give --collect all, or set collect = "all" in [tool.shardctl]'
    )
    return [gap(message, "\n".join([*sorted(files), remedy]))]


def of_misplaced_tests(comparison: Comparison, tests_not_run: list[str]) -> list[Problem]:
    """In a mixed plan, a skip on one runner does not answer for a test that another could run."""
    reasons = dict(comparison.doubts)
    for runner, unserved in comparison.unserved.items():
        for test in set(unserved.lacks).intersection(tests_not_run):
            reasons[test] = f"it has no result, and {runner} does not collect it"
    if not reasons:
        return []
    message = f"{show_count(len(reasons), 'test')} may have been given to the wrong runner"
    remedy = "declare what each needs, or save this run in the store; then plan again"
    lines = [f"{test}: {reason}" for test, reason in sorted(reasons.items())]
    return [gap(message, "\n".join([remedy, *lines]))]


def _ended_early_without_reason(attempt: Attempt) -> bool:
    """Whether the attempt never searched for test files, and its logs name no cause for that."""
    if any(attempt.all(Walked)) or any(attempt.all(Problem)):
        return False
    return not any(map(is_failure, attempt.all(Uncollected)))


def _tests_under_way(attempt: Attempt) -> list[str]:
    return [f"it was running {test}" for test in attempt.tests_under_way]


def _name_of_shard(started: Started) -> str:
    return f"shard {started.shard}/{started.shards}" if started.shards > 1 else "the run"
