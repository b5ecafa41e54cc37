"""What ``shardctl run`` does on this machine once pytest has ended."""

from __future__ import annotations

from collections.abc import Sequence

from ...scheduler.results.runs import SuiteRun, prune_local_runs
from ...scheduler.results.verdict import ExitCode, Verdict, judge
from ...workers.pool.supervisor import Ending
from ...workers.runs.journal import Identity
from ..verdicts.reporting import report
from .run_options import RunOptions


def conclude_run(asked: RunOptions, identity: Identity, run: SuiteRun, ending: Ending) -> int:
    verdict = judge(run, whole_run=False)
    if asked.shard is None:
        asked.save_timings(verdict)
    asked.save_traces(identity, ending.attempt.logs)
    if identity.logs is None:  # Nothing is deleted from a folder of the user's.
        prune_local_runs(identity.runs)
    return _report(asked, ending, verdict)


def conclude_replay(asked: RunOptions, tests: Sequence[str], ending: Ending) -> int:
    verdict = judge(SuiteRun([ending.attempt]), whole_run=False)
    verdict.not_run = [test for test in tests if test not in verdict.results]
    return _report(asked, ending, verdict)


def _report(asked: RunOptions, ending: Ending, verdict: Verdict) -> int:
    asked.save_measurements(verdict)
    report([verdict], output=asked.output, junit=asked.junit, seen=ending.shown, store=asked.store)
    return ExitCode.INTERRUPTED if ending.interrupted else verdict.code
