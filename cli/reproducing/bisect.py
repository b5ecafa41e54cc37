"""``shardctl bisect``."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ...durations.errors import ShardctlError, quote
from ...durations.store.contents import FAILED, FLAKY, PASSED
from ...scheduler.planning.share import Sharding
from ...scheduler.results.events import PLAIN
from ...scheduler.rules import environment_of_file, load_rules, variables_of
from ...workers.clock import now
from ...workers.pool.machines import machine_for
from ...workers.pool.os_process import hash_seed
from ...workers.reproducing.bisecting import Bisection, BisectListener, Finding
from ...workers.reproducing.downloads import keep_out_arguments
from ...workers.reproducing.experiments import Experiments
from ...workers.reproducing.leftovers import find_leftovers
from ...workers.reproducing.logged_test import LoggedTest, find_test
from ...workers.reproducing.probes import ProbeConditions, Prober
from ...workers.runs.timings import fetch_timings, load_history_or_warn
from ...workers.system import catching_signals, usable_cores
from .. import options
from ..output.terminal import note, warn
from .bisect_text import BisectReport, show_report
from .logged_run import LoggedRun, WithPytestArguments, log_options

_MOST_DEFAULT_WORKERS = 8
"""Twice as many workers would save one round of the search in four, for twice the memory."""

# The default time limit is generous, because this machine may be far slower than the run's, and
# the probes compete for it.
_TIMEOUT_FACTOR = 10
_SHORTEST_TIMEOUT = 60.0


@click.command("bisect", cls=WithPytestArguments)
@click.argument("test")
@log_options
@click.option(
    "-j",
    "--jobs",
    metavar="N|auto",
    help="Run this many pytest sessions at once during the search.  "
    "[default: one for each core, at most 8]",
)
@click.option(
    "--timeout",
    type=options.Duration(),
    help="Stop a test that takes longer than this.  "
    "[default: 10 times its duration in the run, at least 60s]",
)
@options.format_option("text", "json")
def command(test: str, jobs: str | None, timeout: float | None, output: str, **given: Any) -> int:
    """Find the earlier tests that make a test fail.

    Use this command when a test fails in a run but passes alone. It tries the test after different
    sets of the tests that ran before it, and prints a pytest command that shows the failure.

    TEST is a test id, or the end of an id that only one test has. LOGS are run logs, or folders
    that hold them. Without LOGS, the command reads the latest run in the folder of --logs.
    Arguments after -- go to pytest.

    \b
    Example:
      shardctl bisect tests/test_api.py::test_login
      shardctl bisect test_login downloaded-artifacts/ --format json
    """
    run = LoggedRun(**given)
    root = run.checkout.root
    workers = min(usable_cores(), _MOST_DEFAULT_WORKERS)
    if jobs not in (None, "auto"):
        workers = machine_for(jobs, None, None, warn=warn).workers
    logged = find_test(_spellings(test, root), [verdict.run for verdict in run.judge()])
    _refuse_ranks(logged)
    note(f"{logged.result.outcome} in {logged.log.path}: {logged.result.test}")
    run.warn_of_differences([logged.attempt.started])
    origin = run.allow(run.read_origin(logged.attempt, logged.log))
    rules = load_rules(root)
    environment = logged.environment
    conditions = ProbeConditions(
        folder=origin.folder,
        variables={
            "PYTHONHASHSEED": origin.hash_seed or _fixed_hash_seed(),
            **variables_of(rules, environment),
        },
        timeout_of=_timeouts(logged, timeout),
        arguments=keep_out_arguments(run.downloads),
    )
    began = now()
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as scratch,
        catching_signals() as signals,
        contextlib.closing(Prober(conditions, Path(scratch), signals)) as prober,
    ):
        bisection = Bisection(
            logged,
            Experiments(prober, origin.arguments, origin.folder, logged.name),
            workers=workers,
            may_import=lambda file: environment_of_file(rules, file) in (PLAIN, environment),
            is_known_as_flaky=lambda: logged.has_passed_in_run or _is_flaky_in_store(run, logged),
            listener=BisectListener(
                step=lambda text: note(f"[probe {prober.count + 1}] {text}"), warn=warn
            ),
        )
        explanation = bisection.explain()
    leftovers = []
    if explanation.finding in (Finding.FAILS_ALONE, Finding.LASTING):
        leftovers = find_leftovers(root, logged.attempt, began)
    report = BisectReport(logged.result.test, explanation, conditions, prober.count, leftovers)
    show_report(report, output)
    return report.exit_code


def _is_flaky_in_store(run: LoggedRun, logged: LoggedTest) -> bool:
    """Return whether the store has seen the test pass on a retry, or pass right after a failure."""
    root = run.checkout.root
    fetched = fetch_timings(run.store, Sharding(), root, run_id=None, has_durations=False)
    history = load_history_or_warn(fetched.store, None, logged.log.started.profile, warn, root=root)
    timing = history.profile.tests.get(logged.result.test)
    if timing is None:
        return False
    # `outcomes` is a string with one letter for each sample.
    return FLAKY in timing.outcomes or FAILED + PASSED in timing.outcomes


def _spellings(test: str, root: Path) -> list[str]:
    """Return the name as it was typed, and with its path relative to the root, as in a test id."""
    file, separator, rest = test.partition("::")
    if not (separator and file):
        return [test]
    return [test, os.path.relpath(file, root) + separator + rest]


def _fixed_hash_seed() -> str:
    """Return a hash seed that is not random, because all probes must have the same one."""
    return "1" if hash_seed() == "random" else hash_seed()


def _refuse_ranks(logged: LoggedTest) -> None:
    if logged.environment.ranks:
        raise ShardctlError(
            f"{quote(logged.result.test)} needs ranks, which no plain pytest command has",
            hint="repeat its worker's order with `shardctl run --replay`",
        )


def _timeouts(logged: LoggedTest, timeout_option: float | None) -> Callable[[str], float]:
    """Return a function that gives each test's time limit in a probe."""
    seconds = logged.seconds
    slowest = max(seconds.values())

    def timeout_of(test: str) -> float:
        if timeout_option:
            return timeout_option
        if test == logged.result.test and logged.result.outcome == "timeout":
            # An older log does not hold the limit, only how long the test ran.
            return logged.time_limit or seconds[test]
        return max(_TIMEOUT_FACTOR * seconds.get(test, slowest), _SHORTEST_TIMEOUT)

    return timeout_of
