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
from ...scheduler.results.verdict import ExitCode, Verdict, judge, worst
from ...workers.pool.job import Job
from ...workers.pool.supervisor import CommandContext, Ending, supervise
from ...workers.reproducing.downloads import keep_out_arguments
from ...workers.reproducing.narrowing import narrowing_of
from ...workers.reproducing.origin import OriginalCommand
from ...workers.runs.journal import Identity
from ...workers.runs.judging import RunQuery, check_checkouts, check_suites_and_lanes
from ...workers.runs.workspace import Workspace
from ..output.terminal import note, print_json, warn
from ..verdicts.reporting import verdicts_json
from ..verdicts.text import show_verdict
from .logged_run import LoggedStart
from .rerun_job import RerunOptions, common_job, job_for


@dataclass(frozen=True)
class _Part:
    """What one pytest command is to repeat."""

    attempt: Attempt
    start: LoggedStart
    wanted: WantedScopes


def rerun(asked: RerunOptions) -> int:
    originals = asked.judge()
    parts = _divide(asked, originals)
    question = _question_of_merge(asked)
    missing = _missing_suites_and_lanes(originals, question)
    if not parts:
        # With a failure to rerun, an edit is what one expects. A pass says nothing about it.
        check_checkouts(originals, question, warn)
        return _report_nothing(asked, originals)
    common = common_job(asked)
    asked.warn_of_differences(part.attempt.started for part in parts)
    # Every question is asked before the first test runs.
    origins = [asked.allow(part.start) for part in parts]
    repeats: list[Verdict] = []
    for part, origin in zip(parts, origins, strict=True):
        job = job_for(asked, common, origin, part.wanted)
        note(f"rerunning {_described(part.wanted)} of run {part.attempt.started.run}")
        ending = _repeat(asked, job, part, origin)
        repeat = judge(SuiteRun([ending.attempt]), whole_run=False)
        check_repeat(repeat, part.wanted, narrowing_of(_added_arguments(asked), origin.folder))
        if part is parts[-1]:
            repeat.problems += missing
        repeats.append(repeat)
        if asked.output == "text":
            show_verdict(repeat, seen=ending.shown)
        if ending.interrupted:
            break
    if asked.output == "json":
        print_json(verdicts_json(repeats) | {"rerun_of": originals[0].run.started.run})
    if ending.interrupted:
        return ExitCode.INTERRUPTED
    if worst(repeats) == ExitCode.PASSED:
        _note_what_stands(originals)
    return worst(repeats)


def _question_of_merge(asked: RerunOptions) -> RunQuery:
    """What the project has told ``merge`` to expect holds here too."""
    of_merge = CommandSettings(asked.checkout.root, "merge")
    return RunQuery(
        root=asked.checkout.root,
        store=asked.store,
        logs=asked.logs,
        paths=asked.paths,
        run_id=asked.run_id,
        suite=asked.suite,
        expected_suites=asked.expect_suite or of_merge.texts("expect-suite"),
        both_lanes=asked.both_lanes or of_merge.switch("both-lanes"),
    )


def _missing_suites_and_lanes(originals: list[Verdict], question: RunQuery) -> list[Problem]:
    """No log has their arguments, so no rerun can stand in for them."""
    counts = [len(verdict.problems) for verdict in originals]
    check_suites_and_lanes(originals, question, warn)
    pairs = zip(originals, counts, strict=True)
    return [problem for verdict, count in pairs for problem in verdict.problems[count:]]


def _divide(asked: RerunOptions, originals: list[Verdict]) -> list[_Part]:
    found: list[Unfinished] = []
    for verdict in originals:
        suite = verdict.run.started.suite
        lanes = [each for each in originals if each.run.started.suite == suite]
        found += find_unfinished(verdict, lanes)
    needs_coverage = any(WHOLE_SUITE in each.wanted.whole for each in found)
    parts: dict[OriginalCommand, _Part] = {}
    for each in found:
        start = asked.read_origin(each.attempt, each.log, keeps_coverage=needs_coverage)
        if start.origin in parts:
            parts[start.origin].wanted.add(each.wanted)
        else:
            parts[start.origin] = _Part(each.attempt, start, each.wanted)
    return list(parts.values())


def _added_arguments(asked: RerunOptions) -> list[str]:
    """All that pytest gets here and that the log does not hold."""
    try:
        from_variable = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    except ValueError:  # pytest has failed by it too.
        from_variable = []
    return [*from_variable, *asked.arguments]


def _repeat(asked: RerunOptions, job: Job, part: _Part, origin: OriginalCommand) -> Ending:
    """Its logs are gone afterwards, so that nothing can take them for an attempt of the run."""
    root = asked.checkout.root
    job = replace(job, arguments=[*keep_out_arguments(asked.downloads), *job.arguments])
    caller = CommandContext(
        console="stdout" if asked.output == "text" else "stderr",
        say=note,
        head_start=None,
        meanwhile=lambda: None,
    )
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-") as folder,
        Workspace(root, asked.logs, [asked.store]).running_tests() as code,
        _starting_as(origin),
    ):
        identity = Identity(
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
    words = [show_count(len(wanted.tests), "test")] if wanted.tests else []
    if wanted.whole:
        first, *others = sorted(wanted.whole)
        more = f" (and of {len(others):,} more)" if others else ""
        words.append(f"every test of {first}{more}")
    if wanted.unlisted:
        words.append("the tests that the logs do not list")
    return " and ".join(words)


def _report_nothing(asked: RerunOptions, originals: list[Verdict]) -> int:
    code, run = worst(originals), originals[0].run.started.run
    note(f"nothing to rerun: no test in the logs of run {run} has failed or lacks a result")
    _note_gaps(originals)
    if asked.output == "json":
        summary = {"verdict": code.name.lower(), "exit_code": int(code), "run_id": None}
        print_json(summary | {"suites": [], "rerun_of": run})
    return code


def _note_gaps(originals: list[Verdict]) -> None:
    for problem in (problem for verdict in originals for problem in verdict.problems):
        note(f"the run is incomplete all the same: {problem.message}")


def _note_what_stands(originals: list[Verdict]) -> None:
    note(f"the run itself stays {worst(originals).name}")
    if any(verdict.failures for verdict in originals):
        note("if a test fails only among the others, `shardctl bisect TEST` finds out why")
