"""Handing verdicts to people and programs, the same from every command that has one."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.store.location import StoreLocation
from ...durations.store.store_file import as_store
from ...scheduler.results.events import TryResult
from ...scheduler.results.verdict import Verdict, worst
from ...workers.runs.timings import add_runs
from ..output.terminal import print_json
from . import github
from .rerun_command import rerun_command
from .text import show_verdict

if TYPE_CHECKING:
    from ...dashboard.regressions import Regression


def report(
    verdicts: list[Verdict],
    *,
    output: str,
    junit: Path | None,
    seen: bool = False,
    shards: bool = False,
    store: StoreLocation | None = None,
    publish: bool = False,
) -> None:
    """`store` tells which tests have slowed down. With `publish`, GitHub hears of it all too."""
    publish = publish and github.is_github()
    slowed = slowed_down(store, verdicts) if store and (publish or output == "markdown") else []
    if output == "json":
        print_json(verdicts_json(verdicts))
    elif output == "trace":
        from ...dashboard.trace import chrome_trace

        print_json(chrome_trace(verdicts))
    elif output == "markdown":
        from .markdown import markdown

        click.echo(markdown(verdicts, slowed).encode(), nl=False)
    elif output == "text":
        for verdict in verdicts:
            rerun = rerun_command(verdict) if shards else None
            show_verdict(verdict, seen=seen, shards=shards, rerun=rerun)
    if publish:
        github.publish(verdicts, slowed)
    if junit is not None:
        from ...scheduler.results.junit import write_junit

        write_junit(junit, verdicts)


def save_measurements(store: StoreLocation, verdicts: list[Verdict]) -> None:
    """Those of operators, if any test has recorded one."""
    if any(result.properties for verdict in verdicts for result in verdict.results.values()):
        from ..operators.ops_sources import keep_measurements

        keep_measurements(store, [verdict.run for verdict in verdicts])


def slowed_down(location: StoreLocation, verdicts: list[Verdict]) -> list[Regression]:
    """The slow-downs of these runs' suite and tests, whether or not the store has saved them."""
    from ...dashboard.regressions import find_regressions
    from ...dashboard.suite_slowdown import find_suite_slowdown
    from ...durations.updates.changes import Edit
    from ...scheduler.results.save_timings import measure

    try:
        store = as_store(open_store(location).read(), location)
    except ShardctlError:  # Whoever needs the store has said so, and the verdict does not.
        return []
    add_runs(Edit(store), list(map(measure, verdicts)))
    ran: dict[str, set[str]] = defaultdict(set)
    for verdict in verdicts:
        for log in verdict.run.logs:
            ran[log.started.profile].update(result.test for result in log.all(TryResult))
    suites, tests = [], []
    for profile in sorted(ran.keys() & store.profiles.keys()):
        if ran[profile] and (suite := find_suite_slowdown(store, profile)):
            suites.append(suite)
        tests += [each for each in find_regressions(store, profile) if each.test in ran[profile]]
    return suites + tests


def verdicts_json(verdicts: list[Verdict]) -> dict[str, object]:
    code = worst(verdicts)
    return {
        "verdict": code.name.lower(),
        "exit_code": int(code),
        "run_id": verdicts[0].run.started.run,
        "suites": [_suite_json(verdict) for verdict in verdicts],
    }


def _suite_json(verdict: Verdict) -> dict[str, object]:
    started = verdict.run.started
    failures = [(r.test, r.outcome, r.message) for r in verdict.failures]
    failures += [(error.name, error.outcome, error.message) for error in verdict.errors]
    return {
        "suite": started.suite,
        "lane": started.lane,
        "verdict": verdict.code.name.lower(),
        "commit": started.commit,
        "plan": started.plan,
        "counts": dict(verdict.counts()),
        "failures": [dict(zip(("test", "outcome", "message"), f, strict=True)) for f in failures],
        "flaky": list(verdict.flaky),
        "quarantined": [result.test for result in verdict.quarantined],
        "withdrawn": [
            {"test": failure.test, "message": failure.message, "reason": reason}
            for failure, reason in verdict.withdrawn
        ],
        "cleared": verdict.cleared,
        "coverage": verdict.coverage and verdict.coverage.percent,
        "not_run": verdict.not_run,
        "files_not_run": list(verdict.files_not_run),
        "missing_shards": verdict.missing_shards,
        "other_lane": verdict.left_to_other_lane,
        "problems": [{"message": p.message, "detail": p.detail} for p in verdict.problems],
        "shards": verdict.shards,
        "results": {test: result.outcome for test, result in verdict.results.items()},
        "compile_seconds": {
            test: result.compile_seconds
            for test, result in verdict.results.items()
            if result.compile_seconds
        },
    }
