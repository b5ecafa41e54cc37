"""Picking up from earlier logs: what is left of a run, or one worker's tests in their order."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError
from ...durations.files import exists
from ...durations.storage import FOLDER
from ...scheduler.planning.plan import Plan, load_plan
from ...scheduler.planning.share import Sharding
from ...scheduler.results.events import Began, Collected, Problem, Result, Started, Walk
from ...scheduler.results.runlog import read_log, run_folder
from ...scheduler.results.runs import Attempt, Run, find_logs, read_runs
from .ci import find_pipeline
from .journal import Identity, environment, plan_path


@dataclass(frozen=True)
class Earlier:
    attempts: list[Attempt]
    plan: Plan | None
    done: set[str]
    """The tests that need not run again."""

    @property
    def started(self) -> Started:
        return self.attempts[-1].started


def find_earlier(identity: Identity, sharding: Sharding) -> Earlier:
    """The attempts of this shard that ``--resume`` goes on from."""
    pipeline = find_pipeline()
    run_id = identity.run_id or (pipeline and pipeline.run_id)
    folder = run_folder(identity.runs, run_id) if run_id else identity.runs
    lane = sharding.plan.rules.lane if sharding.plan else sharding.lane
    wanted = sharding.index, sharding.count, identity.suite, lane, environment()
    logs = {
        path: started
        for path, started in (find_logs([folder]) if exists(folder) else {}).items()
        if (started.shard, started.shards, started.suite, started.lane, started.environment)
        == wanted
        and started.plan
    }
    if not logs:
        raise ShardctlError(
            f"{folder}: holds no earlier run of this shard to resume",
            hint="give the same --shard, --suite and --run-id as before, or leave out --resume",
        )
    latest = max(logs.values(), key=lambda started: started.time)
    (run,) = read_runs(path for path, started in logs.items() if started.run == latest.run)
    chain = next(chain for chain in run.standing() if chain[-1] is run.attempts[-1])
    saved = plan_path(chain[-1].logs[0])
    plan = load_plan(saved) if saved.exists() else None
    return Earlier(chain, plan, _done(chain))


def _done(chain: list[Attempt]) -> set[str]:
    """A process that failed outside its tests can be cleared only by running them all again."""
    passed: dict[str, bool] = {}
    for attempt in chain:
        passed |= {test: not tries[-1].failed for test, tries in attempt.tries().items()}
        for log in attempt.logs:
            if any(problem.failure for problem in log.all(Problem)):
                passed |= {result.test: False for result in log.all(Result)}
    return {test for test, done in passed.items() if done}


def check_selection(selection: str, walk: Walk) -> None:
    if walk.selection != selection:
        raise ShardctlError(
            f"the run to resume selected other tests: {selection}",
            hint="give the same pytest arguments, or none",
        )


def with_earlier(earlier: Earlier | None, attempt: Attempt) -> Run:
    return Run([*(earlier.attempts if earlier else ()), attempt])


@dataclass(frozen=True)
class Replay:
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
