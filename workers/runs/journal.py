"""The logs of one attempt. Their folder can depend on the plan, so early events wait for it."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...durations.errors import ShardctlError
from ...durations.secrets import Secrets, is_secret_name
from ...scheduler.digest import digest
from ...scheduler.planning.plan import ShardPlan
from ...scheduler.planning.share import Sharding, Share
from ...scheduler.results.events import (
    FORMAT,
    VERSION,
    Alive,
    Event,
    Finished,
    JobSignature,
    Problem,
    RunFlags,
    Started,
    Voided,
)
from ...scheduler.results.runlog import (
    Log,
    LogWriter,
    offering_another_folder,
    read_log,
    runs_folder,
)
from ...scheduler.results.runs import LOCAL_PREFIX, Attempt, SuiteRun
from ..clock import now
from ..text import clean
from .ci import Pipeline, find_pipeline
from .machine_speed import reference_seconds
from .signs_of_life import Silence
from .workspace import Code

_PASSING_VARIABLES = (
    "GITHUB_", "RUNNER_", "ACTIONS_", "INPUT_", "STATE_", "SHARDCTL_", "SHLVL", "OLDPWD", "_",
)  # fmt: skip
"""These differ between two steps of one CI job, or two calls in one step."""


@dataclass(frozen=True)
class Identity:
    """Which run an attempt belongs to, and where its logs go."""

    root: Path
    run_id: str | None = None
    """Without one: the CI system's, else one that the shards of a plan derive alike."""
    suite: str = ""
    profile: str = "cpu"
    arguments: Sequence[str] = ()
    resumed: bool = False
    since: float = field(default_factory=now)
    logs: Path | None = None
    """Another folder for the runs than the one under the root, which may be read-only."""
    code: Code = field(default_factory=Code)
    store_is_local: bool = True
    started_in: Path | None = None
    """pytest's starting folder, where a conftest.py may have left it since."""
    flags: RunFlags = field(default_factory=RunFlags)

    @property
    def runs(self) -> Path:
        return runs_folder(self.root, self.logs)


def path_for_log(path: Path | None, root: Path) -> str:
    return clean(os.path.relpath(path, root)) if path else ""


def new_writer_id() -> str:
    return uuid.uuid4().hex[:12]


def environment() -> str:
    return f"{sys.platform} {sys.implementation.cache_tag}"


def first_line(identity: Identity, **fields: Any) -> Started:
    """The start of a lead log, as far as this process knows it without a plan."""
    writer = new_writer_id()
    pipeline = find_pipeline()
    arguments = [clean(argument) for argument in identity.arguments]
    started = Started(
        format=FORMAT,
        version=VERSION,
        run=clean(identity.run_id or (pipeline.run_id if pipeline else "")),
        writer=writer,
        attempt=writer,
        time=identity.since,
        plan="",
        checkout="",
        commit=identity.code.commit,
        version_of_code=identity.code.version,
        job=_job_traits(identity, pipeline),
        arguments=Secrets.of_process(arguments).in_arguments(arguments),
        root=clean(str(identity.root)),
        folder=_starting_folder(identity),
        suite=clean(identity.suite),
        ci_attempt=pipeline.attempt if pipeline else 1,
        resumed=identity.resumed,
        profile=clean(identity.profile),
        host=platform.node(),
        environment=environment(),
        hash_seed=os.environ.get("PYTHONHASHSEED"),
        flags=identity.flags,
    )
    return replace(started, **fields)


def _starting_folder(identity: Identity) -> str:
    """From the root. A folder outside the project would mean nothing on another machine."""
    with contextlib.suppress(OSError, ValueError):
        folder = identity.started_in or Path.cwd()
        return clean("/".join(folder.relative_to(identity.root).parts))
    return ""


def _job_traits(identity: Identity, pipeline: Pipeline | None) -> JobSignature:
    if pipeline is None:
        return JobSignature()
    if not pipeline.counts_attempts:
        return JobSignature(clean(pipeline.job))
    variables = [
        clean(f"{name}={value}")
        for name, value in sorted(os.environ.items())
        if not (name.startswith(_PASSING_VARIABLES) or is_secret_name(name))
    ]
    workspace = identity.code.version.workspace if identity.code.version else platform.node()
    surroundings = digest(workspace, clean(sys.prefix), variables)
    return JobSignature(
        clean(pipeline.job), clean(f"{pipeline.run_id}/{pipeline.attempt}"), surroundings
    )


class AttemptLogs:
    def __init__(self, identity: Identity, sharding: Sharding) -> None:
        self.identity = identity
        index, count = sharding.place
        self.started = first_line(
            identity,
            shard=index,
            shards=count,
            runs_all=sharding.stands_in_for is not None,
            known_suites=sharding.known_suites,
            lane=sharding.own_lane,
            runner=sharding.runner,
            first_of_runner=sharding.runner is not None and sharding.is_first,
        )
        self.on_new_log: Callable[[Path], None] | None = None
        self._writers: list[LogWriter] = []
        self._early: list[Event] = []
        self._silence = Silence(self.started.time)

    @property
    def is_open(self) -> bool:
        return bool(self._writers)

    @property
    def attempt(self) -> Attempt:
        return Attempt([writer.log for writer in self._writers])

    def open(self, share: Share | None, **fields: Any) -> None:
        """Begin the lead log. There is no `share` if pytest never got as far as the walk."""
        if share is not None:
            fields = {**plan_fields(share, self.started), **fields}
        self.started = replace(self.started, **fields)
        self.started.run = self.started.run or self._local_id()
        with offering_another_folder():
            self._begin(self.started)
        if share is not None:
            self.write(share.walked())
            if self.started.shards > 1 or self.started.lane:
                share.plan.save(plan_path(self._writers[0].log))
        self.write(*self._early)

    def open_worker(self, **fields: Any) -> LogWriter:
        """`fields` has the `writer`, and whatever else differs from the lead log's first line."""
        return self._begin(replace(self.started, **fields))

    def take_over(self, paths: Sequence[Path]) -> None:
        """Go on with the logs that another process has written, the lead log first."""
        self._writers = [LogWriter(read_log(path)) for path in paths]
        if self._writers:
            self.started = self._writers[0].log.started

    def withdraw(self, writer: str, voided: Voided) -> None:
        next(each for each in self._writers if each.log.started.writer == writer).write(voided)

    def write(self, *events: Event) -> None:
        """Add to the lead log."""
        for event in events:
            if self._writers:
                self._writers[0].write(event)
            else:
                self._early.append(event)

    def show_life(self) -> None:
        """Call it often while tests run. SIGKILL leaves no chance to log when it came."""
        moment = now()
        if not (self.is_open and self._silence.is_time_to_look(moment)):
            return
        events = sum(len(writer.log.events) for writer in self._writers)
        if self._silence.needs_sign(moment, events):
            self.write(Alive(time=moment))

    def close(self, *, interrupted: bool = False, status: int = 0) -> None:
        """`status` is the exit status of the pytest whose plugins have seen all the reports."""
        if self._is_unexplained_failure(status):
            self.write(Problem(message="pytest exited with code 1 although no test failed"))
        end = now()
        reference = reference_seconds(end - self.started.time)
        self.write(Finished(time=end, interrupted=interrupted, reference_seconds=reference))
        for writer in self._writers:
            writer.close()

    def note_false_start(self, reason: str) -> None:
        """Where nobody names the builds, the shard's log of an earlier one would answer for it."""
        if self.is_open or self.started.run:
            return
        with contextlib.suppress(ShardctlError):
            self.open(None)
            self.write(Problem(message="a shard did not start", detail=reason, failure=False))
            self.close()

    def amend(self, *events: Event) -> None:
        """Add to a closed lead log."""
        self.write(*events)
        self._writers[0].close()

    def _is_unexplained_failure(self, status: int) -> bool:
        # Imported late, since a journal is made before pytest starts, and in xdist's controller.
        from ...scheduler.results.verdict import ExitCode, judge

        if status != ExitCode.FAILED:
            return False
        verdict = judge(SuiteRun([self.attempt]), whole_run=False)
        return verdict.code != ExitCode.FAILED

    def _begin(self, started: Started) -> LogWriter:
        self._writers.append(LogWriter.begin(self.identity.runs, started))
        if self.on_new_log is not None:
            self.on_new_log(self._writers[-1].path)
        return self._writers[-1]

    def _local_id(self) -> str:
        started = self.started
        if (started.shards == 1 and not started.lane) or not started.plan:
            moment = datetime.fromtimestamp(started.time, UTC)
            return f"{LOCAL_PREFIX}{moment:%Y%m%d-%H%M%S}-{started.writer[:4]}"
        version = started.version_of_code.digest if started.version_of_code else ""
        plan = started.plan
        if started.lane:  # The two lanes of a suite have a plan each, and belong to one run.
            plan = ""
        elif not self.identity.store_is_local:  # So does a shard that cannot reach the store.
            plan = f"{started.shards} shards"
        parts = (
            plan,
            "" if started.runner else started.checkout,  # Runners may see different test files.
            version,
            started.selection,
            started.suite,
        )
        return LOCAL_PREFIX + digest(*parts)[:12]


def plan_path(log: Log) -> Path:
    """Where a run keeps the plan of a log, for ``--resume``."""
    return log.path.with_name(f"plan-{digest(log.started.plan)[:12]}.json")


def plan_fields(share: Share, started: Started) -> dict[str, Any]:
    """What the first line of a log gains once there is a plan."""
    plan, walk = share.plan, share.walk
    index, count = share.sharding.place
    return {
        "plan": plan.digest,
        "checkout": walk.checkout,
        "job": replace(started.job, options=walk.own_options),
        "selection": walk.selection,
        "seeds": walk.seeds,
        "flags": replace(started.flags, keep=started.flags.keep or plan.rules.keep),
        "shard": index,
        "shards": count,
        "lane": plan.rules.lane,
        "other_lane": plan.other_lane,
        "untimed": _is_untimed(plan),
        "predicted": plan.shards[share.sharding.index - 1].seconds,
        "lower_bound": plan.lower_bound,
    }


def _is_untimed(plan: ShardPlan) -> bool:
    if plan.rules.lane is None or not plan.guessed.tests:
        return False
    # A fast lane that was planned without any timings has the slow tests too.
    known = sum(len(shard.tests) for shard in plan.shards) - plan.guessed.tests
    return plan.rules.lane == "slow" or known <= 0
