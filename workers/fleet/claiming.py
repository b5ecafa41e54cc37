"""Getting batches from RQ for the workers of one machine, and telling RQ how each has ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from ...scheduler.engine.batches import Batch, pieces
from ...scheduler.engine.catalog import SECOND_VIEW_SECONDS
from ...scheduler.engine.shared_queue import BatchRequest
from ...scheduler.engine.tasks import Task
from ...scheduler.results.events import NO_VERDICT, Problem, TryResult
from .exchange import Work
from .host import WorkerHost
from .membership import Holder, LostClaim, Membership, MemberUpdate
from .on_rq.jobs import MOST_LOSSES, BatchJob
from .on_rq.worker import RqWorker
from .planning import FleetPlanner
from .records import StreamEntry, Unreadable
from .routing import choose_queue

_WAIT_SECONDS = 0.1


@dataclass
class _Postponed:
    """A planning job that waits for a second process's view."""

    job: str
    log: str
    until: float


class Claimer:
    """It serves one membership. Its work on a job is done in the thread of the job's RQ worker."""

    def __init__(
        self,
        host: WorkerHost,
        membership: Membership,
        deliver: Callable[[BatchRequest, Work], None],
    ) -> None:
        self.error: Exception | None = None
        """What has gone wrong in another thread."""
        self._host, self._membership, self._state = host, membership, membership.state
        self._deliver = deliver
        self._holders: dict[str, RqWorker] = {}
        self._asked: set[str] = set()
        self._postponed: _Postponed | None = None
        self._is_closed = False

    def ask(self, want: BatchRequest) -> None:
        """The answer goes to `deliver`."""
        self._asked.add(want.worker)
        self._host.rq_workers[want.worker].ask(_Demand(self, want))

    def tend(self, views: int) -> None:
        waiting = self._postponed
        if waiting and (time.monotonic() > waiting.until or views > 1):
            self._plan(waiting.job, waiting.log, may_wait=False)
            self._postponed = None

    def report_finished(self, jobs: Iterable[str]) -> None:
        """Call once the log has all their results."""
        for job in jobs:
            worker = self._holders.pop(job)
            worker.post(partial(worker.finish, job))

    def close(self, *, is_running: bool) -> None:
        """Give RQ back the jobs that are not finished, and wait for that."""
        self._is_closed = True
        for name in self._asked:
            worker, released = self._host.rq_workers[name], threading.Event()
            worker.post(partial(self._release, worker, is_running))
            worker.post(released.set)
            while not (released.wait(_WAIT_SECONDS) or worker.error):
                pass

    def _release(self, worker: RqWorker, is_running: bool) -> None:
        # Each goes to the front, so the one that was running goes last.
        for job, holder in reversed(list(self._holders.items())):
            if holder is worker and is_running:
                worker.hand_back(job)
            elif holder is worker:
                worker.drop(job)

    def choose_queue(self, want: BatchRequest) -> str | None:
        if self._is_closed:
            return None
        seen = self._state.standing()
        staff = partial(self._host.staff, self._state, seen)
        return choose_queue(self._host.workers[want.worker], want, seen, staff)

    def go_without(self, want: BatchRequest) -> None:
        self._deliver(want, Work(want.worker))

    def accept(self, want: BatchRequest, job: BatchJob) -> bool:
        """Says whether the job had tests for the worker."""
        worker = self._host.rq_workers[want.worker]
        if job.id in self._holders:  # RQ has taken it away, so this machine was presumed dead.
            self._holders[job.id].post(partial(self._holders[job.id].drop, job.id))
            self._holders[job.id] = worker
            raise LostClaim
        self._holders[job.id] = worker
        before = self._membership.take(job.id)
        if before is None:
            self.report_finished([job.id])
            return False
        try:
            batch = job.batch()
        except Unreadable as error:
            self._host.note(f"worker {want.worker} dropped a job: {error.message}")
            self._finish(job.id, gap=f"a job was not run: {error.message}")
            return False
        if batch.view:
            self._plan(job.id, batch.view, may_wait=True)
        elif batch.reviews_skips:
            self._review_skips(job.id)
        elif job.losses >= MOST_LOSSES:
            self._give_up(job, self._unanswered(job.id, before, batch))
        elif (rest := self._unanswered(job.id, before, batch)).tasks:
            self._deliver(want, Work(want.worker, job.id, rest))
            return True
        else:
            self._finish(job.id)
        return False

    def _plan(self, job: str, log: str, *, may_wait: bool) -> None:
        planning = FleetPlanner(self._state)
        staff = self._host.staff(self._state, self._state.standing(), fresh=True)
        workers = sum(not worker.is_busy_elsewhere for worker in staff)
        if may_wait and workers > 1 and self._postponed is None and planning.needs_second_view(log):
            self._postponed = _Postponed(job, log, time.monotonic() + SECOND_VIEW_SECONDS)
            return
        batches = planning.batches(log, workers)
        seconds = sum(batch.seconds for batch in batches)
        self._apply(MemberUpdate(last=batches, finished=[job], seconds=seconds))

    def _review_skips(self, job: str) -> None:
        seen = self._state.standing()
        staff = self._host.staff(self._state, seen, fresh=True)
        batches = FleetPlanner(self._state).batches_of_skips(seen.kinds, staff)
        offered = [
            (task.terms.kind, test, task.retry)
            for batch in batches
            for task in batch.tasks
            for test in task.tests
        ]
        entries = [StreamEntry(self._state.attempt, offered=offered)] if offered else []
        self._apply(MemberUpdate(entries, last=batches, finished=[job], reviewed=seen.news))

    def _unanswered(self, job: str, before: Holder, batch: Batch) -> Batch:
        """A batch less what a worker that held it before has run or handed back."""
        if not before.member:
            return batch
        handed_back: set[str] = set()
        results: list[TryResult] = []
        for _, entry in self._state.entries(before.since):
            handed_back.update(entry.handed_back.get(job, ()))
            results += [event for event in entry.events if isinstance(event, TryResult)]
        if batch.terms.kind:  # Another kind's skip is why its tests are here.
            results = [result for result in results if result.outcome not in NO_VERDICT]
        answered = {(result.test, result.retry) for result in results}
        rest: list[Task] = []
        for task in batch.tasks:
            left = [test for test in task.tests if test not in handed_back]
            if not (task.check or task.withdraws):  # Those repeat a try that has a result.
                left = [test for test in left if (test, task.retry) not in answered]
            # What a group's first tests had set up has died with their worker.
            if not task.tests or (left and task.sequence):
                rest.append(task)
            elif left:
                rest.append(task.with_tests(left))
        return replace(batch, tasks=rest)

    def _give_up(self, job: BatchJob, rest: Batch) -> None:
        """A test that takes its whole machine down must not do so with every one of them."""
        tasks = rest.unpack()
        names = [test for task in tasks for test in task.tests]
        gap = f"gave up on {names[0]}: {job.losses} workers died over it" if names else None
        self._finish(job.id, gap=gap, first=pieces(tasks[1:], 1))

    def _finish(
        self, job: str, *, gap: str | None = None, first: list[Batch] | None = None
    ) -> None:
        change = MemberUpdate(first=first or [], finished=[job])
        if gap is not None:
            change.entries = [
                StreamEntry(self._state.attempt, [Problem(message=gap, failure=False)])
            ]
        self._apply(change)

    def _apply(self, change: MemberUpdate) -> None:
        self._membership.apply(change)
        self.report_finished(change.finished)


@dataclass(frozen=True)
class _Demand:
    """One `BatchRequest`, as an RQ worker takes it."""

    claimer: Claimer
    want: BatchRequest

    def choose_queue(self) -> str | None:
        return self.claimer.choose_queue(self.want)

    def accept(self, job: BatchJob) -> bool:
        return self.claimer.accept(self.want, job)

    def go_without(self) -> None:
        self.claimer.go_without(self.want)

    def fail(self, error: Exception) -> None:
        self.claimer.error = error
