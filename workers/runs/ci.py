"""Reading the shard, the run id and the attempt from a CI system's variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.writing import cannot_write
from ...scheduler.planning.share import parse_shard


@dataclass(frozen=True)
class _CiSystem:
    """The names of a system's variables. "" stands for one that it lacks."""

    name: str
    index: str = ""
    first_index: int = 0
    total: str = ""
    run: str = ""
    attempt: str = ""
    first_attempt: int = 1
    job: str = ""
    """It names the job, and stays the same in a retry. On GitHub a whole matrix has one name."""
    hint: str = ""
    """How to give the shard, for a system that has no variable for it."""


_CIRCLECI = _CiSystem(
    "CircleCI",
    index="CIRCLE_NODE_INDEX",
    total="CIRCLE_NODE_TOTAL",
    run="CIRCLE_WORKFLOW_ID",
    job="CIRCLE_JOB",
)

_SYSTEMS = (
    _CiSystem("Bazel", index="TEST_SHARD_INDEX", total="TEST_TOTAL_SHARDS"),
    _CiSystem(
        "GitLab",
        index="CI_NODE_INDEX",
        first_index=1,
        total="CI_NODE_TOTAL",
        run="CI_PIPELINE_ID",
        attempt="CI_JOB_RETRY_COUNT",
        first_attempt=0,
        job="CI_JOB_NAME",
    ),
    # "Rerun from failed" begins a new workflow in the same workspace, so that id is preferred.
    replace(_CIRCLECI, run="CIRCLE_WORKFLOW_WORKSPACE_ID"),
    _CIRCLECI,
    _CiSystem(
        "Buildkite",
        index="BUILDKITE_PARALLEL_JOB",
        total="BUILDKITE_PARALLEL_JOB_COUNT",
        run="BUILDKITE_BUILD_ID",
        attempt="BUILDKITE_RETRY_COUNT",
        first_attempt=0,
    ),
    _CiSystem(
        "Azure Pipelines",
        index="SYSTEM_JOBPOSITIONINPHASE",
        first_index=1,
        total="SYSTEM_TOTALJOBSINPHASE",
        run="BUILD_BUILDID",
        attempt="SYSTEM_JOBATTEMPT",
    ),
    _CiSystem(
        "Semaphore",
        index="SEMAPHORE_JOB_INDEX",
        first_index=1,
        total="SEMAPHORE_JOB_COUNT",
        run="SEMAPHORE_WORKFLOW_ID",
    ),
    _CiSystem(
        "Bitbucket",
        index="BITBUCKET_PARALLEL_STEP",
        total="BITBUCKET_PARALLEL_STEP_COUNT",
        run="BITBUCKET_BUILD_NUMBER",
        attempt="BITBUCKET_STEP_RUN_NUMBER",
    ),
    _CiSystem(
        "GitHub Actions",
        run="GITHUB_RUN_ID",
        attempt="GITHUB_RUN_ATTEMPT",
        job="GITHUB_JOB",
        hint="pass the job's place in its matrix, such as --shard ${{ matrix.shard }}/4",
    ),
    _CiSystem("Jenkins", run="BUILD_TAG", hint="pass each stage its shard, such as --shard 2/4"),
    # Last, so that an array that a CI job submits belongs to the run that its merge looks for.
    _CiSystem(
        "Slurm",
        index="SLURM_ARRAY_TASK_ID",
        total="SLURM_ARRAY_TASK_COUNT",
        run="SLURM_ARRAY_JOB_ID",
        attempt="SLURM_RESTART_COUNT",
        first_attempt=0,
    ),
)


@dataclass(frozen=True)
class Pipeline:
    """The CI pipeline that this process runs in."""

    system: str
    run_id: str
    attempt: int
    """From 1."""
    counts_attempts: bool = False
    """False if the system does not tell the attempt, which is then given as 1."""
    job: str = ""


def find_pipeline(env: Mapping[str, str] = os.environ) -> Pipeline | None:
    system = _system_with_run_id(env)
    if system is None:
        return None
    retries = _number(env, system.attempt, system.first_attempt) - system.first_attempt
    return Pipeline(
        system.name,
        run_id=env[system.run],
        attempt=retries + 1,
        counts_attempts=bool(env.get(system.attempt)),
        job=env.get(system.job, ""),
    )


def find_shard(env: Mapping[str, str] = os.environ) -> tuple[str, int, int]:
    """The system's name, the shard from 1, and the number of shards."""
    # A job that is not parallel may start one that is, on Slurm. So a total of 1 is tried last.
    for system in sorted(_SYSTEMS, key=lambda system: env.get(system.total) == "1"):
        total = env.get(system.total)
        # GitLab gives a job that is not parallel a total of 1 and no index.
        if total and (env.get(system.index) or total == "1"):
            index, count = _read_shard(system, env)
            return system.name, index, count
    found = _system_with_run_id(env)
    if found is None:
        raise ShardctlError(
            "--shard auto found no CI system's variables",
            hint="pass the shard as --shard I/N, and the same --run-id to every shard",
        )
    raise ShardctlError(
        f"--shard auto found {found.name}, but no shard index",
        hint=found.hint or f"make the job parallel, so that it sets {found.index}, or pass I/N",
    )


def describe_shard(system: str, index: int, count: int) -> str:
    pipeline = find_pipeline()
    run = f" of run {pipeline.run_id}, attempt {pipeline.attempt}" if pipeline else ""
    return f"{system}: shard {index}/{count}{run}"


def _system_with_run_id(env: Mapping[str, str]) -> _CiSystem | None:
    return next((system for system in _SYSTEMS if env.get(system.run)), None)


def _read_shard(system: _CiSystem, env: Mapping[str, str]) -> tuple[int, int]:
    index = _number(env, system.index, system.first_index) - system.first_index
    if system.name == "Slurm":  # An array's task ids can start anywhere, and go in steps.
        start = _number(env, "SLURM_ARRAY_TASK_MIN", 0)
        step = _number(env, "SLURM_ARRAY_TASK_STEP", 1)
        index = (index - start) // (step or 1)
    status_file = env.get("TEST_SHARD_STATUS_FILE")
    if system.name == "Bazel" and status_file:  # Touching it tells Bazel that sharding works.
        try:
            Path(status_file).touch()
        except OSError as error:
            raise cannot_write(Path(status_file), error) from error
    try:
        return parse_shard(f"{index + 1}/{_number(env, system.total, 1)}")
    except ShardctlError as error:
        variables = ", ".join(f"{name}={env.get(name)}" for name in (system.index, system.total))
        raise ShardctlError(
            f"{system.name} names no valid shard: {variables}",
            hint="pass it as --shard I/N, counting from 1",
        ) from error


def _number(env: Mapping[str, str], name: str, default: int) -> int:
    text = env.get(name, "").strip()
    if text and not (text.isdecimal() and len(text) < 10):
        raise ShardctlError(f"{name} is {quote(text)}", hint="it should be a whole number")
    return int(text) if text else default
