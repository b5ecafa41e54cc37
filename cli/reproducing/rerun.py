"""``shardctl rerun``."""

from __future__ import annotations

from typing import Any

import click

from .. import options
from .logged_run import WithPytestArguments, log_options


@click.command("rerun", cls=WithPytestArguments)
@log_options
@click.option(
    "--expect-suite", multiple=True, metavar="NAME", help="Incomplete without it, as for merge."
)
@click.option("--both-lanes", is_flag=True, help="Incomplete unless both lanes have run.")
@options.worker_options
@click.option("--timeout", type=options.Duration(), help="Fail a test that takes longer.")
@click.option(
    "--retries", type=click.IntRange(0), default=0, metavar="N", help="Try a failure N more times."
)
@click.option("--isolate", type=click.Choice(["file", "test"]), help="A fresh process for each.")
@click.option("--quarantine", type=options.EXISTING_FILE, help="Tests whose failures do not count.")
@click.option(
    "--keep", type=click.Choice(["class", "file"]), help="Repeat each test's whole class, or file."
)
@click.option(
    "--collect",
    type=click.Choice(["own", "all"]),
    default="own",
    help="Import only the files of the tests to rerun, or all.",
)
@options.debug_option
@options.format_option("text", "json")
def command(**given: Any) -> int:
    """Run only the tests that failed or have no result, with their run's arguments and flags.

    LOGS are run logs, or folders that hold some. The default is the latest run in --logs.
    Nothing is recorded, so the run's own verdict stays as it is.

    \b
    Example:
      shardctl rerun
      shardctl rerun downloaded-artifacts/ -- --pdb
    """
    from ..verdicts.github import commands_stopped
    from .rerun_job import RerunOptions
    from .rerunning import rerun

    asked = RerunOptions(**given)
    with commands_stopped(err=asked.output != "text"):
        return rerun(asked)
