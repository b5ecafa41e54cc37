"""Picking up from earlier logs: what is left of a run, or one worker's tests in their order."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.files import exists
from ...durations.project import FOLDER
from ...durations.secrets import MASK
from ...scheduler.planning.plan import ShardPlan, load_plan
from ...scheduler.planning.share import Sharding
from ...scheduler.results.events import Began, Collected, Started, Walk, is_same_version
from ...scheduler.results.runlog import read_log, run_folder
from ...scheduler.results.runs import Attempt, SuiteRun, find_logs, read_runs
from .attempt_logs import RunIdentity, python_environment
from .ci import find_pipeline
from .logged_plan import plan_path


@dataclass(frozen=True)
class EarlierAttempts:
    """The attempts that a resumed one goes on from."""

    started: Started
    """The first line of the latest attempt."""
    attempts: list[Attempt]
    """Empty if the code has changed since, so that none of their results counts."""
    plan: ShardPlan | None
    done: set[str]
    """The tests that need not run again."""


def find_earlier(identity: RunIdentity, sharding: Sharding) -> EarlierAttempts:
    """The attempts of this shard that ``--resume`` goes on from."""
    from ...scheduler.results.verdict import judge  # Other runs start pytest without it.

    pipeline = find_pipeline()
    run_id = identity.run_id
    if not run_id and pipeline is not None:
        run_id = pipeline.run_id
    folder = run_folder(identity.runs, run_id) if run_id else identity.runs
    all_logs = find_logs([folder]) if exists(folder) else {}
    logs = {
        path: started
        for path, started in all_logs.items()
        if started.plan and _is_same_shard(started, identity, sharding)
    }
    if not logs:
        raise ShardctlError(
            f"{folder}: holds no earlier run of this shard to resume",
            hint="give the same --shard, --suite and --run-id as before, or leave out --resume",
        )
    latest = max(logs.values(), key=lambda started: started.time)
    (run,) = read_runs(path for path, started in logs.items() if started.run == latest.run)
    chain = next(chain for chain in run.standing() if chain[-1] is run.attempts[-1])
    started = chain[-1].started
    # The test files are compared later, once pytest has found them.
    if not is_same_version(started.version_of_code, identity.code.version):
        return EarlierAttempts(started, [], None, set())
    saved = plan_path(chain[-1].logs[0])
    plan = load_plan(saved) if exists(saved) else None
    verdict = judge(SuiteRun(chain), whole_run=False)
    return EarlierAttempts(started, chain, plan, verdict.settled_tests)


def _is_same_shard(started: Started, identity: RunIdentity, sharding: Sharding) -> bool:
    return (
        started.shard == sharding.index
        and started.shards == sharding.count
        and started.suite == identity.suite
        and started.lane == sharding.own_lane
        and started.environment == python_environment()
    )


def arguments_of(started: Started, given: Sequence[str]) -> Sequence[str]:
    """pytest's arguments for repeating a run: those that are given, or else the log's."""
    masked = [argument for argument in started.arguments if MASK in argument]
    if masked and not given:
        raise ShardctlError(
            f"the log does not hold the secret in pytest's argument {quote(masked[0])}",
            hint=f"give the arguments again, with the secret: -- {shlex.join(started.arguments)}",
        )
    return given or started.arguments


def check_selection(earlier: Started, walk: Walk) -> None:
    """Refuse to resume a run whose tests or options were others."""
    hint = "give the same pytest arguments, or none"
    if walk.selection != earlier.selection:
        raise ShardctlError(
            f"the run to resume selected other tests: {earlier.selection}", hint=hint
        )
    # A log in the first version of the format does not hold the options.
    if earlier.version > 1 and walk.own_options != earlier.job.options:
        arguments = shlex.join(earlier.arguments)
        raise ShardctlError(f"the run to resume had other options: {arguments}", hint=hint)


def with_earlier(earlier: EarlierAttempts | None, attempt: Attempt) -> SuiteRun:
    """The run that an attempt forms with those that it resumes."""
    attempts = earlier.attempts if earlier else []
    return SuiteRun([*attempts, attempt])


@dataclass(frozen=True)
class Replay:
    """What one process imported, and the tests that it began, in their order."""

    started: Started
    files: list[str]
    tests: list[str]


def read_replay(path: Path) -> Replay:
    log = read_log(path)
    tests = list(dict.fromkeys(began.test for began in log.all(Began)))
    if not tests:
        raise ShardctlError(
            f"{path}: holds no test",
            hint=f"give a worker's log: {FOLDER}/runs/<run id>/shard-*-worker-*.jsonl",
        )
    files = log.started.files or [collected.file for collected in log.all(Collected)]
    return Replay(log.started, files, tests)
