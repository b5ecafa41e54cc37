"""Running a job to its end on this machine, as plain pytest or under xdist's controller."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ...durations.errors import ShardctlError, Warn
from ...durations.estimates.history import History
from ...scheduler.results.events import Problem
from ...scheduler.results.runs import Attempt
from ..clock import now
from ..protocol import SessionDone
from ..runs.attempt_logs import AttemptLogs, RunIdentity
from ..system import catching_signals
from .child import TICK_SECONDS, ChildConnection, Console, start_error
from .controller_job import ControllerJob, NewLog, decode_controller_message
from .head_start import HeadStart
from .job import Job
from .process import Exited, PytestProcess


@dataclass(frozen=True)
class SupervisedResult:
    """How a supervised job has ended."""

    attempt: Attempt
    interrupted: bool
    shown: bool
    """pytest has printed the failures itself."""


@dataclass(frozen=True, kw_only=True)
class CommandContext:
    """What a supervisor needs of the command that runs it."""

    console: Console
    say: Callable[[str], None]
    head_start: HeadStart | None
    meanwhile: Callable[[], None]
    """Called once pytest's process exists, when the supervisor would only wait for it."""


def supervise(job: Job, identity: RunIdentity, context: CommandContext) -> SupervisedResult:
    """Run a job and write its logs. It starts anew with more workers if pytest's -n asks so."""
    if job.needs_controller:
        return _run_attempt(job, identity, context)
    # The pool and the engine are slow to import, and a controller has them in its own process.
    from .pool import WantsWorkers

    try:
        return _run_attempt(job, identity, context)
    except WantsWorkers as wanted:
        context.say(f"taking pytest's -n for -j {wanted.count}")
        machine = replace(job.machine, workers=wanted.count)
        return _run_attempt(replace(job, machine=machine), identity, context)


def _run_attempt(job: Job, identity: RunIdentity, context: CommandContext) -> SupervisedResult:
    logs = AttemptLogs(identity, job.sharding)
    try:
        return _run(job, logs, context)
    except ShardctlError as error:
        if job.sharding.awaits_merge:
            logs.note_false_start(error.message)
        raise


def _run(job: Job, logs: AttemptLogs, context: CommandContext) -> SupervisedResult:
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as scratch,
        catching_signals() as signals,
    ):
        if job.needs_controller:
            done = _run_controller(ControllerJob(job, logs, Path(scratch)), context, signals)
        else:
            done = _run_alone(job, logs, Path(scratch), context, signals)
        if not logs.is_open:
            logs.open(None)
        logs.close(interrupted=bool(signals), status=done.status if done else 0)
    return SupervisedResult(logs.attempt, bool(signals), shown=done is not None)


def _run_alone(
    job: Job, logs: AttemptLogs, scratch: Path, context: CommandContext, signals: list[int]
) -> SessionDone | None:
    from .lone_worker import LoneWorker  # It imports the pool: see `supervise`.

    def load_history(warn: Warn) -> History:
        """The pool asks once, just after it has started a lone worker's process."""
        context.meanwhile()
        return job.load_history(warn)

    own_job = replace(job, load_history=load_history)
    worker = LoneWorker(own_job, logs, scratch, context.console, context.say, context.head_start)
    return worker.run(signals)


def _run_controller(
    job: ControllerJob, context: CommandContext, signals: list[int]
) -> SessionDone | None:
    """The controller writes the logs. How it ends is known only here, and is added to them."""
    assert isinstance(job.log, AttemptLogs)
    launch = replace(job.launch(context.console), head_start=context.head_start)
    child = ChildConnection(launch, decode_controller_message)
    controller = PytestProcess(child)
    log_paths: list[Path] = []
    problems: list[Problem] = []
    kill_at: float | None = None
    try:
        context.meanwhile()
        while not controller.exited:
            child.wait(TICK_SECONDS)
            if signals and kill_at is None:
                from .pool import GRACE_SECONDS  # Imported late, as in `supervise`.

                controller.interrupt()
                kill_at = now() + 2 * GRACE_SECONDS  # For its workers, and then for its reports.
            if kill_at is not None and (now() > kill_at or len(signals) > 1):
                controller.kill()
            for message in controller.poll():
                if isinstance(message, NewLog):
                    log_paths.append(Path(os.fsdecode(message.path)))
                elif isinstance(message, Exited) and message.problem:
                    problems.append(message.problem)
    finally:
        controller.kill()
        controller.poll()
    if controller.done is not None and controller.done.refusal:
        raise start_error(controller.done, child.output)
    job.log.take_over(log_paths)
    job.log.write(*problems)
    return controller.done
