"""Which of a run's queues a worker takes its next batch from."""

from __future__ import annotations

from typing import Protocol

from ...scheduler.engine.shared_queue import BatchRequest
from ...scheduler.engine.tasks import NO_TERMS
from ...scheduler.engine.workers import WorkerInfo, may_take
from .records import AttemptStatus, Waiting


class Staff(Protocol):
    def __call__(self, *, fresh: bool = False) -> list[WorkerInfo]:
        """The run's workers. Reading them is expensive, so without `fresh` the list is kept."""


def choose_queue(
    worker: WorkerInfo, want: BatchRequest, seen: AttemptStatus, staff: Staff
) -> str | None:
    if seen.phase != "running" or seen.is_suspended:
        return None
    allowed = [queue for queue in seen.waiting if _is_allowed(worker, want, queue, staff)]
    if not allowed:
        return None
    best = min(allowed, key=lambda queue: _urgency(want, queue, staff))
    if want.behind_long_task:
        # Behind a long test, the last batches would wait while other workers are idle.
        others = [each for each in staff() if each.name != worker.name]
        able = [each for each in others if each.meets(best.terms) and not each.is_busy_elsewhere]
        if sum(queue.length for queue in allowed) <= len(able):
            return None
    return best.name


def _is_allowed(worker: WorkerInfo, want: BatchRequest, queue: Waiting, staff: Staff) -> bool:
    if want.checks_only and not queue.terms.is_check:
        return False
    if not want.locked.isdisjoint(queue.terms.locks):
        return False
    if worker.meets(queue.terms):
        return True
    # It would take the batch only for want of a better worker. Is there really none?
    return all(may_take(worker.name, queue.terms, staff(fresh=fresh)) for fresh in (False, True))


def _urgency(want: BatchRequest, queue: Waiting, staff: Staff) -> tuple[bool, bool, bool, str]:
    """First what has lost its worker, and then what needs no new process.

    After those comes what not every worker can do, and then the planned order.
    """
    needs_new_process = want.environment not in (None, queue.terms.environment)
    suits_all = queue.terms == NO_TERMS or all(each.meets(queue.terms) for each in staff())
    return not queue.is_orphaned, needs_new_process, suits_all, queue.head
