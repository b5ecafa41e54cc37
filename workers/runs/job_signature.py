"""What tells a further attempt of a CI job from another job of the same matrix."""

from __future__ import annotations

import os
import platform
import sys

from ...durations.secrets import is_secret_name
from ...scheduler.digest import digest
from ...scheduler.results.events import JobSignature, Version
from ..text import clean
from .ci import Pipeline

_TRANSIENT_PREFIXES = (
    "GITHUB_", "RUNNER_", "ACTIONS_", "INPUT_", "STATE_", "SHARDCTL_", "SHLVL", "OLDPWD", "_",
)  # fmt: skip
"""Variables with such names differ between two steps of one CI job, or two calls in one step."""


def job_signature(pipeline: Pipeline | None, version: Version | None) -> JobSignature:
    if pipeline is None:
        return JobSignature()
    name = clean(pipeline.job)
    if not pipeline.counts_attempts:
        return JobSignature(name)
    ci_round = clean(f"{pipeline.run_id}/{pipeline.attempt}")
    workspace = version.workspace if version else platform.node()
    surroundings = digest(workspace, clean(sys.prefix), _lasting_variables())
    return JobSignature(name, ci_round, surroundings)


def _lasting_variables() -> list[str]:
    """The variables that stay the same throughout a job, without secrets."""
    variables = []
    for name, value in sorted(os.environ.items()):
        if not (name.startswith(_TRANSIENT_PREFIXES) or is_secret_name(name)):
            variables.append(clean(f"{name}={value}"))
    return variables
