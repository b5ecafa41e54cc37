"""Getting batches from RQ for the workers of one machine, and telling RQ how each has ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from ...scheduler.engine.batches import Batch, split_overrun
from ...scheduler.engine.catalog import SECOND_VIEW_SECONDS
from ...scheduler.engine.shared_queue import BatchRequest
from ...scheduler.results.events import Problem
from .controller_messages import AssignedBatch
from .host import WorkerHost
from .membership import JobHolder, LostClaim, Membership, MemberUpdate
from .on_rq.jobs import MOST_LOSSES, BatchJob
from .on_rq.worker import RqWorker
from .planning import FleetPlanner
from .records import StreamEntry, Unreadable
from .routing import choose_queue
from .unanswered import unanswered_part

_WAIT_SECONDS = 0.1


@dataclass
class _PostponedPlanning:
    """A planning job that waits for a second process's view."""

    job: str
    log: str
    until: float


class JobClaimer:
    """It claims jobs for one membership. Its work on a job runs in the thread of an RQ worker."""

    def __init__(
        self,
        host: WorkerHost,
        membership: Membership,
        deliver: Callable[[BatchRequest, AssignedBatch], None],
    ) -> None:
        self.error: Exception | None = None
        """What has gone wrong in another thread."""
        self._host = host
        self._membership = membership
        self._state = membership.state
        self._deliver = deliver
        self._holders: dict[str, RqWorker] = {}
        """For each job that this machine holds, the RQ worker that has dequeued it."""
        self._used_workers: set[str] = set()
        self._postponed: _PostponedPlanning | None = None
        self._is_closed = False

    def ask(self, request: BatchRequest) -> None:
        """Have the worker's RQ worker look for a batch. The answer goes to `deliver`."""
        self._used_workers.add(request.worker)
        self._host.rq_workers[request.worker].ask(_QueuedRequest(self, request))

    def plan_if_due(self, views: int) -> None:
        """Do the postponed planning job, once there is a second view or the wait for it is over."""
        postponed = self._postponed
        if postponed is None:
            return
        if views > 1 or time.monotonic() > postponed.until:
            self._plan(postponed.job, postponed.log, may_wait=False)
            self._postponed = None

    def report_finished(self, jobs: Iterable[str]) -> None:
        """Tell RQ. Call it only once the log has the results, or a crash in between loses them."""
        for job in jobs:
            worker = self._holders.pop(job)
            worker.post(partial(worker.finish, job))

    def close(self, *, is_running: bool) -> None:
        """Give RQ back the jobs that are not finished, and wait for that."""
        self._is_closed = True
        for name in self._used_workers:
            worker = self._host.rq_workers[name]
            released = threading.Event()
            # In the worker's own thread, so that a job that it is just dequeuing is released too.
            worker.post(partial(self._release, worker, is_running))
            worker.post(released.set)
            # A thread that has died of an error would never set the event.
            while not (released.wait(_WAIT_SECONDS) or worker.error):
                pass

    def _release(self, worker: RqWorker, is_running: bool) -> None:
        # Each job goes to the front of its queue, so the one that was running is handed back last.
        for job, holder in reversed(list(self._holders.items())):
            if holder is not worker:
                continue
            if is_running:
                worker.hand_back(job)
            else:
                worker.drop(job)

    def choose_queue(self, request: BatchRequest) -> str | None:
        if self._is_closed:  # A request from before `close` must not take a job that nobody runs.
            return None
        status = self._state.status()
        read_workers = partial(self._host.available_workers, self._state, status)
        return choose_queue(self._host.workers[request.worker], request, status, read_workers)

    def go_without(self, request: BatchRequest) -> None:
        self._deliver(request, AssignedBatch(request.worker))

    def accept(self, request: BatchRequest, job: BatchJob) -> bool:
        """Take a job that RQ has handed out. Returns whether it had tests for the worker."""
        earlier_holder = self._holders.get(job.id)
        if earlier_holder is not None:
            earlier_holder.post(partial(earlier_holder.drop, job.id))
        self._holders[job.id] = self._host.rq_workers[request.worker]
        if earlier_holder is not None:
            # RQ presumed this machine dead and requeued the job, which has now come back to it.
            # Going on would run the job's tests here twice.
            raise LostClaim
        former = self._membership.take(job.id)
        if former is None:  # As when its holder stored the results, and died before telling RQ.
            self.report_finished([job.id])
            return False
        try:
            batch = job.batch()
        except Unreadable as error:
            self._host.note(f"worker {request.worker} dropped a job: {error.message}")
            self._finish(job.id, gap=f"a job was not run: {error.message}")
            return False
        if batch.view:
            self._plan(job.id, batch.view, may_wait=True)
        elif batch.reviews_skips:
            self._review_skips(job.id)
        elif job.losses >= MOST_LOSSES:
            self._give_up(job, self._unanswered(job.id, former, batch))
        else:
            rest = self._unanswered(job.id, former, batch)
            if rest.tasks:
                self._deliver(request, AssignedBatch(request.worker, job.id, rest))
                return True
            self._finish(job.id)
        return False

    def _plan(self, job: str, log: str, *, may_wait: bool) -> None:
        """Form batches from the view of the process that writes this log."""
        planner = FleetPlanner(self._state)
        available = self._host.available_workers(self._state, self._state.status(), fresh=True)
        workers = sum(not worker.is_busy_elsewhere for worker in available)
        can_postpone = may_wait and workers > 1 and self._postponed is None
        if can_postpone and planner.needs_second_view(log):
            self._postponed = _PostponedPlanning(job, log, time.monotonic() + SECOND_VIEW_SECONDS)
            return
        batches = planner.batches(log, workers)
        seconds = sum(batch.seconds for batch in batches)
        self._apply(MemberUpdate(last=batches, finished=[job], seconds=seconds))

    def _review_skips(self, job: str) -> None:
        """Queue the tests that one kind of worker has skipped for the other kinds."""
        # The status is read before the log, so work that comes meanwhile counts as not reviewed.
        status = self._state.status()
        available = self._host.available_workers(self._state, status, fresh=True)
        batches = FleetPlanner(self._state).batches_of_skips(status.kinds, available)
        offered = []
        for batch in batches:
            for task in batch.tasks:
                offered += [(task.requirements.kind, test, task.retry) for test in task.tests]
        entries = [StreamEntry(self._state.attempt, offered=offered)] if offered else []
        self._apply(MemberUpdate(entries, last=batches, finished=[job], reviewed=status.news))

    def _unanswered(self, job: str, former: JobHolder, batch: Batch) -> Batch:
        """A batch less what a worker that held it before has run or handed back."""
        if not former.member:
            return batch
        entries = (entry for _, entry in self._state.entries(former.since))
        return unanswered_part(batch, job, entries)

    def _give_up(self, job: BatchJob, rest: Batch) -> None:
        """Drop the batch's first task, which may be what takes one machine after another down."""
        tasks = rest.unpack()
        names = [test for task in tasks for test in task.tests]
        gap = f"gave up on {names[0]}: {job.losses} workers died over it" if names else None
        self._finish(job.id, gap=gap, first=split_overrun(tasks[1:], 1))

    def _finish(
        self, job: str, *, gap: str | None = None, first: list[Batch] | None = None
    ) -> None:
        """End a job that no worker runs. `gap` says why the run is then incomplete."""
        update = MemberUpdate(first=first or [], finished=[job])
        if gap is not None:
            problem = Problem(message=gap, failure=False)
            update.entries = [StreamEntry(self._state.attempt, [problem])]
        self._apply(update)

    def _apply(self, update: MemberUpdate) -> None:
        self._membership.apply(update)
        self.report_finished(update.finished)


@dataclass(frozen=True)
class _QueuedRequest:
    """One `BatchRequest`, as an RQ worker takes it."""

    claimer: JobClaimer
    request: BatchRequest

    def choose_queue(self) -> str | None:
        return self.claimer.choose_queue(self.request)

    def accept(self, job: BatchJob) -> bool:
        return self.claimer.accept(self.request, job)

    def go_without(self) -> None:
        self.claimer.go_without(self.request)

    def fail(self, error: Exception) -> None:
        self.claimer.error = error
