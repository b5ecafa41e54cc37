"""Claiming batches from Redis for the workers of one machine."""

from __future__ import annotations

import time
from dataclasses import dataclass

from msgspec.structs import replace

from ...scheduler.engine.batches import Batch, pieces
from ...scheduler.engine.catalog import SECOND_VIEW_SECONDS
from ...scheduler.engine.shared_queue import Want
from ...scheduler.engine.tasks import Task, Terms
from ...scheduler.engine.workers import may_take
from ...scheduler.results.events import Problem, Result
from .exchange import Work
from .host import WorkerHost
from .planning import Planning
from .records import Entry, Unreadable
from .run_state import Change, Claim, Membership

_MOST_LOSSES = 5


@dataclass
class _Postponed:
    """A planning job that waits for a second process's view."""

    job: str
    log: str
    until: float


class Claimer:
    def __init__(self, host: WorkerHost, membership: Membership) -> None:
        self._host, self._membership, self._state = host, membership, membership.state
        self._postponed: _Postponed | None = None

    def answer(self, want: Want) -> Work:
        """A batch for a worker, if there is one that it should take."""
        while (claim := self._claim(want)).job:
            try:
                batch = self._state.queue.read(claim.job, claim.data)
            except Unreadable as error:
                self._host.note(f"worker {want.worker} dropped a job: {error.message}")
                self._finish(claim.job, gap=f"a job was not run: {error.message}")
                continue
            if batch.view:
                self._plan(claim.job, batch.view, may_wait=True)
            elif claim.lost >= _MOST_LOSSES:
                self._give_up(claim, batch)
            elif rest := self._unanswered(claim, batch):
                return Work(want.worker, claim.job, replace(batch, tasks=rest))
            else:
                self._finish(claim.job)
        return Work(want.worker)

    def tend(self) -> None:
        waiting = self._postponed
        if waiting and (time.monotonic() > waiting.until or self._state.standing().views > 1):
            self._postponed = None
            self._plan(waiting.job, waiting.log, may_wait=False)

    def _claim(self, want: Want) -> Claim:
        membership = self._membership
        # Behind a long test, the last batches would wait while other workers are idle.
        spared = len(self._host.staff(self._state)) - 1 if want.behind_long_task else 0
        claim = membership.claim(picky=want.checks_only, leave=spared)
        if not claim.offers:
            return claim
        job = self._choose(want, claim.offers, fresh=False)
        if job is not None:  # Perhaps only for want of a better worker. Is there really none?
            job = self._choose(want, claim.offers, fresh=True)
        return membership.claim(wanted=job) if job else claim

    def _choose(self, want: Want, offers: dict[str, Terms], *, fresh: bool) -> str | None:
        staff = self._host.staff(self._state, fresh=fresh)
        for job, terms in offers.items():
            if (terms.is_check or not want.checks_only) and may_take(want.worker, terms, staff):
                return job
        return None

    def _plan(self, job: str, log: str, *, may_wait: bool) -> None:
        planning = Planning(self._state, log)
        workers = len(self._host.staff(self._state, fresh=True))
        if may_wait and workers > 1 and self._postponed is None and planning.needs_second_view():
            self._postponed = _Postponed(job, log, time.monotonic() + SECOND_VIEW_SECONDS)
            return
        batches = planning.batches(workers)
        seconds = sum(batch.seconds for batch in batches)
        self._membership.apply(Change(last=batches, finished=[job], seconds=seconds))

    def _unanswered(self, claim: Claim, batch: Batch) -> list[Task]:
        """A batch's tasks, less what a worker that held it before has run or handed back."""
        if not claim.since:
            return batch.tasks
        handed_back: set[str] = set()
        answered: set[tuple[str, int]] = set()
        for _, entry in self._state.entries(f"{claim.since * 1000 - 1}-0"):
            handed_back.update(entry.handed_back.get(claim.job, ()))
            answered.update((e.test, e.retry) for e in entry.events if isinstance(e, Result))
        rest = []
        for task in batch.tasks:
            left = [test for test in task.tests if test not in handed_back]
            if not (task.check or task.withdraws):  # Those repeat a try that has a result.
                left = [test for test in left if (test, task.retry) not in answered]
            # What a group's first tests had set up has died with their worker.
            if not task.tests or (left and task.sequence):
                rest.append(task)
            elif left:
                rest.append(task.with_tests(left))
        return rest

    def _give_up(self, claim: Claim, batch: Batch) -> None:
        """A test that takes its whole machine down must not do so with every one of them."""
        tasks = replace(batch, tasks=self._unanswered(claim, batch)).unpack()
        names = [test for task in tasks for test in task.tests]
        gap = f"gave up on {names[0]}: {claim.lost} workers died over it" if names else None
        self._finish(claim.job, gap=gap, first=pieces(tasks[1:], 1))

    def _finish(
        self, job: str, *, gap: str | None = None, first: list[Batch] | None = None
    ) -> None:
        change = Change(first=first or [], finished=[job])
        if gap is not None:
            change.entries = [Entry(self._state.attempt, [Problem(message=gap, failure=False)])]
        self._membership.apply(change)
