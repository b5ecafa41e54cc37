"""What is left of a batch that another machine has held before."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from ...scheduler.engine.batches import Batch
from ...scheduler.engine.tasks import Task
from ...scheduler.results.events import NO_VERDICT, TryResult
from .records import StreamEntry


def unanswered_part(batch: Batch, job: str, entries: Iterable[StreamEntry]) -> Batch:
    """The batch of a job, less the tests that these log entries answer or hand back."""
    handed_back: set[str] = set()
    results: list[TryResult] = []
    for entry in entries:
        handed_back.update(entry.handed_back.get(job, ()))
        results += [event for event in entry.events if isinstance(event, TryResult)]
    if batch.requirements.kind:  # Its tests are queued because another kind has skipped them.
        results = [result for result in results if result.outcome not in NO_VERDICT]
    answered = {(result.test, result.retry) for result in results}

    tasks: list[Task] = []
    for task in batch.tasks:
        tests = [test for test in task.tests if test not in handed_back]
        if not (task.check or task.withdraws):  # Those repeat a try that has a result.
            tests = [test for test in tests if (test, task.retry) not in answered]
        if not task.tests:
            tasks.append(task)
        elif tests and task.sequence:
            # What a group's first tests had set up has died with their worker, so all run again.
            tasks.append(task)
        elif tests:
            tasks.append(task.with_tests(tests))
    return replace(batch, tasks=tasks)
