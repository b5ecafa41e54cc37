"""What a worker's process is started with, and the further ranks that start beside it."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...scheduler.results.events import Environment
from ...scheduler.rules import Rule, variables_of
from ..ports import rank_variables
from ..protocol import ProcessSettings
from ..system import thread_limits
from .child import ChildConnection, Launch
from .job import Job
from .process import Connection, PytestProcess
from .rank_group import RankGroup


@dataclass(frozen=True)
class FirstRank:
    """How a worker's process was started, as far as its further ranks are to be like it."""

    arguments: Sequence[str]
    scratch: Path
    env: Mapping[str, str | None] = field(default_factory=dict)
    workerinput: Mapping[str, Any] | None = None


def start_processes(
    job: Job,
    rules: Sequence[Rule],
    environment: Environment,
    start: Callable[[Mapping[str, str]], Connection],
    describe: Callable[[Connection], FirstRank],
) -> PytestProcess:
    """Start a worker's process, and its further ranks if the environment has any.

    `start` starts the worker's own process with some variables, and `describe` tells how it did.
    """
    variables = variables_of(rules, environment)
    if not environment.ranks:
        return PytestProcess(start(variables), job.timeout)
    threads = thread_limits(job.machine.workers * environment.ranks)
    variables_by_rank = [threads | variables | own for own in rank_variables(environment.ranks)]
    first = start(variables_by_rank[0])
    first_rank = describe(first)
    others = [_start_further_rank(job, first_rank, env) for env in variables_by_rank[1:]]
    return RankGroup(first, others, job.timeout)


def _start_further_rank(job: Job, first: FirstRank, env: Mapping[str, str]) -> ChildConnection:
    folder = Path(tempfile.mkdtemp(prefix="rank-", dir=first.scratch))
    (folder / "workerinput").write_bytes(pickle.dumps(first.workerinput))
    settings = ProcessSettings(cwd_first=job.cwd_first, further_rank=str(folder))
    return ChildConnection(
        Launch(first.arguments, first.scratch, settings, env={**first.env, **env})
    )
