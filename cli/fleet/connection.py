"""Options and helpers for the commands that use Redis. Importing this does not import redis."""

from __future__ import annotations

import importlib.util
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from ...durations.errors import ShardctlError, quote
from ...workers.bundled import missing_extra
from ...workers.fleet.lease import DEFAULT_LEASE, LEASE_HINT, is_lease
from ...workers.runs.ci import find_pipeline
from ...workers.text import clean
from ..options import Duration, F
from ..output.terminal import warn

if TYPE_CHECKING:
    from ...workers.fleet.link import RedisLink
    from ...workers.fleet.run_state import RunState


def redis_option(help: str, *, required: bool = False) -> Callable[[F], F]:
    return click.option("--redis", metavar="URL", required=required, help=help)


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
    """Raise an error that names the ``redis`` extra, unless it is installed."""
    if not all(map(importlib.util.find_spec, ("redis", "rq"))):
        raise missing_extra("--redis", "redis")


def connect(url: str, patience: float = math.inf) -> RedisLink:
    """Connect to Redis. After an outage, the link tries to reconnect for `patience` seconds."""
    require_extra()
    from ...workers.fleet.link import RedisLink

    # The URL may hold a password, and pytest's processes may print their environment.
    os.environ.pop("SHARDCTL_REDIS", None)
    return RedisLink(url, patience=patience, warn=warn)


def named_run(run_id: str | None) -> str:
    """Return the run id that the user gave, or else the CI system's."""
    pipeline = find_pipeline()
    if run_id:
        return run_id
    if pipeline is None:
        raise ShardctlError(
            "this needs a --run-id, since no CI system gives one",
            hint="give every command of a run the same; `shardctl status` lists those in Redis",
        )
    return pipeline.run_id


def find_run(
    link: RedisLink, run_id: str, suite: str | None, *, exit_code: int = 2
) -> list[list[RunState]]:
    """Return a run's attempts, as one list for each suite and lane.

    If Redis has no such run, raise an error with this `exit_code`.
    """
    from ...workers.fleet.run_state import attempts_of

    found = []
    for part, attempts in attempts_of(link, clean(run_id)).items():
        _lane, _, suite_of_part = part.partition(":")
        if suite is None or suite == suite_of_part:
            found.append(attempts)
    if found:
        return found
    message = f"Redis at {link.address} has no run {quote(run_id)}"
    if suite:
        message += f" with the suite {quote(suite)}"
    error = ShardctlError(
        message, hint="it was never submitted, has expired or was lost; see `shardctl status`"
    )
    error.exit_code = exit_code
    raise error
