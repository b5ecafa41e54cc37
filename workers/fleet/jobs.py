"""Batches as RQ jobs that can run one function and nothing else."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any, Final

import msgspec
from rq import Queue
from rq.exceptions import DeserializationError, NoSuchJobError
from rq.job import Job
from rq.serializers import JSONSerializer

from ...scheduler.engine.batches import Batch
from ...scheduler.engine.tasks import NO_TERMS
from .link import KEEP_SECONDS, PREFIX, Link
from .records import Unreadable, decode, encode

FUNCTION: Final = "shardctl.workers.fleet.jobs.read_batch"
_NO_TIMEOUT = -1


def read_batch(batch: str) -> Batch:
    return decode(batch.encode(), Batch, "a batch")


class BatchJob(Job):
    redis_job_namespace_prefix = f"{PREFIX}job:"

    @property
    def func(self) -> Callable[[str], Batch]:
        """Whatever a job names, nothing is ever imported for it."""
        return read_batch


class BatchQueue(Queue):
    redis_queue_namespace_prefix = f"{PREFIX}queue:"

    def __init__(self, link: Link, attempt: str) -> None:
        super().__init__(attempt, link.redis, job_class=BatchJob, serializer=JSONSerializer)
        self._link = link

    def store(self, batches: Sequence[Batch]) -> list[str]:
        """Save a job for each batch. A script queues them, in one step with what led to them."""
        jobs = [
            self.create_job(
                FUNCTION,
                args=(encode(batch).decode(),),
                job_id=uuid.uuid4().hex[:16],
                description="planning" if batch.view else f"{len(batch.tasks)} tasks",
                timeout=_NO_TIMEOUT,
            )
            for batch in batches
        ]

        def save() -> None:
            pipeline = self._link.redis.pipeline()
            for job, batch in zip(jobs, batches, strict=True):
                job.save(pipeline)
                if batch.terms != NO_TERMS:
                    pipeline.hset(job.key, "terms", encode(batch.terms))
                pipeline.expire(job.key, KEEP_SECONDS)
            pipeline.execute()

        if jobs:
            self._link.call(save)
        return [job.id for job in jobs]

    def read(self, job_id: str, data: bytes) -> Batch:
        """Only a job's call is read: callbacks, webhooks and dependencies are never seen."""
        try:
            job = BatchJob(job_id, self.connection, JSONSerializer)
            job.restore({b"data": data})
            call: Any = job.func_name, job.instance, job.args, job.kwargs
            name, *_ = msgspec.convert(call, tuple[str, None, tuple[str], dict[str, None]])
        except (DeserializationError, NoSuchJobError, ValueError):
            raise Unreadable("a job", "it is not the JSON of a batch") from None
        if name != FUNCTION or job.kwargs:
            raise Unreadable("a job", "it names another function than shardctl's")
        return job.func(*job.args)
