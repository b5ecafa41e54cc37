"""``shardctl run`` on this machine."""

from __future__ import annotations

import importlib
import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from ...durations.estimates.history import History
from ...durations.project import project_root
from ...durations.store.location import is_local
from ...durations.units import show_bytes
from ...scheduler.engine.host_memory import workers_that_fit
from ...scheduler.planning.share import Sharding
from ...workers.gpu.devices import local_profile
from ...workers.memory import spare_memory
from ...workers.pool.job import Job, Machine
from ...workers.pool.supervisor import CommandContext, SupervisedResult, supervise
from ...workers.runs.attempt_logs import RunIdentity
from ...workers.runs.resuming import (
    EarlierAttempts,
    arguments_of,
    check_selection,
    find_earlier,
    read_replay,
    with_earlier,
)
from ...workers.runs.timings import load_history_or_warn
from ..output.terminal import note
from .run_options import RunOptions


def run_locally(options: RunOptions, logs: Path | None) -> int:
    """Run the tests, report their verdict, and return the exit code."""
    job = options.job()
    root = project_root()
    identity = RunIdentity(
        root,
        run_id=options.run_id,
        suite=options.suite or "",
        profile=job.machine.profile or local_profile(job.machine.devices),
        arguments=options.pytest_arguments(),
        logs=logs,
        store_is_local=is_local(options.store),
        flags=options.flags(root),
    )
    if options.replay is not None:
        return _replay(options, job, identity, options.replay)
    with options.running_tests(identity.root, logs) as code:
        identity = replace(identity, code=code)
        job = replace(job, weigh_risks=options.risk_weigher(identity))
        earlier = find_earlier(identity, job.sharding) if options.resume else None
        if earlier is not None:
            job, identity = _resume(options, job, identity, earlier)
        ending = _supervise(options, job, identity)
    from .run_ending import conclude_run

    return conclude_run(options, identity, with_earlier(earlier, ending.attempt), ending)


def _resume(
    options: RunOptions, job: Job, identity: RunIdentity, earlier: EarlierAttempts
) -> tuple[Job, RunIdentity]:
    """Return the job and the identity that continue the `earlier` run."""
    started = earlier.started
    job = replace(job, check_walk=partial(check_selection, started))
    identity = replace(identity, arguments=arguments_of(started, identity.arguments))
    if not earlier.attempts:
        note(f"the code has changed since run {started.run}, so all tests run again")
        return job, identity
    note(f"resuming run {started.run}: {len(earlier.done):,} tests need not run again")
    if started.runs_all:
        # The earlier attempt ran every test, so its failures may be outside this shard's share.
        sharding = job.sharding.standing_in(earlier.plan)
    else:
        sharding = replace(job.sharding, plan=job.sharding.plan or earlier.plan)
    if sharding.runner != job.sharding.runner:  # The runner comes from the earlier attempt's plan.
        job = replace(job, machine=options.machine(sharding.runner))
        identity = replace(identity, profile=job.machine.profile or identity.profile)
    job = replace(job, sharding=sharding, done=earlier.done, resumes=True)
    return job, replace(identity, run_id=started.run, resumed=True)


def _replay(options: RunOptions, job: Job, identity: RunIdentity, path: Path) -> int:
    """Run the tests of the log at `path` in their order. Leave no log and no timings."""
    if options.resume:
        raise click.UsageError("--replay and --resume do not go together")
    replay = read_replay(path)
    if replay.started.hash_seed:
        os.environ.setdefault("PYTHONHASHSEED", replay.started.hash_seed)
    job = replace(
        job,
        sharding=Sharding(),
        machine=replace(job.machine, workers=1),
        adopt_xdist=False,
        retries=0,
        isolate=None,
        recycle_after=None,
        replay=replay.tests,
        replay_files=replay.files,
    )
    with tempfile.TemporaryDirectory(prefix="shardctl-") as folder:
        arguments = arguments_of(replay.started, identity.arguments)
        identity = replace(identity, logs=Path(folder), run_id="replay", arguments=arguments)
        ending = _supervise(options, job, identity)
    from .run_ending import conclude_replay

    return conclude_replay(options, replay.tests, ending)


def _supervise(options: RunOptions, job: Job, identity: RunIdentity) -> SupervisedResult:
    # Shards and lanes must agree on a plan whatever their hardware, so they use only a profile
    # that was named. A run of the whole suite can use this machine's profile.
    is_part_of_suite = job.sharding.count > 1 or job.sharding.lane
    profile = job.machine.profile if is_part_of_suite else identity.profile
    fetched = options.fetch_timings(job.sharding, identity)
    load_history = partial(
        load_history_or_warn,
        fetched.store,
        options.durations,
        profile,
        select=options.select,
        root=identity.root,
    )
    arguments = [*identity.arguments, *options.stop_arguments()]
    job = replace(job, arguments=arguments, sharding=fetched.sharding, load_history=load_history)
    if options.jobs == "auto" and options.gpus is None and job.machine.workers > 1:
        history = load_history(lambda warning: None)  # The run loads it again, and warns then.
        job = replace(job, machine=_within_memory(job.machine, history))
    caller = CommandContext(
        console=options.console,
        say=note,
        head_start=click.get_current_context().obj,
        meanwhile=partial(_import_ending, options),
    )
    return supervise(job, identity, caller)


def _import_ending(options: RunOptions) -> None:
    """Import what the end of the run needs while pytest starts, when it delays nobody."""
    importlib.import_module(".run_ending", __package__)
    if options.shard is None:  # The run will save its timings.
        importlib.import_module("...scheduler.results.save_timings", __package__)
        importlib.import_module("filelock")


def _within_memory(machine: Machine, history: History) -> Machine:
    """Reduce the number of workers until the tests' recorded memory peaks fit."""
    peaks = [timing.memory for timing in history.profile.tests.values() if timing.memory]
    limit = machine.memory or spare_memory()
    workers = workers_that_fit(peaks, limit, machine.workers)
    if workers < machine.workers:
        note(f"-j auto is {workers}, since the tests of more would not fit in {show_bytes(limit)}")
    return replace(machine, workers=workers)
