"""``shardctl run``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .. import options
from ..fleet import connection
from ..options.command_line import refuse_flags
from .run_options import RunOptions


@click.command("run")
@click.option(
    "--shard",
    metavar="I/N",
    help="Run only shard I of N, such as 2/8. With auto, take both numbers from the CI system.",
)
@click.option(
    "--plan",
    type=options.EXISTING_FILE,
    help="Follow this plan, which `shardctl plan --out` wrote, instead of planning from the "
    "timings.",
)
@options.worker_options
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Try a failed test again up to N times, each time in a fresh process. If it passes, it "
    "is reported as flaky.",
)
@click.option(
    "--timeout",
    type=options.Duration(),
    help="Fail a test that takes longer than this, such as 90s or 10m.",
)
@click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first failure.")
@click.option("--maxfail", type=click.IntRange(1), metavar="N", help="Stop after N failures.")
@click.option(
    "--failures-first",
    is_flag=True,
    help="Start with the tests that are most likely to fail, judging by recent failures and by "
    "what has changed in git.",
)
@click.option(
    "--base",
    metavar="REF",
    help="With --failures-first, look for changes since this git commit or branch.  "
    "[default: the pull request's base, or the commit of the last recorded run]",
)
@click.option(
    "--isolate",
    type=click.Choice(["file", "test"]),
    help="Run each file, or each test, in a process of its own.",
)
@click.option(
    "--recycle-after",
    type=click.IntRange(1),
    metavar="N",
    help="Replace a worker's process after it has run N tests, for example to contain a leak.",
)
@click.option(
    "--resume",
    is_flag=True,
    help="Continue the last run with the tests that failed or have no result. If the code has "
    "changed since, run all tests.",
)
@click.option(
    "--replay",
    type=options.EXISTING_FILE,
    help="Run the tests of this worker's log again, in the same order. Nothing is recorded.",
)
@click.option(
    "--quarantine",
    type=options.EXISTING_FILE,
    help="Do not fail the run for the tests that this file lists, one on each line. They still "
    "run.",
)
@click.option(
    "--collect",
    type=click.Choice(["own", "all"]),
    default="own",
    help="Import only the shard's own test files, or all of them. Choose all if a plugin needs "
    "to see every test.  [default: own]",
)
@connection.redis_option("Submit the tests to the fleet of workers on this Redis server.")
@click.option(
    "--join",
    is_flag=True,
    help="With --redis, run tests on this machine too. Identical CI jobs can share one run in "
    "this way.",
)
@click.option(
    "--wait",
    type=options.Duration(),
    default="2m",
    show_default=True,
    help="With --redis, give up after this long without a worker, or without a connection to "
    "Redis.",
)
@connection.lease_option
@options.run_id_option
@options.suite_option
@options.logs_option
@click.option(
    "--profile",
    metavar="NAME",
    help="Plan with the timings of this hardware profile, and record the new timings under it.",
)
@options.planning_options
@click.option("--no-update", is_flag=True, help="Read the store, but save nothing in it.")
@options.debug_option
@options.junit_option
@options.format_option("text", "json", "markdown")
@options.pytest_arguments
def command(logs: Path | None, **given: Any) -> int:
    """Run the tests, or one shard of them, and record their timings.

    Arguments after -- go to pytest. A run without --shard saves its timings in the store when it
    ends. With --shard, run `shardctl merge` after the last shard: it checks that every test ran,
    and saves the timings.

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

    run_options = RunOptions(**given)
    if not run_options.failures_first:
        refuse_flags("needs --failures-first", "base")
    with commands_stopped(err=run_options.output != "text"):
        if run_options.redis is None:
            refuse_flags("needs --redis", "join", "wait", "lease")
            return run_locally(run_options, logs)
        connection.require_extra()
        from .run_fleet import run_on_fleet

        return run_on_fleet(run_options, run_options.redis, logs)
