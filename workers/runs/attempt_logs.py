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
from ...durations.secrets import Secrets
from ...scheduler.digest import digest
from ...scheduler.planning.share import Sharding, Share
from ...scheduler.results.events import (
    FORMAT,
    VERSION,
    Alive,
    Event,
    Finished,
    Problem,
    RunFlags,
    Started,
    Voided,
)
from ...scheduler.results.runlog import (
    LogWriter,
    offering_another_folder,
    read_log,
    runs_folder,
)
from ...scheduler.results.runs import LOCAL_PREFIX, Attempt, SuiteRun
from ..clock import now
from ..text import clean
from .ci import find_pipeline
from .job_signature import job_signature
from .logged_plan import plan_fields, plan_path
from .machine_speed import reference_seconds
from .signs_of_life import Silence
from .workspace import CodeState


@dataclass(frozen=True)
class RunIdentity:
    """Which run an attempt belongs to, and where its logs go."""

    root: Path
    run_id: str | None = None
    """If None, the CI system's id is used, or else one that all shards of a plan derive alike."""
    suite: str = ""
    profile: str = "cpu"
    arguments: Sequence[str] = ()
    resumed: bool = False
    since: float = field(default_factory=now)
    logs: Path | None = None
    """The folder for the runs, if not the usual one under the root, which may be read-only."""
    code: CodeState = field(default_factory=CodeState)
    store_is_local: bool = True
    started_in: Path | None = None
    """The folder that pytest started in. A conftest.py may have changed the current one since."""
    flags: RunFlags = field(default_factory=RunFlags)

    @property
    def runs(self) -> Path:
        return runs_folder(self.root, self.logs)


def path_for_log(path: Path | None, root: Path) -> str:
    """A path as a log holds it: from the root, so that it is valid in any checkout."""
    return clean(os.path.relpath(path, root)) if path else ""


def new_writer_id() -> str:
    return uuid.uuid4().hex[:12]


def python_environment() -> str:
    """The system and the Python version, such as ``linux cpython-312``."""
    return f"{sys.platform} {sys.implementation.cache_tag}"


def first_line(identity: RunIdentity, **fields: Any) -> Started:
    """The start of a lead log, as far as this process knows it without a plan."""
    writer = new_writer_id()
    pipeline = find_pipeline()
    run_id = identity.run_id
    if not run_id and pipeline is not None:
        run_id = pipeline.run_id
    arguments = [clean(argument) for argument in identity.arguments]
    started = Started(
        format=FORMAT,
        version=VERSION,
        run=clean(run_id or ""),
        writer=writer,
        attempt=writer,
        time=identity.since,
        plan="",
        checkout="",
        commit=identity.code.commit,
        version_of_code=identity.code.version,
        job=job_signature(pipeline, identity.code.version),
        arguments=Secrets.of_process(arguments).in_arguments(arguments),
        root=clean(str(identity.root)),
        folder=_starting_folder(identity),
        suite=clean(identity.suite),
        ci_attempt=pipeline.attempt if pipeline else 1,
        resumed=identity.resumed,
        profile=clean(identity.profile),
        host=platform.node(),
        environment=python_environment(),
        hash_seed=os.environ.get("PYTHONHASHSEED"),
        flags=identity.flags,
    )
    return replace(started, **fields)


def _starting_folder(identity: RunIdentity) -> str:
    """The folder from the root, or "" if it is outside, which means nothing on other machines."""
    with contextlib.suppress(OSError, ValueError):
        folder = identity.started_in or Path.cwd()
        return clean("/".join(folder.relative_to(identity.root).parts))
    return ""


class AttemptLogs:
    """The writers of an attempt's lead log, and of one further log for each process."""

    def __init__(self, identity: RunIdentity, sharding: Sharding) -> None:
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
        """The lead log's comes first."""
        self._early: list[Event] = []
        """The lead log's events from before `open`."""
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
        """Add to the log with this writer id that some of its results do not count."""
        writers = {log_writer.log.started.writer: log_writer for log_writer in self._writers}
        writers[writer].write(voided)

    def write(self, *events: Event) -> None:
        """Add to the lead log."""
        for event in events:
            if self._writers:
                self._writers[0].write(event)
            else:
                self._early.append(event)

    def show_life(self) -> None:
        """Log the time if the logs have long been silent. Call this often while tests run.

        A shard that gets SIGKILL has no chance to log when that happened.
        """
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
        """Leave a log for a shard that could not start, if the run has no id.

        Otherwise ``merge`` would take the shard's log from an earlier build for this one's.
        """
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
        # Imported late, since this object is made before pytest starts, and in xdist's controller.
        from ...scheduler.results.verdict import ExitCode, judge

        if status != ExitCode.FAILED:
            return False
        verdict = judge(SuiteRun([self.attempt]), whole_run=False)
        return verdict.code != ExitCode.FAILED

    def _begin(self, started: Started) -> LogWriter:
        writer = LogWriter.begin(self.identity.runs, started)
        self._writers.append(writer)
        if self.on_new_log is not None:
            self.on_new_log(writer.path)
        return writer

    def _local_id(self) -> str:
        """An id for a run that nobody has named."""
        started = self.started
        is_whole_run = started.shards == 1 and not started.lane
        if is_whole_run or not started.plan:
            moment = datetime.fromtimestamp(started.time, UTC)
            return f"{LOCAL_PREFIX}{moment:%Y%m%d-%H%M%S}-{started.writer[:4]}"
        # The id is made only of what all shards of the run have in common.
        if started.lane:  # The two lanes of a suite have a plan each, and belong to one run.
            plan = ""
        elif not self.identity.store_is_local:  # A shard that cannot reach it has its own plan.
            plan = f"{started.shards} shards"
        else:
            plan = started.plan
        checkout = "" if started.runner else started.checkout  # Runners may see other test files.
        version = started.version_of_code.digest if started.version_of_code else ""
        return LOCAL_PREFIX + digest(plan, checkout, version, started.selection, started.suite)[:12]
