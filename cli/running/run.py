"""``shardctl run``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .. import options
from ..fleet import connection
from .run_options import RunOptions


@click.command("run")
@click.option("--shard", metavar="I/N", help="Run only this shard; 'auto' asks the CI system.")
@click.option(
    "--plan", type=options.EXISTING_FILE, help="Follow this plan instead of deriving one."
)
@options.worker_options
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Retry a failure in a fresh process.",
)
@click.option("--timeout", type=options.Duration(), help="Fail a test that takes longer.")
@click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first failure.")
@click.option("--maxfail", type=click.IntRange(1), metavar="N", help="Stop after N failures.")
@click.option(
    "--failures-first", is_flag=True, help="Start the tests that are most likely to fail."
)
@click.option(
    "--base",
    metavar="REF",
    help="With --failures-first: count changes from this commit.  "
    "[default: the pull request's base, or the last recorded run's]",
)
@click.option("--isolate", type=click.Choice(["file", "test"]), help="A fresh process for each.")
@click.option(
    "--recycle-after", type=click.IntRange(1), metavar="N", help="Replace a process after N tests."
)
@click.option("--resume", is_flag=True, help="Run only what failed or has no result.")
@click.option("--replay", type=options.EXISTING_FILE, help="Repeat a worker's log in its order.")
@click.option("--quarantine", type=options.EXISTING_FILE, help="Tests whose failures do not count.")
@click.option(
    "--collect",
    type=click.Choice(["own", "all"]),
    default="own",
    help="Import only the shard's own files, or all for plugins that need every test.",
)
@connection.redis_option("Run on the workers that serve this Redis server.")
@click.option("--join", is_flag=True, help="With --redis: work on the run too, as a CI job.")
@click.option(
    "--wait",
    type=options.Duration(),
    default="2m",
    show_default=True,
    help="With --redis: give up after this long without a worker, or without Redis.",
)
@connection.lease_option
@options.run_id_option
@options.suite_option
@options.logs_option
@click.option("--profile", metavar="NAME", help="Plan by this profile, and record under it.")
@options.planning_options
@click.option("--no-update", is_flag=True, help="Only read the store; save nothing in it.")
@options.debug_option
@options.junit_option
@options.format_option("text", "json", "markdown")
@options.pytest_arguments
def command(logs: Path | None, **given: Any) -> int:
    """Run the tests, or one shard of them, and record their timings.

    Without --shard the timings go into the store at once; with it, `shardctl merge` saves them.

    \b
    Example:
      shardctl run --shard 2/8
      shardctl run -j auto --timeout 10m --retries 1 -- -m "not slow"
      shardctl run --failures-first -x
      shardctl run --kernels --gpus auto
      shardctl run --redis redis://queue.internal --join -j auto
    """
    from ..verdicts.github import commands_stopped
    from .run_local import run_locally

    asked = RunOptions(**given)
    if not asked.failures_first:
        connection.refuse_flags("needs --failures-first", "base")
    with commands_stopped(err=asked.output != "text"):
        if asked.redis is None:
            connection.refuse_flags("needs --redis", "join", "wait", "lease")
            return run_locally(asked, logs)
        connection.require_extra()
        from .run_fleet import run_on_fleet

        return run_on_fleet(asked, asked.redis, logs)
