"""Getting jobs back into their queues: those of dead workers, and those that RQ has lost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rq.exceptions import NoSuchJobError
from rq.serializers import JSONSerializer

from .jobs import BatchJob, BatchQueue, job_id_in


def find_strays(connection: Any, open_jobs_key: str, queues: Sequence[BatchQueue]) -> set[str]:
    """The run's open jobs that RQ has neither queued nor started.

    For a moment that is true of any job that is dequeued. It stays true if the worker dies just
    then, if Redis evicts one of RQ's keys, or if someone empties a queue.
    """
    # One transaction reads all, or a job that moves between two reads would be in neither.
    pipeline = connection.pipeline()
    pipeline.hkeys(open_jobs_key)
    for queue in queues:
        pipeline.lrange(queue.key, 0, -1)
        pipeline.zrange(queue.started_job_registry.key, 0, -1)
    open_jobs, *listings = pipeline.execute()
    strays = {job_id_in(job) for job in open_jobs if job}  # The empty one is the key's mark.
    for listing in listings:
        strays -= {job_id_in(entry) for entry in listing}
    return strays


def requeue_stray(connection: Any, job_id: str, queues: Sequence[BatchQueue]) -> bool:
    """Queue a job again. Returns False if Redis no longer has it."""
    try:
        job = BatchJob.fetch(job_id, connection, JSONSerializer)
    except (NoSuchJobError, ValueError):
        return False
    origin = next((queue for queue in queues if queue.name == job.origin), None)
    if origin is None:
        return False
    pipeline = connection.pipeline()
    pipeline.multi()
    pipeline.lrem(origin.intermediate_queue_key, 0, job_id)
    origin.failed_job_registry.remove(job, pipeline)
    origin.again.enqueue_job(job, pipeline, at_front=True)
    pipeline.execute()
    return True
