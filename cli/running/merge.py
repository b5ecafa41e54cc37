"""``shardctl merge``."""

from __future__ import annotations

import gc
from pathlib import Path

import click

from ...durations.backends import open_store
from ...durations.project import project_root
from ...durations.store.location import StoreLocation, StoreUnavailable
from ...durations.units import show_count
from ...scheduler.results.builds import close_build
from ...scheduler.results.runlog import runs_folder
from ...scheduler.results.save_timings import measure
from ...scheduler.results.verdict import ExitCode, Verdict, worst_exit_code
from ...workers.clock import now
from ...workers.risk.saving import save_traces
from ...workers.runs.judging import RunQuery, judge_run, remember_suites
from ...workers.runs.timings import add_runs
from .. import options
from ..fleet import connection
from ..operators.saving import save_measurements
from ..options.command_line import refuse_flags
from ..output.terminal import note, warn
from ..verdicts.reporting import report


@click.command("merge")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path))
@click.option(
    "--run-id",
    metavar="ID",
    help="Merge this run.  [default: the run of this CI pipeline, or the latest run]",
)
@connection.redis_option("Fetch the run from this server, instead of reading files.")
@options.suite_option
@options.expected_logs_options
@options.logs_option
@options.store_option
@click.option("--no-update", is_flag=True, help="Give the verdict, but save nothing in the store.")
@options.junit_option
@options.format_option("text", "json", "markdown", "trace")
def command(
    paths: tuple[Path, ...],
    run_id: str | None,
    redis: str | None,
    suite: str | None,
    expect_suite: tuple[str, ...],
    both_lanes: bool,
    logs: Path | None,
    store: StoreLocation,
    no_update: bool,
    junit: Path | None,
    output: str,
) -> int:
    """Check that a run is complete, give its verdict, and save its timings.

    PATH is a run log or a folder that holds some, at any depth. The default is --logs.

    \b
    Example:
      shardctl merge
      shardctl merge downloaded-artifacts/ --junit report.xml
      shardctl merge --redis redis://queue.internal --run-id nightly-12
    """
    root = project_root()
    if paths:
        refuse_flags("does not go with PATH: the logs come from one or the other", "redis")
    elif redis is not None:
        connection.require_extra()
        from .merge_fleet import fetch_logs

        run_id = connection.named_run(run_id)
        paths = tuple(fetch_logs(redis, run_id, suite, runs_folder(root, logs)))
    gc.disable()  # Reading logs makes many objects and no cycles.
    query = RunQuery(
        root=root,
        store=store,
        logs=logs,
        paths=paths,
        run_id=run_id,
        suite=suite,
        expected_suites=expect_suite,
        both_lanes=both_lanes,
    )
    verdicts = judge_run(query, warn)
    try:
        if not no_update:
            save_measurements(store, verdicts)
            _save_timings(verdicts, query)
            run_logs = []
            for verdict in verdicts:
                run_logs += verdict.run.logs
            save_traces(run_logs, root, logs, warn)
    finally:
        # The user gets the verdict even if saving has failed.
        report(verdicts, output=output, junit=junit, shards=True, store=store, publish=True)
    exit_code = worst_exit_code(verdicts)
    if exit_code == ExitCode.PASSED:
        for verdict in verdicts:
            close_build(verdict.run, now())
    return exit_code


def _save_timings(verdicts: list[Verdict], query: RunQuery) -> None:
    """Add the runs' samples to the store, and the suites that the next merge is to expect."""
    backend = open_store(query.store)
    try:
        with backend.editing(warn) as edit:
            measured_runs = [measure(verdict) for verdict in verdicts]
            new_samples = add_runs(edit, measured_runs)
            remember_suites(edit, verdicts, query)
    except StoreUnavailable as error:  # An unreachable bucket must not fail a build.
        backend.warn_of(error, "the timings were not saved", warn)
    else:
        note(f"{show_count(new_samples, 'new sample')} in the store")
