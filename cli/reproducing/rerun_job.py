"""The job of a rerun: with the run's own flags, unless the user gives others."""

from __future__ import annotations

import os
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...durations.errors import quote
from ...durations.quarantine import Quarantine
from ...scheduler.engine.catalog import Isolate
from ...scheduler.planning.plan import Keep
from ...scheduler.planning.share import Sharding
from ...scheduler.results.unfinished import WHOLE_SUITE, WantedScopes
from ...workers.arguments import is_inside
from ...workers.gpu.devices import local_profile
from ...workers.pool.job import Job, SomeTests
from ...workers.pool.machines import machine_for
from ...workers.reproducing.origin import OriginalCommand
from ...workers.runs.timings import fetch_timings, load_history_or_warn
from ..options.command_line import is_typed, was_started_as_module
from ..output.terminal import note, warn
from .logged_run import LoggedRun

T = TypeVar("T")

_DEBUGGER_FLAGS = {"--pdb", "--trace"}


@dataclass(frozen=True, kw_only=True)
class RerunOptions(LoggedRun):
    """The options of ``shardctl rerun``. The command's help says what they mean."""

    expect_suite: tuple[str, ...]
    both_lanes: bool
    jobs: str | None
    gpus: str | None
    workers_per_gpu: int | None
    memory: int | None
    timeout: float | None
    retries: int
    isolate: Isolate | None
    quarantine: Path | None
    keep: Keep | None
    collect: str
    debug: bool
    output: str

    @property
    def uses_debugger(self) -> bool:
        return not _DEBUGGER_FLAGS.isdisjoint(self.arguments)


@dataclass(frozen=True)
class _QuarantineOfOthers:
    """A quarantine without the tests whose failures counted in the run.

    Those failures must count again, even if someone has listed the tests since.
    """

    listed: Quarantine
    wanted: WantedScopes

    def __contains__(self, test: object) -> bool:
        assert isinstance(test, str)
        return test in self.listed and not self.wanted.has_failed(test)


def common_job(options: RerunOptions) -> Job:
    """Return the part of the job that all pytest commands of a rerun share."""
    jobs = options.jobs
    # A default for -j is meant for whole runs, and must not keep a debugger from its terminal.
    if options.uses_debugger and not is_typed("jobs"):
        jobs = "1"
    machine = machine_for(jobs, options.gpus, options.workers_per_gpu, warn=warn)
    profile = local_profile(machine.devices)
    root = options.checkout.root
    fetched = fetch_timings(options.store, Sharding(), root, run_id=None, has_durations=False)
    for warning in fetched.warnings:
        warn(warning)
    return Job(
        machine=replace(machine, memory=options.memory or 0),
        load_history=partial(load_history_or_warn, fetched.store, None, profile, root=root),
        adopt_xdist=jobs is None and options.gpus is None,
        cwd_first=was_started_as_module(),
        debug=options.debug,
    )


def job_for(
    options: RerunOptions, common: Job, origin: OriginalCommand, wanted: WantedScopes
) -> Job:
    """Return the job that repeats the `wanted` tests as the `origin` command ran them."""
    flags = origin.flags
    isolate = _choose("isolate", options.isolate, flags.isolate)
    recycle_after = flags.recycle_after
    if options.uses_debugger and not is_typed("isolate") and (isolate or recycle_after):
        note("the tests share one process, unlike in the run, since the debugger needs that")
        isolate, recycle_after = None, None
    imports_all = _choose("collect", options.collect == "all", flags.collect_all)
    history = common.load_history(lambda warning: None)  # The run loads it again, and warns then.
    if history.entangled:  # Some files' tests depend on other files having been imported.
        imports_all = True
    sharding_type = Sharding if WHOLE_SUITE in wanted.whole else SomeTests
    return replace(
        common,
        arguments=origin.arguments,
        sharding=sharding_type(keep=_choose("keep", options.keep, flags.keep)),
        timeout=_choose("timeout", options.timeout, flags.timeout) or None,
        retries=_choose("retries", options.retries, flags.retries),
        isolate=isolate,
        recycle_after=recycle_after or None,
        quarantine=_quarantine(options, flags.quarantine, wanted),
        wanted=wanted,
        replay_files=() if imports_all else sorted(wanted.files or ()),
    )


def _choose(option: str, given: T, logged: T) -> T:
    """A typed flag beats the run's logged flag, which beats a default from the settings."""
    if is_typed(option):
        return given
    return logged or given


def _quarantine(options: RerunOptions, logged_path: str, wanted: WantedScopes) -> Container[str]:
    path = options.quarantine
    if logged_path and not is_typed("quarantine"):
        root = options.checkout.root
        # The log's author chose this path, so follow it only to one of the project's own files.
        local_path = root / logged_path
        is_in_project = os.path.isfile(local_path) and is_inside(local_path, [root])
        if is_in_project and not is_inside(local_path, options.downloads):
            path = local_path
        elif path is None:
            warn(f"the project lacks the run's quarantine {quote(logged_path)}: give --quarantine")
    if path is None:
        return ()
    return _QuarantineOfOthers(Quarantine(path), wanted)
