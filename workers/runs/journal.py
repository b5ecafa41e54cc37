"""The logs of one attempt. Their folder can depend on the plan, so early events wait for it."""

from __future__ import annotations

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

from ...scheduler.digest import digest
from ...scheduler.planning.share import Share
from ...scheduler.results.events import FORMAT, VERSION, Event, Finished, Problem, Started, Voided
from ...scheduler.results.runlog import (
    Log,
    LogWriter,
    offering_another_folder,
    read_log,
    runs_folder,
)
from ...scheduler.results.runs import LOCAL_PREFIX, Attempt, Run
from ...scheduler.results.verdict import ExitCode, judge
from ..clock import now
from ..text import clean
from .checkout import edits_of
from .ci import find_pipeline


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

    @property
    def runs(self) -> Path:
        return runs_folder(self.root, self.logs)


def new_writer_id() -> str:
    return uuid.uuid4().hex[:12]


def environment() -> str:
    return f"{sys.platform} {sys.implementation.cache_tag}"


def first_line(identity: Identity, **fields: Any) -> Started:
    """The start of a lead log, as far as this process knows it without a plan."""
    writer = new_writer_id()
    pipeline = find_pipeline()
    started = Started(
        format=FORMAT,
        version=VERSION,
        run=clean(identity.run_id or (pipeline.run_id if pipeline else "")),
        writer=writer,
        attempt=writer,
        time=identity.since,
        plan="",
        checkout="",
        arguments=[clean(argument) for argument in identity.arguments],
        suite=clean(identity.suite),
        ci_attempt=pipeline.attempt if pipeline else 1,
        resumed=identity.resumed,
        profile=clean(identity.profile),
        host=platform.node(),
        environment=environment(),
        hash_seed=os.environ.get("PYTHONHASHSEED"),
    )
    return replace(started, **fields)


class Journal:
    def __init__(self, identity: Identity, **fields: Any) -> None:
        self.identity = identity
        self.started = first_line(identity, **fields)
        self.on_new_log: Callable[[Path], None] | None = None
        self._writers: list[LogWriter] = []
        self._early: list[Event] = []

    @property
    def is_open(self) -> bool:
        return bool(self._writers)

    @property
    def attempt(self) -> Attempt:
        return Attempt([writer.log for writer in self._writers])

    def open(self, share: Share | None, **fields: Any) -> None:
        """Begin the lead log. There is no `share` if pytest never got as far as the walk."""
        if share is not None:
            fields = {**_plan_fields(share), **fields}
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

    def close(self, *, interrupted: bool = False, status: int = 0) -> None:
        """`status` is the exit status of the pytest whose plugins have seen all the reports."""
        if status == ExitCode.FAILED and not self._shows_a_failure():
            self.write(Problem(message="pytest exited with code 1 although no test failed"))
        self.write(Finished(time=now(), interrupted=interrupted))
        for writer in self._writers:
            writer.close()

    def amend(self, problem: Problem) -> None:
        """Add to a closed log."""
        self.take_over([writer.path for writer in self._writers])
        self.write(problem)
        self.close()

    def _shows_a_failure(self) -> bool:
        verdict = judge(Run([self.attempt]), whole_run=False)
        return verdict.code == ExitCode.FAILED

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
        edits = edits_of(self.identity.root) if started.commit else ""
        # The two lanes of a suite have a plan each, and belong to one run.
        parts = (
            "" if started.lane else started.plan,
            started.checkout,
            edits,
            started.selection,
            started.suite,
        )
        return LOCAL_PREFIX + digest(*parts)[:12]


def plan_path(log: Log) -> Path:
    """Where a run keeps the plan of a log, for ``--resume``."""
    return log.path.with_name(f"plan-{digest(log.started.plan)[:12]}.json")


def _plan_fields(share: Share) -> dict[str, Any]:
    plan, walk = share.plan, share.walk
    return {
        "plan": plan.digest,
        "checkout": walk.checkout,
        "commit": walk.commit,
        "selection": walk.selection,
        "shard": share.sharding.index,
        "shards": share.sharding.count,
        "lane": plan.rules.lane,
        "other_lane": plan.other_lane,
        "predicted": plan.shards[share.sharding.index - 1].seconds,
        "lower_bound": plan.lower_bound,
    }
