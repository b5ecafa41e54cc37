"""What ``shardctl run`` does once the tests have ended: it saves and reports the results."""

from __future__ import annotations

from collections.abc import Sequence

from ...scheduler.results.runlog import Log
from ...scheduler.results.runs import SuiteRun, prune_local_runs
from ...scheduler.results.verdict import ExitCode, Verdict, judge
from ...workers.pool.supervisor import SupervisedResult
from ...workers.runs.attempt_logs import RunIdentity
from ...workers.runs.timings import save_run_timings
from ..operators.saving import save_measurements
from ..output.terminal import warn
from ..verdicts.reporting import report
from .run_options import RunOptions


def conclude_run(
    options: RunOptions, identity: RunIdentity, run: SuiteRun, ending: SupervisedResult
) -> int:
    """Judge, save and report a run on this machine. Return the exit code."""
    verdict = judge(run, whole_run=False)
    if options.shard is None:  # `merge` saves the timings of shards.
        save_timings(options, verdict)
    save_traces(options, identity, ending.attempt.logs)
    prune_logs(identity)
    return report_run(options, verdict, failures_shown=ending.shown, interrupted=ending.interrupted)


def conclude_replay(options: RunOptions, tests: Sequence[str], ending: SupervisedResult) -> int:
    """Judge and report a replay of `tests`. Return the exit code."""
    verdict = judge(SuiteRun([ending.attempt]), whole_run=False)
    verdict.not_run = [test for test in tests if test not in verdict.results]
    return report_run(options, verdict, failures_shown=ending.shown, interrupted=ending.interrupted)


def save_timings(options: RunOptions, verdict: Verdict) -> None:
    if options.no_update:
        return
    # A shard only reads timings, and should not wait for this import.
    from ...scheduler.results.save_timings import measure

    for warning in save_run_timings(options.store, measure(verdict)):
        warn(warning)


def save_traces(options: RunOptions, identity: RunIdentity, logs: Sequence[Log]) -> None:
    """Save which functions each test has called, for the next ``--failures-first``."""
    if options.failures_first and not options.no_update:
        from ...workers.risk import saving

        saving.save_traces(logs, identity.root, identity.logs, warn)


def prune_logs(identity: RunIdentity) -> None:
    """Delete old runs' logs, unless they are in a folder that the user named with ``--logs``."""
    if identity.logs is None:
        prune_local_runs(identity.runs)


def report_run(
    options: RunOptions, verdict: Verdict, *, failures_shown: bool, interrupted: bool
) -> int:
    """Save the operators' measurements, print the verdict, and return the exit code."""
    if not options.no_update:
        save_measurements(options.store, [verdict])
    report(
        [verdict],
        output=options.output,
        junit=options.junit,
        failures_shown=failures_shown,
        store=options.store,
    )
    return ExitCode.INTERRUPTED if interrupted else verdict.code
