"""Checking that the shards of a run agree on their selection, their plan and their code."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from ...durations.settings.runners import Runner
from .events import UNKNOWN_VERSION, Problem, Started
from .gaps import gap
from .runs import Attempt

_NAME_THE_SUITES = "give every shard the same arguments, and each job of a matrix its own --suite"
_SAME_CHECKOUT = "run every shard on the same commit, with no edit in between"
_SAME_PLAN = "re-run every shard with one store, or hand them all one --plan"


def disagreements_of(attempts: list[Started]) -> list[Problem]:
    """A gap for each thing that all shards must share, and that these do not."""
    # An attempt without a plan ended before it had chosen any test.
    shards = [started for started in attempts if started.plan]
    # A shard that runs every test fits in with any plan.
    plans = [started.plan for started in shards if not started.runs_all]
    first_plan = plans[0] if plans else "any plan"

    def selection_of(started: Started) -> str:
        return started.selection

    def plan_of(started: Started) -> str:
        plan = first_plan if started.runs_all else started.plan
        return f"{plan} for {started.shards} shards"

    problems = []
    if len(set(map(selection_of, shards))) > 1:
        detail = _list_sides(shards, selection_of, _NAME_THE_SUITES)
        problems.append(gap("the shards selected different tests", detail))
    if len(set(map(plan_of, shards))) > 1:
        problems.append(gap("the shards' plans differ", _list_sides(shards, plan_of, _SAME_PLAN)))
    if not _is_one_version(shards):
        detail = _list_sides(shards, _describe_code, _SAME_CHECKOUT)
        problems.append(gap("the shards' checkouts differ", detail))
    return problems


def _is_one_version(attempts: list[Started]) -> bool:
    """Whether all attempts have run the same code.

    `has_same_code` sees more between two attempts that share a checkout or a runner. So each
    attempt is compared with the first of all, the first of its checkout, and that of its runner.
    """
    first_by_checkout: dict[str, Started] = {}
    first_by_runner: dict[Runner | None, Started] = {}
    for started in attempts:
        workspace = started.version_of_code.workspace if started.version_of_code else ""
        references = [
            attempts[0],
            first_by_checkout.setdefault(workspace, started),
            first_by_runner.setdefault(started.runner, started),
        ]
        if not all(map(started.has_same_code, references)):
            return False
    return True


def unnamed_suites(attempts: list[Attempt]) -> list[Problem]:
    """The gap for several jobs that ran one shard, as in a matrix whose jobs have no ``--suite``.

    Such jobs are accepted only while all are green and complete.
    """
    planned = [attempt for attempt in attempts if attempt.started.plan]
    if not planned:
        return []
    jobs_by_shard = Counter(attempt.started.shard for attempt in planned)
    [(shard, job_count)] = jobs_by_shard.most_common(1)
    if job_count == 1:
        return []
    shard_count = planned[0].started.shards
    all_clean = all(attempt.is_clean for attempt in planned)
    if all_clean and _each_kind_of_job_is_complete(planned, shard_count):
        return []
    message = (
        f"{job_count} different jobs ran shard {shard}/{shard_count}, and none answers for another"
    )
    return [gap(message, _NAME_THE_SUITES)]


def _each_kind_of_job_is_complete(attempts: list[Attempt], shard_count: int) -> bool:
    """One job's shards must not fill in for those that another has lost."""
    shards_by_kind: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for attempt in attempts:
        started = attempt.started
        shards_by_kind[started.environment, started.job.options][started.shard] += 1
    for times_run in shards_by_kind.values():
        has_every_shard = len(times_run) == shard_count
        has_each_equally_often = len(set(times_run.values())) == 1
        if not (has_every_shard and has_each_equally_often):
            return False
    return True


def _list_sides(shards: list[Started], value_of: Callable[[Started], str], remedy: str) -> str:
    """A line for each value with the shards that have it, and then the remedy."""
    sides = defaultdict(list)
    for started in shards:
        sides[value_of(started)].append(str(started.shard))
    lines = [f"shard {', '.join(numbers)}: {value}" for value, numbers in sides.items()]
    return "\n".join([*lines, remedy])


def _describe_code(started: Started) -> str:
    version = started.version_of_code
    if version is not None and version.digest == UNKNOWN_VERSION:
        return "an unknown version, since its folder has no git and too many files to read"
    words = [f"commit {started.commit[:12]}" if started.commit else "no commit"]
    if version is not None:
        digested = "uncommitted changes" if version.edited else "files"
        words.append(f"{digested} {version.digest[:8]}")
    words.append(f"test files {started.checkout[:8]}")
    if version is not None and version.local_edits:
        words.append(f"after edit {version.local_edits} of files that git does not track")
    return ", ".join(words)
