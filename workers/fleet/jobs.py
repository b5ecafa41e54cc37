"""Batches as RQ jobs that can run one function and nothing else."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any, Final

import msgspec
from rq import Queue, get_current_job
from rq.exceptions import DeserializationError, NoSuchJobError
from rq.job import Job
from rq.serializers import JSONSerializer

from ...scheduler.engine.batches import Batch, Terms
from .link import KEEP_SECONDS, PREFIX, Link
from .records import Unreadable, decode, encode

FUNCTION: Final = "shardctl.workers.fleet.jobs.run_batch"
_NO_TIMEOUT = -1


def run_batch(batch: str) -> None:
    job = get_current_job()
    assert isinstance(job, BatchJob)
    job.runner(decode(batch.encode(), Batch, "a batch"))


class BatchJob(Job):
    redis_job_namespace_prefix = f"{PREFIX}job:"
    runner: Callable[[Batch], None]

    @property
    def func(self) -> Callable[[str], None]:
        """Whatever a job names, nothing is ever imported for it."""
        return run_batch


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
                description=f"{len(batch.units)} units of {len(batch.files)} files",
                timeout=_NO_TIMEOUT,
            )
            for batch in batches
        ]

        def save() -> None:
            pipeline = self._link.redis.pipeline()
            for job, batch in zip(jobs, batches, strict=True):
                job.save(pipeline)
                if batch.terms != Terms():
                    pipeline.hset(job.key, "terms", encode(batch.terms))
                pipeline.expire(job.key, KEEP_SECONDS)
            pipeline.execute()

        if jobs:
            self._link.call(save)
        return [job.id for job in jobs]

    def perform(self, job_id: str, data: bytes, runner: Callable[[Batch], None]) -> None:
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
        job.runner = runner
        job.perform()
