"""Running a job to its end on this machine, as plain pytest or under xdist's controller."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError
from ...scheduler.results.events import Problem
from ...scheduler.results.runs import Attempt
from ..clock import now
from ..protocol import Done
from ..runs.journal import Identity, Journal
from ..system import catching_signals
from .child import TICK_SECONDS, Child, Console, refusal
from .control import ControllerJob, NewLog, decode_news
from .job import Job
from .lone_worker import LoneWorker
from .pool import GRACE_SECONDS
from .process import Exited, PytestProcess


@dataclass(frozen=True)
class Ending:
    attempt: Attempt
    interrupted: bool
    shown: bool
    """pytest has printed the failures itself."""


def supervise(job: Job, identity: Identity, console: Console, say: Callable[[str], None]) -> Ending:
    journal = Journal(identity, job.sharding)
    try:
        return _supervise(job, journal, console, say)
    except ShardctlError as error:
        if job.sharding.awaits_merge:
            journal.note_false_start(error.message)
        raise


def _supervise(job: Job, journal: Journal, console: Console, say: Callable[[str], None]) -> Ending:
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as scratch,
        catching_signals() as signals,
    ):
        if job.needs_controller:
            done = _run_controller(ControllerJob(job, journal, Path(scratch)), console, signals)
        else:
            done = LoneWorker(job, journal, Path(scratch), console, say).run(signals)
        if not journal.is_open:
            journal.open(None)
        journal.close(interrupted=bool(signals), status=done.status if done else 0)
    return Ending(journal.attempt, bool(signals), shown=done is not None)


def _run_controller(job: ControllerJob, console: Console, signals: list[int]) -> Done | None:
    """The controller writes the logs. How it ends is known only here, and is added to them."""
    assert isinstance(job.log, Journal)
    child = Child(job.launch(console), decode_news)
    controller = PytestProcess(child)
    logs: list[Path] = []
    problems: list[Problem] = []
    kill_at: float | None = None
    try:
        while not controller.exited:
            child.wait(TICK_SECONDS)
            if signals and kill_at is None:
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
