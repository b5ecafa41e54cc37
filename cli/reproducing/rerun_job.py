"""The job of a rerun: with the run's own flags, unless the user gives others."""

from __future__ import annotations

import os
import sys
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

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
from ...workers.runs.timings import fetch_timings, history_or_none
from ..output.terminal import note, warn
from .logged_run import LoggedRun

T = TypeVar("T")

_DEBUGGER_FLAGS = {"--pdb", "--trace"}


@dataclass(frozen=True, kw_only=True)
class RerunOptions(LoggedRun):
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
    """A failure that counted in the run counts again, though the list may have changed since."""

    listed: Quarantine
    wanted: WantedScopes

    def __contains__(self, test: object) -> bool:
        assert isinstance(test, str)
        return test in self.listed and not self.wanted.has_failed(test)


def common_job(asked: RerunOptions) -> Job:
    """What all pytest commands of a rerun share."""
    jobs = asked.jobs
    # A default for -j is meant for whole runs, and must not keep a debugger from its terminal.
    if asked.uses_debugger and not _is_typed("jobs"):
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
        adopt_xdist=jobs is None and asked.gpus is None,
        cwd_first=Path(sys.argv[0]).name == "__main__.py",
        debug=asked.debug,
    )


def job_for(asked: RerunOptions, common: Job, origin: OriginalCommand, wanted: WantedScopes) -> Job:
    flags = origin.flags
    isolate, recycle_after = _chosen("isolate", asked.isolate, flags.isolate), flags.recycle_after
    if asked.uses_debugger and not _is_typed("isolate") and (isolate or recycle_after):
        note("the tests share one process, unlike in the run, since the debugger needs that")
        isolate, recycle_after = None, None
    imports_all = _chosen("collect", asked.collect == "all", flags.collect_all)
    is_entangled = bool(common.load_history(lambda warning: None).entangled)
    kind = Sharding if WHOLE_SUITE in wanted.whole else SomeTests
    return replace(
        common,
        arguments=origin.arguments,
        sharding=kind(keep=_chosen("keep", asked.keep, flags.keep)),
        timeout=_chosen("timeout", asked.timeout, flags.timeout) or None,
        retries=_chosen("retries", asked.retries, flags.retries),
        isolate=isolate,
        recycle_after=recycle_after or None,
        quarantine=_quarantine(asked, flags.quarantine, wanted),
        wanted=wanted,
        replay_files=() if imports_all or is_entangled else sorted(wanted.files or ()),
    )


def _chosen(option: str, given: T, logged: T) -> T:
    """A typed flag beats the run's, and the run's beats a project's default."""
    return given if _is_typed(option) else logged or given


def _is_typed(option: str) -> bool:
    source = click.get_current_context().get_parameter_source(option)
    return source == click.core.ParameterSource.COMMANDLINE


def _quarantine(asked: RerunOptions, logged: str, wanted: WantedScopes) -> Container[str]:
    path, root = asked.quarantine, asked.checkout.root
    if logged and not _is_typed("quarantine"):
        own = root / logged
        is_in_project = os.path.isfile(own) and is_inside(own, [root])
        if is_in_project and not is_inside(own, asked.downloads):
            path = own
        elif path is None:
            warn(f"the project lacks the run's quarantine {quote(logged)}: give --quarantine")
    return _QuarantineOfOthers(Quarantine(path), wanted) if path else ()
