"""Reading a run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..durations.errors import ShardctlError
from ..durations.project import project_root
from ..durations.settings.lookup import CommandSettings
from ..scheduler.results.verdict import Verdict, worst_exit_code
from ..workers.runs.judging import RunQuery, judge_run
from ._store import StrPath, warn


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of a test. If the test was tried more than once, this is the try that counts."""

    outcome: str
    seconds: float
    message: str
    flaky: bool
    quarantined: bool


@dataclass(frozen=True, kw_only=True)
class Suite:
    """The results of one suite, or of one lane of a suite.

    A run without ``--suite`` has a single suite, whose name is empty.
    """

    name: str
    lane: str | None
    commit: str | None
    verdict: str
    results: Mapping[str, Result]
    not_run: tuple[str, ...]
    """The tests without a result, and the files that no shard imported."""
    missing_shards: tuple[int, ...]
    problems: tuple[str, ...]
    """Messages about anything else that keeps the suite from passing."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """A judged run, as `read_run` returns it."""

    run_id: str
    verdict: str
    """``passed``, ``failed`` or ``incomplete``."""
    exit_code: int
    suites: tuple[Suite, ...]


def read_run(*, paths: StrPath | Iterable[StrPath] = (), run_id: str | None = None) -> Run:
    """Judge a run as ``shardctl merge --no-update`` does. `paths` are logs, or folders of them."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    log_paths = [Path(path) for path in paths]
    root = project_root()
    settings = CommandSettings(root, "merge")
    redis = None if log_paths else settings.find("redis")
    if redis:
        raise ShardctlError(
            f"{redis.origin}: read_run reads no run from Redis",
            hint="fetch it with `shardctl merge`, and give the folder of its logs as paths",
        )
    query = RunQuery(
        root=root,
        store=settings.store(),
        logs=settings.path("logs"),
        paths=log_paths,
        run_id=run_id or settings.text("run-id"),
        suite=settings.text("suite"),
        expected_suites=settings.texts("expect-suite"),
        both_lanes=settings.switch("both-lanes"),
    )
    verdicts = judge_run(query, warn)
    code = worst_exit_code(verdicts)
    return Run(
        run_id=verdicts[0].run.started.run,
        verdict=code.name.lower(),
        exit_code=int(code),
        suites=tuple(map(_suite, verdicts)),
    )


def _suite(verdict: Verdict) -> Suite:
    return Suite(
        name=verdict.run.started.suite,
        commit=verdict.run.started.commit,
        lane=verdict.run.started.lane,
        verdict=verdict.code.name.lower(),
        results={
            test: Result(
                outcome=result.outcome,
                seconds=result.seconds,
                message=result.message,
                flaky=test in verdict.flaky,
                quarantined=result.failed and result.quarantined,
            )
            for test, result in verdict.results.items()
        },
        not_run=(*verdict.not_run, *verdict.files_not_run),
        missing_shards=tuple(verdict.missing_shards),
        problems=tuple(verdict.problem_messages),
    )
