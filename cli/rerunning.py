"""The work of ``shardctl rerun``: one pytest command for each way in which the run was started."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click

from ..durations.units import show_count
from ..scheduler.planning.plan import Keep
from ..scheduler.planning.share import Sharding
from ..scheduler.results.runs import Attempt, Run
from ..scheduler.results.unfinished import WHOLE_SUITE, Wanted, check_repeat, find_unfinished
from ..scheduler.results.verdict import ExitCode, Verdict, judge, worst
from ..workers.gpu.devices import local_profile
from ..workers.pool.job import Job, SomeTests
from ..workers.pool.machines import machine_for
from ..workers.pool.supervisor import Caller, Ending, supervise
from ..workers.reproducing.origin import Origin
from ..workers.runs.journal import Identity
from ..workers.runs.timings import fetch_timings, history_or_none
from ..workers.runs.workspace import Workspace
from .logged_run import LoggedRun, LoggedStart
from .reporting import verdicts_json
from .terminal import note, print_json, warn
from .verdict_text import show_verdict

_DEBUGGER_FLAGS = {"--pdb", "--trace"}


@dataclass(frozen=True, kw_only=True)
class RerunOptions(LoggedRun):
    jobs: str | None
    gpus: str | None
    workers_per_gpu: int | None
    memory: int | None
    timeout: float | None
    keep: Keep | None
    collect: str
    debug: bool
    output: str


@dataclass(frozen=True)
class _Part:
    """What one pytest command is to repeat."""

    attempt: Attempt
    start: LoggedStart
    wanted: Wanted


def rerun(asked: RerunOptions) -> int:
    originals = asked.judge()
    parts = _divide(asked, originals)
    if not parts:
        return _report_nothing(asked, originals)
    job = _job(asked)
    asked.warn_of_differences(part.attempt.started for part in parts)
    # Every question is asked before the first test runs.
    origins = [asked.allow(part.start) for part in parts]
    repeats: list[Verdict] = []
    for part, origin in zip(parts, origins, strict=True):
        note(f"rerunning {_described(part.wanted)} of run {part.attempt.started.run}")
        ending = _repeat(asked, job, part, origin)
        repeat = judge(Run([ending.attempt]), whole_run=False)
        check_repeat(repeat, part.wanted)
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


def _divide(asked: RerunOptions, originals: list[Verdict]) -> list[_Part]:
    found: list[tuple[Attempt, Wanted]] = []
    for verdict in originals:
        suite = verdict.run.started.suite
        lanes = [each for each in originals if each.run.started.suite == suite]
        found += find_unfinished(verdict, lanes)
    needs_coverage = any(WHOLE_SUITE in wanted.whole for _, wanted in found)
    parts: dict[Origin, _Part] = {}
    for attempt, wanted in found:
        start = asked.read_origin(attempt, keeps_coverage=needs_coverage)
        if start.origin in parts:
            parts[start.origin].wanted.add(wanted)
        else:
            parts[start.origin] = _Part(attempt, start, wanted)
    return list(parts.values())


def _job(asked: RerunOptions) -> Job:
    jobs = asked.jobs
    source = click.get_current_context().get_parameter_source("jobs")
    # A default for -j is meant for whole runs, and must not keep a debugger from its terminal.
    if source != click.core.ParameterSource.COMMANDLINE and _DEBUGGER_FLAGS & {*asked.arguments}:
        jobs = "1"
    machine = machine_for(jobs, asked.gpus, asked.workers_per_gpu, warn=warn)
    profile = local_profile(machine.devices)
    root = asked.checkout.root
    fetched = fetch_timings(asked.store, Sharding(), root, run_id=None, has_durations=False)
    for warning in fetched.warnings:
        warn(warning)
    return Job(
        machine=replace(machine, memory=asked.memory or 0),
        load_history=partial(history_or_none, fetched.store, None, profile, root=root),
        timeout=asked.timeout or None,
        adopt_xdist=jobs is None and asked.gpus is None,
        cwd_first=Path(sys.argv[0]).name == "__main__.py",
        debug=asked.debug,
    )


def _repeat(asked: RerunOptions, job: Job, part: _Part, origin: Origin) -> Ending:
    """Its logs are gone afterwards, so that nothing can take them for an attempt of the run."""
    wanted, root = part.wanted, asked.checkout.root
    kind = Sharding if WHOLE_SUITE in wanted.whole else SomeTests
    imports_all = asked.collect == "all" or job.load_history(lambda warning: None).entangled
    job = replace(
        job,
        arguments=origin.arguments,
        sharding=kind(keep=asked.keep),
        wanted=wanted,
        replay_files=() if imports_all else sorted(wanted.files or ()),
    )
    caller = Caller(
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
def _starting_as(origin: Origin) -> Iterator[None]:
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


def _described(wanted: Wanted) -> str:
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
    note(f"nothing to rerun: no test of run {run} has failed or lacks a result")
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
