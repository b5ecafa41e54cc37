"""The work of ``shardctl rerun``: one pytest command for each way in which the run was started."""

from __future__ import annotations

import contextlib
import os
import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ...durations.settings.lookup import CommandSettings
from ...durations.units import show_count
from ...scheduler.results.events import Problem
from ...scheduler.results.runs import Attempt, SuiteRun
from ...scheduler.results.unfinished import (
    WHOLE_SUITE,
    Unfinished,
    WantedScopes,
    check_repeat,
    find_unfinished,
)
from ...scheduler.results.verdict import ExitCode, Verdict, judge, worst_exit_code
from ...workers.pool.job import Job
from ...workers.pool.supervisor import CommandContext, SupervisedResult, supervise
from ...workers.reproducing.downloads import keep_out_arguments
from ...workers.reproducing.narrowing import narrowing_of
from ...workers.reproducing.origin import OriginalCommand
from ...workers.runs.attempt_logs import RunIdentity
from ...workers.runs.judging import RunQuery, check_checkouts, check_suites_and_lanes
from ...workers.runs.workspace import Workspace
from ..output.terminal import note, print_json, warn
from ..verdicts.json_fields import verdicts_json
from ..verdicts.text import show_verdict
from .logged_run import LoggedStart
from .rerun_job import RerunOptions, common_job, job_for


@dataclass(frozen=True)
class _Part:
    """The tests that one pytest command will repeat, and how the run started them."""

    attempt: Attempt
    start: LoggedStart
    wanted: WantedScopes


def rerun(options: RerunOptions) -> int:
    """Repeat what failed or has no result, report it, and return the exit code."""
    originals = options.judge()
    parts = _parts_to_repeat(options, originals)
    query = _query_of_merge(options)
    missing_parts = _missing_suites_and_lanes(originals, query)
    if not parts:
        # An old pass says nothing about code that was edited since. Only this branch checks for
        # edits, because a user who reruns a failure has usually edited the code to fix it.
        check_checkouts(originals, query, warn)
        return _report_nothing_to_rerun(options, originals)
    common = common_job(options)
    options.warn_of_differences(part.attempt.started for part in parts)
    # Ask the user every question before the first test runs.
    origins = [options.allow(part.start) for part in parts]
    repeats: list[Verdict] = []
    for part, origin in zip(parts, origins, strict=True):
        job = job_for(options, common, origin, part.wanted)
        note(f"rerunning {_described(part.wanted)} of run {part.attempt.started.run}")
        ending = _repeat(options, job, part, origin)
        repeat = judge(SuiteRun([ending.attempt]), whole_run=False)
        check_repeat(repeat, part.wanted, narrowing_of(_added_arguments(options), origin.folder))
        if part is parts[-1]:
            repeat.problems += missing_parts
        repeats.append(repeat)
        if options.output == "text":
            show_verdict(repeat, failures_shown=ending.shown)
        if ending.interrupted:
            break
    if options.output == "json":
        print_json(verdicts_json(repeats) | {"rerun_of": originals[0].run.started.run})
    if ending.interrupted:
        return ExitCode.INTERRUPTED
    if worst_exit_code(repeats) == ExitCode.PASSED:
        _note_original_verdict(originals)
    return worst_exit_code(repeats)


def _query_of_merge(options: RerunOptions) -> RunQuery:
    """Return the query with the suites and lanes that the project's settings give to ``merge``."""
    of_merge = CommandSettings(options.checkout.root, "merge")
    return RunQuery(
        root=options.checkout.root,
        store=options.store,
        logs=options.logs,
        paths=options.paths,
        run_id=options.run_id,
        suite=options.suite,
        expected_suites=options.expect_suite or of_merge.texts("expect-suite"),
        both_lanes=options.both_lanes or of_merge.switch("both-lanes"),
    )


def _missing_suites_and_lanes(originals: list[Verdict], query: RunQuery) -> list[Problem]:
    """Add a problem to the verdicts for each suite or lane without a log, and return those.

    No log has their arguments, so a rerun cannot make up for them.
    """
    counts_before = [len(verdict.problems) for verdict in originals]
    check_suites_and_lanes(originals, query, warn)
    added = []
    for verdict, count_before in zip(originals, counts_before, strict=True):
        added += verdict.problems[count_before:]
    return added


def _parts_to_repeat(options: RerunOptions, originals: list[Verdict]) -> list[_Part]:
    """Group the unfinished tests by the command that started them."""
    all_unfinished: list[Unfinished] = []
    for verdict in originals:
        suite = verdict.run.started.suite
        lanes = [other for other in originals if other.run.started.suite == suite]
        all_unfinished += find_unfinished(verdict, lanes)
    runs_whole_suite = any(WHOLE_SUITE in unfinished.wanted.whole for unfinished in all_unfinished)
    parts: dict[OriginalCommand, _Part] = {}
    for unfinished in all_unfinished:
        attempt = unfinished.attempt
        start = options.read_origin(attempt, unfinished.log, keeps_coverage=runs_whole_suite)
        if start.origin in parts:
            parts[start.origin].wanted.add(unfinished.wanted)
        else:
            parts[start.origin] = _Part(attempt, start, unfinished.wanted)
    return list(parts.values())


def _added_arguments(options: RerunOptions) -> list[str]:
    """Return the arguments that pytest gets here beyond those from the log."""
    try:
        from_variable = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    except ValueError:  # pytest could not parse the variable either, and has failed.
        from_variable = []
    return [*from_variable, *options.arguments]


def _repeat(
    options: RerunOptions, job: Job, part: _Part, origin: OriginalCommand
) -> SupervisedResult:
    """Run the job. Its logs are temporary, so nothing can take them for an attempt of the run."""
    root = options.checkout.root
    job = replace(job, arguments=[*keep_out_arguments(options.downloads), *job.arguments])
    caller = CommandContext(
        console="stdout" if options.output == "text" else "stderr",
        say=note,
        head_start=None,
        meanwhile=lambda: None,
    )
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-") as folder,
        Workspace(root, options.logs, [options.store]).running_tests() as code,
        _starting_as(origin),
    ):
        identity = RunIdentity(
            root,
            run_id=f"rerun-of-{part.attempt.started.run}",
            suite=part.attempt.started.suite,
            arguments=origin.arguments,
            logs=Path(folder),
            code=code,
        )
        return supervise(job, identity, caller)


@contextlib.contextmanager
def _starting_as(origin: OriginalCommand) -> Iterator[None]:
    """Use the original command's folder and hash seed, and restore this process's afterwards."""
    own_seed = os.environ.get("PYTHONHASHSEED")
    if origin.hash_seed is not None:
        os.environ["PYTHONHASHSEED"] = origin.hash_seed
    try:
        with contextlib.chdir(origin.folder):
            yield
    finally:
        os.environ.pop("PYTHONHASHSEED", None)
        if own_seed is not None:
            os.environ["PYTHONHASHSEED"] = own_seed


def _described(wanted: WantedScopes) -> str:
    if WHOLE_SUITE in wanted.whole:
        return "all tests, for a failure outside any test,"
    words = []
    if wanted.tests:
        words.append(show_count(len(wanted.tests), "test"))
    if wanted.whole:
        first, *others = sorted(wanted.whole)
        more = f" (and of {len(others):,} more)" if others else ""
        words.append(f"every test of {first}{more}")
    if wanted.unlisted:
        words.append("the tests that the logs do not list")
    return " and ".join(words)


def _report_nothing_to_rerun(options: RerunOptions, originals: list[Verdict]) -> int:
    code = worst_exit_code(originals)
    run_id = originals[0].run.started.run
    note(f"nothing to rerun: no test in the logs of run {run_id} has failed or lacks a result")
    for verdict in originals:
        for problem in verdict.problems:
            note(f"the run is incomplete all the same: {problem.message}")
    if options.output == "json":
        summary = {"verdict": code.name.lower(), "exit_code": int(code), "run_id": None}
        print_json(summary | {"suites": [], "rerun_of": run_id})
    return code


def _note_original_verdict(originals: list[Verdict]) -> None:
    note(f"the run itself stays {worst_exit_code(originals).name}")
    if any(verdict.failures for verdict in originals):
        note("if a test fails only among the others, `shardctl bisect TEST` finds out why")
