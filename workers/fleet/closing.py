"""Bringing an attempt to its end. Any worker or submitter may take the next step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...durations.units import show_count
from ...scheduler.engine.batches import Batch
from ...scheduler.engine.workers import WorkerInfo
from .records import AttemptStatus
from .run_state import RunState


def advance(state: RunState, seen: AttemptStatus, staff: Callable[[], list[WorkerInfo]]) -> bool:
    """Take the step that is due, if one is, and say so. `staff` reads the workers anew."""
    if seen.phase == "closing" and not seen.members:
        state.end()
        return True
    if seen.phase != "running":
        return False
    if seen.must_stop:
        state.close()
        return True
    if not seen.is_drained:
        return False
    # A kind of worker that has not collected yet may find tests that the others lack or skip.
    if not seen.expected_kinds <= seen.kinds.keys():
        return False
    if any(worker.kind not in seen.kinds for worker in staff()):
        return False
    if len(seen.kinds) > 1 and seen.reviewed != seen.news:
        review = Batch(reviews_skips=True)
        state.if_unchanged(seen, lambda pipeline: state.enqueue(pipeline, [review]))
    else:
        state.if_unchanged(seen, state.write_closing)
    return True


def obstacle(seen: AttemptStatus, staff: Sequence[WorkerInfo]) -> str | None:
    """In words, what holds up a run that has workers, and may never go away."""
    if seen.phase != "running":
        return None
    if seen.is_suspended and seen.queued:
        return "RQ's workers are suspended; `rq resume` lets them go on"
    present = {worker.kind for worker in staff}
    stranded = [queue for queue in seen.waiting if queue.terms.kind not in {"", *present}]
    if stranded and sum(queue.length for queue in stranded) == seen.open_jobs:
        kinds = ", ".join(sorted({queue.terms.kind for queue in stranded}))
        return f"no worker of the kind {kinds} is left to try the tests that others have skipped"
    if seen.is_drained and (left := seen.expected_kinds - seen.kinds.keys() - present):
        reasons = "".join(f"; {reason}" for reason in sorted(set(seen.refusals.values())))
        return f"no worker of the kind {', '.join(sorted(left))} has collected the tests{reasons}"
    late = [w.name for w in staff if w.kind not in seen.kinds and not w.is_busy_elsewhere]
    if late and seen.is_drained:
        workers = show_count(len(late), "worker")
        return f"{workers} of a further kind, such as {late[0]}, did not collect the tests"
    return None
