"""Running a job to its end: the loop around a pool, signals, and reports on all its workers."""

from __future__ import annotations

import contextlib
import signal
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...durations.history import History
from ...scheduler.results.events import Problem
from ...scheduler.results.progress import Observer
from ...scheduler.results.runs import Attempt, Run
from ...scheduler.results.verdict import judge
from ..clock import now
from ..exits import NO_TESTS, OK
from ..protocol import Hello
from ..runs.journal import Identity, Journal
from ..system import stop_signals
from .job import Job
from .pool import Pool
from .worker import Exited, Launch, Worker, messages, wait_for

TICK_SECONDS = 0.1
GRACE_SECONDS = 5.0
"""How long interrupted workers get to tear their fixtures down."""


@dataclass(frozen=True)
class Ending:
    attempt: Attempt
    interrupted: bool
    shown: bool
    """pytest has printed every failure itself. A process that dies prints none of its own."""
    warnings: list[str]
    """pytest's warnings, once each."""
    coverage: str
    """pytest-cov's report, if no process has printed it."""


def supervise(
    job: Job, identity: Identity, history: Callable[[], History], observer: Observer
) -> Ending:
    """Run a job. `history` is called once, while the workers start."""
    journal = Journal(identity, shard=job.sharding.index, shards=job.sharding.count)
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as scratch,
        catching_signals() as signals,
    ):
        pool = Pool(job, history, journal, observer, Path(scratch))
        try:
            pool.start()
            _drive(pool, observer, signals)
        finally:
            for worker in pool.workers:
                worker.kill()
                worker.poll()
        if not journal.is_open:
            journal.open(None)
        launch = None if signals else pool.launcher.coverage_launch()
        coverage = _report_coverage(launch, journal, signals) if launch else ""
        journal.close(interrupted=bool(signals))
    shown = job.console is not None and not pool.disorderly
    if pool.hello and pool.hello.junit and not (shown and pool.launcher.started == 1):
        from ...scheduler.results.junit import write_junit

        verdict = judge(Run([journal.attempt]), whole_run=False)
        write_junit(Path(pool.hello.junit), [verdict])
    return Ending(journal.attempt, bool(signals), shown, list(pool.warnings), coverage)


@contextlib.contextmanager
def catching_signals() -> Iterator[list[int]]:
    """A list that grows with each Ctrl-C, SIGTERM and SIGHUP."""
    caught: list[int] = []
    numbers = stop_signals()
    before = [signal.signal(each, lambda number, _: caught.append(number)) for each in numbers]
    try:
        yield caught
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _drive(pool: Pool, observer: Observer, signals: list[int]) -> None:
    next_tick, signalled = now(), False
    deadline: float | None = None
    while not pool.finished:
        ready = wait_for(pool.workers, next_tick - now())
        if now() >= next_tick:
            ready, next_tick = pool.workers, now() + TICK_SECONDS
            observer.progress(pool.progress())
        if signals and not signalled:
            pool.stop()
            signalled, deadline = True, None
        if pool.stopping and deadline is None:
            deadline = now() + GRACE_SECONDS
        if deadline is not None and (now() > deadline or len(signals) > 1):
            for worker in pool.workers:
                # After -x, only a test that takes no notice is killed; a teardown may take long.
                if signals or (worker.running and worker.leaving is None):
                    worker.kill()
        pool.step(ready)


def _report_coverage(launch: Launch, journal: Journal, signals: list[int]) -> str:
    worker = Worker(launch)
    for message in messages(worker, until=lambda: bool(signals)):
        if isinstance(message, Hello):
            worker.stop()
        elif isinstance(message, Exited) and message.code not in (OK, NO_TESTS):
            lines = [line for line in worker.output.splitlines() if "Coverage failure" in line]
            cause = lines[0].removeprefix("ERROR: ") if lines else "the coverage report failed"
            journal.write(Problem(message=cause, detail="" if lines else worker.output))
    return worker.leaving.coverage_report if worker.leaving else ""
