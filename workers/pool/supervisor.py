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
from ..protocol import Done
from ..runs.journal import AttemptLogs, Identity
from ..system import catching_signals
from .child import TICK_SECONDS, Child, Console, refusal
from .control import ControllerJob, NewLog, decode_news
from .head_start import HeadStart
from .job import Job
from .process import Exited, PytestProcess


@dataclass(frozen=True)
class Ending:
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


def supervise(job: Job, identity: Identity, caller: CommandContext) -> Ending:
    if job.needs_controller:
        return _supervise(job, identity, caller)
    # The pool and the engine are slow to import, and a controller has them in its own process.
    from .pool import WantsWorkers

    try:
        return _supervise(job, identity, caller)
    except WantsWorkers as wanted:
        caller.say(f"taking pytest's -n for -j {wanted.count}")
        machine = replace(job.machine, workers=wanted.count)
        return _supervise(replace(job, machine=machine), identity, caller)


def _supervise(job: Job, identity: Identity, caller: CommandContext) -> Ending:
    journal = AttemptLogs(identity, job.sharding)
    try:
        return _run(job, journal, caller)
    except ShardctlError as error:
        if job.sharding.awaits_merge:
            journal.note_false_start(error.message)
        raise


def _run(job: Job, journal: AttemptLogs, caller: CommandContext) -> Ending:
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as scratch,
        catching_signals() as signals,
    ):
        if job.needs_controller:
            done = _run_controller(ControllerJob(job, journal, Path(scratch)), caller, signals)
        else:
            done = _run_alone(job, journal, Path(scratch), caller, signals)
        if not journal.is_open:
            journal.open(None)
        journal.close(interrupted=bool(signals), status=done.status if done else 0)
    return Ending(journal.attempt, bool(signals), shown=done is not None)


def _run_alone(
    job: Job, journal: AttemptLogs, scratch: Path, caller: CommandContext, signals: list[int]
) -> Done | None:
    from .lone_worker import LoneWorker

    def load_history(warn: Warn) -> History:
        """The pool asks once, just after it has started a lone worker's process."""
        caller.meanwhile()
        return job.load_history(warn)

    own_job = replace(job, load_history=load_history)
    worker = LoneWorker(own_job, journal, scratch, caller.console, caller.say, caller.head_start)
    return worker.run(signals)


def _run_controller(job: ControllerJob, caller: CommandContext, signals: list[int]) -> Done | None:
    """The controller writes the logs. How it ends is known only here, and is added to them."""
    assert isinstance(job.log, AttemptLogs)
    child = Child(replace(job.launch(caller.console), head_start=caller.head_start), decode_news)
    controller = PytestProcess(child)
    logs: list[Path] = []
    problems: list[Problem] = []
    kill_at: float | None = None
    try:
        caller.meanwhile()
        while not controller.exited:
            child.wait(TICK_SECONDS)
            if signals and kill_at is None:
                from .pool import GRACE_SECONDS

                controller.interrupt()
                kill_at = now() + 2 * GRACE_SECONDS  # For its workers, and then for its reports.
            if kill_at is not None and (now() > kill_at or len(signals) > 1):
                controller.kill()
            for message in controller.poll():
                if isinstance(message, NewLog):
                    logs.append(Path(os.fsdecode(message.path)))
                elif isinstance(message, Exited) and message.problem:
                    problems.append(message.problem)
    finally:
        controller.kill()
        controller.poll()
    if controller.done is not None and controller.done.refusal:
        raise refusal(controller.done, child.output)
    job.log.take_over(logs)
    job.log.write(*problems)
    return controller.done
