"""Reading the shard, the run id and the attempt from a CI system's variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.files import cannot_write
from ...scheduler.planning.share import parse_shard


@dataclass(frozen=True)
class _System:
    name: str
    index: str = ""
    first: int = 0
    total: str = ""
    run: str = ""
    attempt: str = ""
    first_attempt: int = 1
    remedy: str = ""
    job: str = ""
    """Names the job, and the same when it is retried. On GitHub a matrix has one name."""


_SYSTEMS = (
    _System("Bazel", "TEST_SHARD_INDEX", 0, "TEST_TOTAL_SHARDS"),
    _System(
        "GitLab", "CI_NODE_INDEX", 1, "CI_NODE_TOTAL", "CI_PIPELINE_ID", "CI_JOB_RETRY_COUNT", 0,
        job="CI_JOB_NAME",
    ),
    # "Rerun from failed" begins a new workflow in the same workspace.
    _System(
        "CircleCI", "CIRCLE_NODE_INDEX", 0, "CIRCLE_NODE_TOTAL", "CIRCLE_WORKFLOW_WORKSPACE_ID",
        job="CIRCLE_JOB",
    ),
    _System(
        "CircleCI", "CIRCLE_NODE_INDEX", 0, "CIRCLE_NODE_TOTAL", "CIRCLE_WORKFLOW_ID",
        job="CIRCLE_JOB",
    ),
    _System(
        "Buildkite", "BUILDKITE_PARALLEL_JOB", 0, "BUILDKITE_PARALLEL_JOB_COUNT",
        "BUILDKITE_BUILD_ID", "BUILDKITE_RETRY_COUNT", 0,
    ),
    _System(
        "Azure Pipelines", "SYSTEM_JOBPOSITIONINPHASE", 1, "SYSTEM_TOTALJOBSINPHASE",
        "BUILD_BUILDID", "SYSTEM_JOBATTEMPT",
    ),
    _System("Semaphore", "SEMAPHORE_JOB_INDEX", 1, "SEMAPHORE_JOB_COUNT", "SEMAPHORE_WORKFLOW_ID"),
    _System(
        "Bitbucket", "BITBUCKET_PARALLEL_STEP", 0, "BITBUCKET_PARALLEL_STEP_COUNT",
        "BITBUCKET_BUILD_NUMBER", "BITBUCKET_STEP_RUN_NUMBER",
    ),
    _System(
        "GitHub Actions", run="GITHUB_RUN_ID", attempt="GITHUB_RUN_ATTEMPT", job="GITHUB_JOB",
        remedy="pass the job's place in its matrix, such as --shard ${{ matrix.shard }}/4",
    ),
    _System("Jenkins", run="BUILD_TAG", remedy="pass each stage its shard, such as --shard 2/4"),
    # Last, so that an array that a CI job submits belongs to the run that its merge looks for.
    _System(
        "Slurm", "SLURM_ARRAY_TASK_ID", 0, "SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_JOB_ID",
        "SLURM_RESTART_COUNT", 0,
    ),
)  # fmt: skip


@dataclass(frozen=True)
class Pipeline:
    system: str
    run_id: str
    attempt: int
    counts_attempts: bool = False
    job: str = ""


def find_pipeline(env: Mapping[str, str] = os.environ) -> Pipeline | None:
    for system in _SYSTEMS:
        if run_id := env.get(system.run):
            attempt = _number(env, system.attempt, system.first_attempt) - system.first_attempt + 1
            counts_attempts = bool(env.get(system.attempt))
            return Pipeline(system.name, run_id, attempt, counts_attempts, env.get(system.job, ""))
    return None


def find_shard(env: Mapping[str, str] = os.environ) -> tuple[str, int, int]:
    """The system's name, the shard from 1, and the number of shards."""
    # A job that is not parallel itself may start one that is, on Slurm.
    for system in sorted(_SYSTEMS, key=lambda system: env.get(system.total) == "1"):
        # GitLab gives a job that is not parallel a total of 1 and no index.
        if env.get(system.total) and (env.get(system.index) or env[system.total] == "1"):
            return system.name, *_shard(system, env)
    found = next((system for system in _SYSTEMS if env.get(system.run)), None)
    if found is None:
        raise ShardctlError(
            "--shard auto found no CI system's variables",
            hint="pass the shard as --shard I/N, and the same --run-id to every shard",
        )
    raise ShardctlError(
        f"--shard auto found {found.name}, but no shard index",
        hint=found.remedy or f"make the job parallel, so that it sets {found.index}, or pass I/N",
    )


def describe_shard(system: str, index: int, count: int) -> str:
    pipeline = find_pipeline()
    run = f" of run {pipeline.run_id}, attempt {pipeline.attempt}" if pipeline else ""
    return f"{system}: shard {index}/{count}{run}"


def _shard(system: _System, env: Mapping[str, str]) -> tuple[int, int]:
    index = _number(env, system.index, system.first) - system.first
    if system.name == "Slurm":
        start, step = (
            _number(env, "SLURM_ARRAY_TASK_MIN", 0),
            _number(env, "SLURM_ARRAY_TASK_STEP", 1),
        )
        index = (index - start) // (step or 1)
    if system.name == "Bazel" and (status := env.get("TEST_SHARD_STATUS_FILE")):
        try:
            Path(status).touch()
        except OSError as error:
            raise cannot_write(Path(status), error) from error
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
