"""The options of ``shardctl run``, checked and turned into a job."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...durations.quarantine import Quarantine
from ...durations.settings.runners import Runner
from ...durations.store.location import StoreLocation
from ...scheduler.engine.catalog import Isolate
from ...scheduler.planning.plan import Keep, load_plan
from ...scheduler.planning.share import Sharding, parse_shard
from ...scheduler.results.events import Lane, RunFlags
from ...workers.bundled import arguments_for
from ...workers.gpu.runner_check import check_runner
from ...workers.pool.child import Console
from ...workers.pool.job import Job, Machine, WeighRisks
from ...workers.pool.machines import machine_for
from ...workers.runs.attempt_logs import RunIdentity, path_for_log
from ...workers.runs.ci import describe_shard, find_shard
from ...workers.runs.timings import FetchedTimings, fetch_timings
from ...workers.runs.workspace import CodeState, running_tests
from ..options.command_line import was_started_as_module
from ..output.terminal import note, warn


@dataclass(frozen=True)
class RunOptions:
    """One field for each option. The command's help says what they mean."""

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
        """The stream for pytest's own output. JSON and Markdown need stdout to themselves."""
        return "stdout" if self.output == "text" else "stderr"

    def pytest_arguments(self) -> list[str]:
        return arguments_for(self.arguments, kernels=self.kernels, op_traces=self.op_traces)

    def flags(self, root: Path) -> RunFlags:
        """Return the flags that go into the run's logs, so that ``rerun`` can apply them again."""
        return RunFlags(
            timeout=self.timeout or None,
            retries=self.retries,
            keep=self.keep,
            isolate=self.isolate,
            recycle_after=self.recycle_after,
            collect_all=self.collect == "all",
            quarantine=path_for_log(self.quarantine, root),
        )

    def running_tests(self, root: Path, logs: Path | None) -> AbstractContextManager[CodeState]:
        """Return a context to run the tests in, which gives the version of the code."""
        is_bundled = self.kernels or bool(self.op_traces)
        return running_tests(root, logs, self.store, is_bundled=is_bundled)

    def fetch_timings(self, sharding: Sharding, identity: RunIdentity) -> FetchedTimings:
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

    def risk_weigher(self, identity: RunIdentity) -> WeighRisks | None:
        """Return the function by which ``--failures-first`` rates the tests, if it applies."""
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

    @property
    def most_failures(self) -> int:
        """The number of failures after which the run stops, or 0 for no limit."""
        if self.exitfirst:
            return 1
        return self.maxfail or 0

    def stop_arguments(self) -> list[str]:
        """Return the pytest arguments that stand for ``-x`` and ``--maxfail``."""
        return [f"--maxfail={self.most_failures}"] if self.most_failures else []

    def sharding(self) -> Sharding:
        """Return the part of the suite that this command runs."""
        index, count = 1, 1
        if self.shard == "auto":
            system, index, count = find_shard()
            note(describe_shard(system, index, count))
        elif self.shard is not None:
            index, count = parse_shard(self.shard)
        plan = load_plan(self.plan) if self.plan else None
        return replace(
            self.unsharded(),
            index=index,
            count=count,
            plan=plan,
            awaits_merge=self.shard is not None,
        )

    def unsharded(self) -> Sharding:
        """Return the whole suite, or its lane, as a single shard."""
        return Sharding(
            keep=self.keep,
            lane=self.lane,
            slow_threshold=self.slow_threshold,
            collect_all=self.collect == "all",
        )

    def machine(self, runner: Runner | None = None) -> Machine:
        """Return the workers to start. `runner` is the kind of machine that the plan expects.

        Raise an error if this machine lacks the runner's GPUs.
        """
        if runner is None:
            machine = machine_for(
                self.jobs, self.gpus, self.workers_per_gpu, self.profile, warn=warn
            )
        else:
            machine = self._machine_of_runner(runner)
            check_runner(runner, machine.devices)
        return replace(machine, memory=self.memory or 0)

    def _machine_of_runner(self, runner: Runner) -> Machine:
        # All jobs of a CI matrix share one command line, so a runner without GPUs ignores --gpus.
        gpus = self.gpus if runner.gpus else None
        workers_per_gpu = self.workers_per_gpu if runner.gpus else None
        jobs = self.jobs
        if runner.workers > 1 and jobs is None and workers_per_gpu is None:
            jobs = str(runner.workers)
            if runner.gpus and gpus is None:
                gpus = "auto"
        return machine_for(jobs, gpus, workers_per_gpu, runner.profile, warn=warn)

    def job(self) -> Job:
        """Return the job without its arguments and history, which also depend on earlier logs."""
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
            cwd_first=was_started_as_module(),
            debug=self.debug,
        )
