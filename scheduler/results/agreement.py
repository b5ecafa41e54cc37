"""Checking that a run's standing attempts are parts of one whole."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from .events import UNKNOWN_VERSION, Problem, Started
from .runs import Attempt

NAME_THE_SUITES = "give every shard the same arguments, and each job of a matrix its own --suite"
_SAME_CHECKOUT = "run every shard on the same commit, with no edit in between"
_SAME_PLAN = "re-run every shard with one store, or hand them all one --plan"


def disagreements_of(attempts: list[Started]) -> list[Problem]:
    shards = [started for started in attempts if started.plan]
    # A shard that runs every test fits in with any plan.
    plan = next((started.plan for started in shards if not started.runs_all), "any plan")

    def plan_of(started: Started) -> str:
        return f"{plan if started.runs_all else started.plan} for {started.shards} shards"

    checks: list[tuple[str, Callable[[Started], str], str]] = [
        ("the shards selected different tests", lambda s: s.selection, NAME_THE_SUITES),
        ("the shards' plans differ", plan_of, _SAME_PLAN),
    ]
    problems = []
    for message, value_of, remedy in checks:
        if len(set(map(value_of, shards))) > 1:
            problems.append(_gap(message, shards, value_of, remedy))
    if not is_one_version(shards):
        problems.append(_gap("the shards' checkouts differ", shards, _code_of, _SAME_CHECKOUT))
    return problems


def is_one_version(attempts: list[Started]) -> bool:
    """Each is held against the first, and against the first of its checkout and its runner."""
    firsts: dict[object, Started] = {}
    for started in attempts:
        workspace = started.version_of_code.workspace if started.version_of_code else ""
        neighbours = [firsts.setdefault(key, started) for key in (workspace, started.runner)]
        if not all(map(started.has_same_code, [attempts[0], *neighbours])):
            return False
    return True


def unnamed_suites(attempts: list[Attempt]) -> Problem | None:
    """Several jobs that hold the same shard are fine only while all are green and complete."""
    planned = [attempt for attempt in attempts if attempt.started.plan]
    jobs_by_shard = Counter(attempt.started.shard for attempt in planned)
    shard, jobs = max(jobs_by_shard.items(), key=lambda pair: pair[1], default=(1, 1))
    if jobs == 1:
        return None
    count = planned[0].started.shards
    kinds: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for attempt in planned:
        started = attempt.started
        kinds[started.environment, started.job.options][started.shard] += 1
    # One job's shards must not fill in for those that another has lost.
    is_even = all(len(held) == count and len(set(held.values())) == 1 for held in kinds.values())
    if is_even and all(attempt.is_clean for attempt in planned):
        return None
    message = f"{jobs} different jobs ran shard {shard}/{count}, and none answers for another"
    return Problem(message=message, detail=NAME_THE_SUITES, failure=False)


def _gap(
    message: str, shards: list[Started], value_of: Callable[[Started], str], remedy: str
) -> Problem:
    sides = defaultdict(list)
    for started in shards:
        sides[value_of(started)].append(str(started.shard))
    lines = [f"shard {', '.join(on)}: {value}" for value, on in sides.items()]
    return Problem(message=message, detail="\n".join([*lines, remedy]), failure=False)


def _code_of(started: Started) -> str:
    version = started.version_of_code
    if version is not None and version.digest == UNKNOWN_VERSION:
        return "an unknown version, since its folder has no git and too many files to read"
    words = [f"commit {started.commit[:12]}" if started.commit else "no commit"]
    if version is not None:
        words.append(f"{'uncommitted changes' if version.edited else 'files'} {version.digest[:8]}")
    words.append(f"test files {started.checkout[:8]}")
    if version is not None and version.local_edits:
        words.append(f"after edit {version.local_edits} of files that git does not track")
    return ", ".join(words)
