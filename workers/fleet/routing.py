"""Which of a run's queues a worker takes its next batch from."""

from __future__ import annotations

from typing import Protocol

from ...scheduler.engine.shared_queue import BatchRequest
from ...scheduler.engine.tasks import NO_REQUIREMENTS
from ...scheduler.engine.workers import WorkerInfo, may_take
from .records import AttemptStatus, QueueStatus


class ReadWorkers(Protocol):
    def __call__(self, *, fresh: bool = False) -> list[WorkerInfo]:
        """The run's workers. Reading them is expensive, so without `fresh` a recent list serves."""


def choose_queue(
    worker: WorkerInfo, request: BatchRequest, status: AttemptStatus, read_workers: ReadWorkers
) -> str | None:
    """The name of the queue, or None if the worker is to go without a batch."""
    if status.phase != "running" or status.is_suspended:
        return None
    allowed = [
        queue for queue in status.waiting if _is_allowed(worker, request, queue, read_workers)
    ]
    if not allowed:
        return None
    best = min(allowed, key=lambda queue: _priority(request, queue, read_workers))
    if request.behind_long_task:
        # Behind a long test, the last batches would wait while other workers are idle.
        others = [other for other in read_workers() if other.name != worker.name]
        able = [
            other
            for other in others
            if other.meets(best.requirements) and not other.is_busy_elsewhere
        ]
        if sum(queue.length for queue in allowed) <= len(able):
            return None
    return best.name


def _is_allowed(
    worker: WorkerInfo, request: BatchRequest, queue: QueueStatus, read_workers: ReadWorkers
) -> bool:
    requirements = queue.requirements
    if request.checks_only and not requirements.is_check:
        return False
    if not request.locked.isdisjoint(requirements.locks):
        return False
    if worker.meets(requirements):
        return True
    # The worker may take the batch only for want of a better one.
    if not may_take(worker.name, requirements, read_workers()):
        return False
    # A better worker may have started since the recent list was read.
    return may_take(worker.name, requirements, read_workers(fresh=True))


def _priority(
    request: BatchRequest, queue: QueueStatus, read_workers: ReadWorkers
) -> tuple[bool, bool, bool, str]:
    """A sort key: first what has lost its worker, and then what needs no new process.

    After those comes what not every worker can do, and then the planned order.
    """
    requirements = queue.requirements
    needs_new_process = request.environment not in (None, requirements.environment)
    suits_all = requirements == NO_REQUIREMENTS or all(
        worker.meets(requirements) for worker in read_workers()
    )
    return not queue.is_orphaned, needs_new_process, suits_all, queue.head
