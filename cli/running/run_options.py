"""The options of ``shardctl run``, checked and turned into a job."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...durations.quarantine import Quarantine
from ...durations.settings.runners import Runner
from ...durations.store.location import StoreLocation
from ...scheduler.engine.catalog import Isolate
from ...scheduler.planning.plan import Keep, load_plan
from ...scheduler.planning.share import Sharding, parse_shard
from ...scheduler.results.events import Lane, RunFlags
from ...scheduler.results.runlog import Log
from ...workers.bundled import arguments_for
from ...workers.gpu.runner_check import check_runner
from ...workers.pool.child import Console
from ...workers.pool.job import Job, Machine, WeighRisks
from ...workers.pool.machines import machine_for
from ...workers.runs.ci import describe_shard, find_shard
from ...workers.runs.journal import Identity, path_for_log
from ...workers.runs.timings import Fetched, fetch_timings, record
from ...workers.runs.workspace import Code, running_tests
from ..output.terminal import note, warn

if TYPE_CHECKING:
    from ...scheduler.results.verdict import Verdict


@dataclass(frozen=True)
class RunOptions:
    shard: str | None
    plan: Path | None
    jobs: str | None
    gpus: str | None
    workers_per_gpu: int | None
    memory: int | None
    retries: int
    timeout: float | None
    exitfirst: bool
    maxfail: int | None
    failures_first: bool
    base: str | None
    isolate: Isolate | None
    recycle_after: int | None
    resume: bool
    replay: Path | None
    quarantine: Path | None
    collect: str
    redis: str | None
    join: bool
    wait: float
    lease: float
    run_id: str | None
    suite: str | None
    profile: str | None
    store: StoreLocation
    durations: Path | None
    select: str | None
    keep: Keep | None
    lane: Lane | None
    slow_threshold: float
    debug: bool
    junit: Path | None
    output: str
    kernels: bool
    op_traces: tuple[Path, ...]
    arguments: tuple[str, ...]
    no_update: bool

    @property
    def console(self) -> Console:
        """Where pytest's own output goes: out of the way of JSON or Markdown."""
        return "stdout" if self.output == "text" else "stderr"

    def pytest_arguments(self) -> list[str]:
        return arguments_for(self.arguments, kernels=self.kernels, op_traces=self.op_traces)

    def flags(self, root: Path) -> RunFlags:
        return RunFlags(
            timeout=self.timeout or None,
            retries=self.retries,
            keep=self.keep,
            isolate=self.isolate,
            recycle_after=self.recycle_after,
            collect_all=self.collect == "all",
            quarantine=path_for_log(self.quarantine, root),
        )

    def running_tests(self, root: Path, logs: Path | None) -> AbstractContextManager[Code]:
        is_bundled = self.kernels or bool(self.op_traces)
        return running_tests(root, logs, self.store, is_bundled=is_bundled)

    def fetch_timings(self, sharding: Sharding, identity: Identity) -> Fetched:
        fetched = fetch_timings(
            self.store,
            sharding,
            identity.root,
            run_id=identity.run_id,
            has_durations=self.durations is not None,
            no_update=self.no_update,
            names_suite=bool(identity.suite),
        )
        for warning in fetched.warnings:
            warn(warning)
        return fetched

    def save_timings(self, verdict: Verdict) -> None:
        from ...scheduler.results.save_timings import measure  # A shard only reads timings.

        if self.no_update:
            return
        for warning in record(self.store, measure(verdict)):
            warn(warning)

    def save_measurements(self, verdict: Verdict) -> None:
        from ..verdicts.reporting import save_measurements

        if not self.no_update:
            save_measurements(self.store, [verdict])

    def risk_weigher(self, identity: Identity) -> WeighRisks | None:
        if not self.failures_first:
            return None
        if identity.code.commit is None:
            note("failures first: git has no commit of these tests, so they run in the usual order")
            return None
        from ...durations.reach import reach_path
        from ...workers.risk.base import named_base
        from ...workers.risk.evidence import RiskSources, weigh_risks

        root = identity.root
        base = named_base(root, self.base, warn)
        return partial(weigh_risks, RiskSources(root, reach_path(root, identity.logs), base))

    def save_traces(self, identity: Identity, logs: Sequence[Log]) -> None:
        if self.failures_first and not self.no_update:
            from ...workers.risk.saving import save_traces

            save_traces(logs, identity.root, identity.logs, warn)

    @property
    def most_failures(self) -> int:
        """0 for no limit."""
        return 1 if self.exitfirst else self.maxfail or 0

    def stop_arguments(self) -> list[str]:
        return [f"--maxfail={self.most_failures}"] if self.most_failures else []

    def sharding(self) -> Sharding:
        index, count = 1, 1
        if self.shard == "auto":
            system, index, count = find_shard()
            note(describe_shard(system, index, count))
        elif self.shard is not None:
            index, count = parse_shard(self.shard)
        plan = load_plan(self.plan) if self.plan else None
        return replace(
            self.whole(), index=index, count=count, plan=plan, awaits_merge=self.shard is not None
        )

    def whole(self) -> Sharding:
        """The suite, or its lane, in one piece."""
        return Sharding(
            keep=self.keep,
            lane=self.lane,
            slow_threshold=self.slow_threshold,
            collect_all=self.collect == "all",
        )

    def machine(self, runner: Runner | None = None) -> Machine:
        """The workers for a shard of this runner. A machine without its GPUs is refused."""
        jobs, gpus, per_gpu = self.jobs, self.gpus, self.workers_per_gpu
        if runner is not None and not runner.gpus:  # One command serves all runners of a matrix.
            gpus, per_gpu = None, None
        if runner is not None and runner.workers > 1 and jobs is None and per_gpu is None:
            jobs = str(runner.workers)
            if runner.gpus and gpus is None:
                gpus = "auto"
        profile = self.profile if runner is None else runner.profile
        machine = machine_for(jobs, gpus, per_gpu, profile, warn=warn)
        if runner is not None:
            check_runner(runner, machine.devices)
        return replace(machine, memory=self.memory or 0)

    def job(self) -> Job:
        """All but the arguments and the history, which also depend on earlier logs."""
        sharding = self.sharding()
        return Job(
            sharding=sharding,
            machine=self.machine(sharding.runner),
            announces_failures=self.failures_first,
            retries=self.retries,
            timeout=self.timeout or None,
            isolate=self.isolate,
            recycle_after=self.recycle_after,
            quarantine=Quarantine(self.quarantine) if self.quarantine else (),
            adopt_xdist=self.jobs is None and self.gpus is None,
            cwd_first=Path(sys.argv[0]).name == "__main__.py",
            debug=self.debug,
        )
