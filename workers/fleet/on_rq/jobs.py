"""Batches as RQ jobs: JSON only, and with nothing that could make a worker call other code."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable
from functools import cached_property
from typing import Any, Final

import msgspec
from rq import Queue, Retry
from rq.exceptions import DeserializationError
from rq.executions import Execution
from rq.job import Job
from rq.registry import StartedJobRegistry
from rq.results import Result
from rq.serializers import JSONSerializer
from rq.suspension import WORKERS_SUSPENDED
from rq.worker_registration import WORKERS_BY_QUEUE_KEY

from ....scheduler.engine.batches import Batch
from ..link import KEEP_SECONDS
from ..records import Unreadable, decode, encode

FUNCTION: Final = "shardctl.workers.fleet.on_rq.jobs.read_batch"
"""The function that every job names. A job that names another is refused."""
MOST_LOSSES: Final = 5
"""How many workers may die with a batch before its first test is given up."""
AGAIN: Final = ":again"
"""Ends the name of a queue whose jobs have lost their worker. Those go before all others."""
SUSPENDED: Final = WORKERS_SUSPENDED
"""The key that ``rq suspend`` sets."""

_NO_TIMEOUT = -1
_RQ_LOCK_SECONDS = 300
"""The expiry that RQ gives the lock of a registry's cleanup."""
_LONGEST_CLEANUP_SECONDS = 2
"""A lock that is older than this is taken for a dead process's."""
_OWN_FIELDS = {
    b"data", b"origin", b"status", b"description", b"created_at", b"enqueued_at", b"started_at",
    b"worker_name", b"retries_left", b"number_of_retries",
}  # fmt: skip
"""The only fields of a stored job that are read."""


def read_batch(batch: str) -> Batch:
    return decode(batch.encode(), Batch, "a batch")


class BatchJob(Job):
    """A job whose one argument is a batch, as JSON."""

    def restore(self, raw_data: Any) -> None:
        """Callbacks, webhooks, dependencies and metadata are never read."""
        own = {name: value for name, value in raw_data.items() if name in _OWN_FIELDS}
        try:
            super().restore(own)
        except ValueError:  # A field is damaged, such as a date.
            super().restore({b"data": own[b"data"]})
        self.timeout = _NO_TIMEOUT
        self.ttl = self.result_ttl = self.failure_ttl = KEEP_SECONDS
        self.enqueue_at_front_on_retry = True

    @property
    def func(self) -> Callable[[str], Batch]:
        """Whatever a job names, nothing is ever imported for it."""
        return read_batch

    @property
    def started_job_registry(self) -> LeaseRegistry:
        return LeaseRegistry(self.origin, self.connection, BatchJob, serializer=JSONSerializer)

    @property
    def losses(self) -> int:
        """How many workers have died with it."""
        return MOST_LOSSES - (self.retries_left or 0)

    def batch(self) -> Batch:
        """Raises `Unreadable` if the job is not one that shardctl has made."""
        try:
            call: Any = self.func_name, self.instance, self.args, self.kwargs
            name, *_ = msgspec.convert(call, tuple[str, None, tuple[str], dict[str, None]])
        except (DeserializationError, ValueError):
            raise Unreadable("a job", "it is not the JSON of a batch") from None
        if name != FUNCTION or self.kwargs:
            raise Unreadable("a job", "it names another function than shardctl's")
        batch: Batch = self.perform()
        return batch


class LeaseRegistry(StartedJobRegistry):
    """RQ's registry of started jobs, timed by the server's clock and not by each machine's own."""

    @cached_property
    def _now(self) -> float:
        return server_time(self.connection)

    def add_execution(
        self, execution: Execution, pipeline: Any, ttl: int = 0, xx: bool = False
    ) -> int:
        """Begin or renew a lease. By a clock that is behind, it would seem expired at once."""
        pipeline.zadd(self.key, {execution.composite_key: self._now + ttl}, xx=xx)
        pipeline.expire(self.key, KEEP_SECONDS)
        return 1

    def get_queue(self) -> BatchQueue:
        """Where RQ puts the jobs whose lease has run out."""
        return BatchQueue(self.name, self.connection).again

    def requeue_expired(self) -> bool:
        """Requeue the jobs whose lease has run out, and return whether there was any."""
        if not self.get_expired_job_ids(self._now):
            return False
        # A process that was killed in `cleanup` would hold everyone up for five minutes.
        seconds_left: Any = self.connection.ttl(self.cleanup_lock_key)
        if 0 < seconds_left < _RQ_LOCK_SECONDS - _LONGEST_CLEANUP_SECONDS:
            self.connection.delete(self.cleanup_lock_key)
        self.cleanup(self._now)
        return True


class BatchQueue(Queue):
    """A queue of `BatchJob`s, all of whose keys expire."""

    def __init__(self, name: str, connection: Any, **ignored: Any) -> None:
        """RQ passes a job class and a serializer, and this queue takes no other than its own."""
        super().__init__(name, connection, job_class=BatchJob, serializer=JSONSerializer)

    @property
    def again(self) -> BatchQueue:
        """The queue for those of this one's jobs that have lost their worker."""
        return BatchQueue(self.name.removesuffix(AGAIN) + AGAIN, self.connection)

    @property
    def started_job_registry(self) -> LeaseRegistry:
        return LeaseRegistry(self.name, self.connection, BatchJob, serializer=JSONSerializer)

    def requeue_expired(self) -> bool:
        """Each call makes a new registry, which reads the server's clock anew."""
        return self.started_job_registry.requeue_expired()

    def get_redis_server_version(self) -> tuple[int, int, int]:
        """RQ would ask with INFO, which an ACL without the dangerous commands forbids."""
        return 6, 2, 0

    def push_job_id(self, job_id: str, pipeline: Any = None, at_front: bool = False) -> None:
        super().push_job_id(job_id, pipeline, at_front)
        pipeline.expire(self.key, KEEP_SECONDS)
        self.register(pipeline)

    def register(self, pipeline: Any) -> None:
        """Have ``rq info`` list it."""
        pipeline.sadd(self.redis_queues_keys, self.key)
        pipeline.expire(self.redis_queues_keys, KEEP_SECONDS)

    def add(self, batch: Batch, pipeline: Any, *, position: int = 0, at_front: bool = False) -> str:
        """Returns the job's id. Ids sort by `position`, which orders several queues' heads."""
        job = self.create_job(
            FUNCTION,
            args=(encode(batch).decode(),),
            job_id=f"{position:06d}-{uuid.uuid4().hex[:12]}",
            description=batch.describe(),
            timeout=_NO_TIMEOUT,
            ttl=KEEP_SECONDS,
            retry=Retry(MOST_LOSSES, enqueue_at_front=True),
        )
        self.enqueue_job(job, pipeline, at_front=at_front)
        return job.id

    def dequeue(self) -> BatchJob | None:
        found = None
        # Something that is no job id stays in RQ's intermediate list, which goes with the run.
        with contextlib.suppress(ValueError):
            found = self.dequeue_any([self], None, self.connection, BatchJob, JSONSerializer)
        if found is None:
            return None
        job, _ = found
        assert isinstance(job, BatchJob)
        job.origin = self.name  # Its lease belongs to the queue that it really came from.
        return job

    def delete_everything(self) -> None:
        """Remove the queue with its jobs, their results and its registries."""
        lists = [self.key, self.intermediate_queue_key]
        registries = [
            self.started_job_registry.key,
            self.finished_job_registry.key,
            self.failed_job_registry.key,
        ]
        reading = self.connection.pipeline()
        for key in lists:
            reading.lrange(key, 0, -1)
        for key in registries:
            reading.zrange(key, 0, -1)
        deleting = self.connection.pipeline()
        for entries in reading.execute():
            for job_id in map(job_id_in, entries):
                deleting.delete(BatchJob.key_for(job_id), Result.get_key(job_id))  # type: ignore[no-untyped-call]
        deleting.delete(*lists, *registries, WORKERS_BY_QUEUE_KEY % self.name)
        deleting.srem(self.redis_queues_keys, self.key)
        deleting.execute()


def job_id_in(entry: bytes) -> str:
    """An entry of the started registry also has the execution's id."""
    return entry.decode(errors="replace").partition(":")[0]


def server_time(connection: Any) -> float:
    seconds, microseconds = connection.time()
    return float(seconds + microseconds / 1e6)
