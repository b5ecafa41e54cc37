"""Bringing an attempt to its end. Any worker or submitter may take the next step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...durations.units import show_count
from ...scheduler.engine.batches import Batch
from ...scheduler.engine.workers import WorkerInfo
from .records import AttemptStatus
from .run_state import RunState


def advance(
    state: RunState, status: AttemptStatus, read_workers: Callable[[], list[WorkerInfo]]
) -> bool:
    """Take the step that is due, and return whether one was.

    `read_workers` reads anew which workers the attempt can count on.
    """
    # A member that is still tearing its fixtures down may yet report an error.
    if status.phase == "closing" and not status.members:
        state.end()
        return True
    if status.phase != "running":
        return False
    if status.must_stop:
        state.close()
        return True
    if not status.is_drained:
        return False
    # A quick kind of worker can drain the queues while another kind is still collecting, and that
    # one may find tests that the first lacks or skips.
    if not status.expected_kinds <= status.kinds.keys():
        return False
    # The same holds for a kind whose workers have not even accepted the run yet.
    if any(worker.kind not in status.kinds for worker in read_workers()):
        return False
    if len(status.kinds) > 1 and status.reviewed != status.news:
        review = Batch(reviews_skips=True)
        state.if_still_drained(status, lambda pipeline: state.enqueue(pipeline, [review]))
    else:
        state.if_still_drained(status, state.write_closing)
    return True


def obstacle(status: AttemptStatus, workers: Sequence[WorkerInfo]) -> str | None:
    """In words, what holds up a run that has workers, and may never go away."""
    if status.phase != "running":
        return None
    if status.is_suspended and status.queued:
        return "RQ's workers are suspended; `rq resume` lets them go on"

    present_kinds = {worker.kind for worker in workers}
    reserved = [queue for queue in status.waiting if queue.requirements.kind]
    stranded = [queue for queue in reserved if queue.requirements.kind not in present_kinds]
    if stranded and sum(queue.length for queue in stranded) == status.open_jobs:
        kinds = ", ".join(sorted({queue.requirements.kind for queue in stranded}))
        return f"no worker of the kind {kinds} is left to try the tests that others have skipped"
    if not status.is_drained:
        return None

    uncollected_kinds = status.expected_kinds - status.kinds.keys()
    lost_kinds = uncollected_kinds - present_kinds
    if lost_kinds:
        kinds = ", ".join(sorted(lost_kinds))
        reasons = "".join(f"; {reason}" for reason in sorted(set(status.refusals.values())))
        return f"no worker of the kind {kinds} has collected the tests{reasons}"

    own_workers = [worker for worker in workers if not worker.is_busy_elsewhere]
    late = [worker.name for worker in own_workers if worker.kind not in status.kinds]
    if late:
        count = show_count(len(late), "worker")
        return f"{count} of a further kind, such as {late[0]}, did not collect the tests"
    return None
