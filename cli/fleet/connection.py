"""What the commands that speak to Redis share. Importing this does not import redis."""

from __future__ import annotations

import importlib.util
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from ...durations.errors import ShardctlError, quote
from ...workers.bundled import missing_extra
from ...workers.fleet.lease import DEFAULT_LEASE, LEASE_HINT, is_lease
from ...workers.runs.ci import find_pipeline
from ...workers.text import clean
from ..options import Duration, F
from ..output.terminal import warn

if TYPE_CHECKING:
    from ...workers.fleet.link import Link
    from ...workers.fleet.run_state import RunState


def redis_option(text: str, *, required: bool = False) -> Callable[[F], F]:
    return click.option("--redis", metavar="URL", required=required, help=text)


def _check_lease(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if not is_lease(seconds):
        raise click.BadParameter(LEASE_HINT)
    return seconds


lease_option = click.option(
    "--lease",
    type=Duration(),
    default=f"{DEFAULT_LEASE:g}s",
    show_default=True,
    callback=_check_lease,
    help="Give a fleet worker's tests to other workers once it has been silent for this long.",
)


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("redis", "rq"))):
        raise missing_extra("--redis", "redis")


def connect(url: str, patience: float = math.inf) -> Link:
    require_extra()
    from ...workers.fleet.link import Link

    # It may hold a password, and pytest's processes may well print their environment.
    os.environ.pop("SHARDCTL_REDIS", None)
    return Link(url, patience=patience, warn=warn)


def refuse_flags(reason: str, *names: str) -> None:
    """Refuse these options on the command line. As settings they are there for other runs."""
    context = click.get_current_context()
    for option in context.command.params:
        typed = context.get_parameter_source(option.name or "") == ParameterSource.COMMANDLINE
        if option.name in names and typed:
            raise click.UsageError(f"{max(option.opts, key=len)} {reason}")


def named_run(run_id: str | None) -> str:
    pipeline = find_pipeline()
    if not run_id and pipeline is None:
        raise ShardctlError(
            "this needs a --run-id, since no CI system gives one",
            hint="give every command of a run the same; `shardctl status` lists those in Redis",
        )
    return run_id or (pipeline.run_id if pipeline else "")


def find_run(link: Link, run_id: str, suite: str | None, *, code: int = 2) -> list[list[RunState]]:
    """For each suite and lane of a run, its attempts."""
    from ...workers.fleet.run_state import attempts_of

    chains = [
        chain
        for part, chain in attempts_of(link, clean(run_id)).items()
        if suite in (None, part.partition(":")[2])
    ]
    if not chains:
        error = ShardctlError(
            f"Redis at {link.address} has no run {quote(run_id)}"
            + (f" with the suite {quote(suite)}" if suite else ""),
            hint="it was never submitted, has expired or was lost; see `shardctl status`",
        )
        error.exit_code = code
        raise error
    return chains
