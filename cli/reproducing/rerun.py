"""``shardctl rerun``."""

from __future__ import annotations

from typing import Any

import click

from .. import options
from .logged_run import WithPytestArguments, log_options


@click.command("rerun", cls=WithPytestArguments)
@log_options
@options.expected_logs_options
@options.worker_options
@click.option(
    "--timeout",
    type=options.Duration(),
    help="Fail a test that takes longer than this. Give 0 for no limit.  [default: as in the run]",
)
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Try a failed test again up to N times.  [default: as in the run]",
)
@click.option(
    "--isolate",
    type=click.Choice(["file", "test"]),
    help="Run each file, or each test, in a process of its own.  [default: as in the run]",
)
@click.option(
    "--quarantine",
    type=options.EXISTING_FILE,
    help="Do not count new failures of the tests that this file lists.  [default: as in the run]",
)
@click.option(
    "--keep",
    type=click.Choice(["class", "file"]),
    help="Run the whole class, or the whole file, of each test again.  [default: as in the run]",
)
@click.option(
    "--collect",
    type=click.Choice(["own", "all"]),
    default="own",
    help="Import only the files of the tests that run again (own), or all test files.  "
    "[default: as in the run]",
)
@options.debug_option
@options.format_option("text", "json")
def command(**given: Any) -> int:
    """Repeat the tests of a run that failed or have no result.

    The tests get the pytest arguments and the options of the original run, and any arguments that
    you give after --. Nothing is recorded, so the verdict of the original run does not change.

    LOGS are run logs, or folders that hold them. Without LOGS, the command reads the latest run in
    the folder of --logs.

    \b
    Example:
      shardctl rerun
      shardctl rerun downloaded-artifacts/ -- --pdb
    """
    from ..verdicts.github import commands_stopped
    from .rerun_job import RerunOptions
    from .rerunning import rerun

    rerun_options = RerunOptions(**given)
    with commands_stopped(err=rerun_options.output != "text"):
        return rerun(rerun_options)
