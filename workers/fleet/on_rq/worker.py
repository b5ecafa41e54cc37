"""The RQ worker behind one of shardctl's workers. Its jobs run in a pytest process that stays warm.

pytest must know a test's successor before it starts the test. So this worker dequeues a job while
the one before still runs, and reports the end of each to RQ when the engine says that it is over.
"""

from __future__ import annotations

import logging
import math
import queue
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from rq import Retry, SimpleWorker, worker_registration
from rq.exceptions import DeserializationError, StopRequested
from rq.executions import Execution
from rq.job import Job, JobStatus
from rq.serializers import JSONSerializer
from rq.utils import now
from rq.worker import WorkerStatus

from ..link import KEEP_SECONDS, SOCKET_SECONDS, RedisLink
from ..records import encode
from .jobs import BatchJob, BatchQueue, LeaseRegistry
from .worker_records import FIELD, WorkerRecord

_SILENT = logging.Logger("silent", logging.CRITICAL)


class JobRequest(Protocol):
    """The engine's request for one batch. The RQ worker calls these methods in its own thread."""

    def choose_queue(self) -> str | None:
        """The queue to take a job from, or None if no queue has one that suits."""

    def accept(self, job: BatchJob) -> bool:
        """Take a job that has been started. Returns whether that meets the request."""

    def go_without(self) -> None:
        """Called if no queue was chosen."""

    def fail(self, error: Exception) -> None:
        """Called if serving the request has raised an error."""


class RqWorker(SimpleWorker):
    """`attach` it, and call `serve` in a thread of its own. Other threads talk to it by `post`."""

    job_class = BatchJob
    error: Exception | None = None
    """What has ended its loop, if anything has."""

    def __init__(self, queues: Any = (), name: str | None = None, **options: Any) -> None:
        """Of the options that ``rq worker`` passes, only the connection applies."""
        with warnings.catch_warnings(action="ignore"):  # RQ warns if a server hides its clients.
            super().__init__([], name, connection=options["connection"], serializer=JSONSerializer)
        self.log = _SILENT
        self._mailbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._request: JobRequest | None = None

    def attach(
        self, link: RedisLink, lease: float, make_record: Callable[[], WorkerRecord]
    ) -> None:
        """Register with RQ. `make_record` is called for each heartbeat."""
        self._link = link
        self._make_record = make_record
        self._lease = math.ceil(lease)  # RQ counts in whole seconds.
        link.call(self.register_birth)
        link.call(partial(self.set_state, WorkerStatus.IDLE))

    def serve(self) -> None:
        super().work()

    # From other threads.

    def post(self, action: Callable[[], None]) -> None:
        """Have the worker's thread do something, after all that was posted before."""
        self._mailbox.put(action)

    def stop_serving(self) -> None:
        """Have `serve` return, after all that was posted before."""
        self._mailbox.put(None)

    def ask(self, request: JobRequest) -> None:
        def set_request() -> None:
            self._request = request

        self.post(set_request)

    def listen_on(self, names: Iterable[str]) -> None:
        """``rq info`` finds workers by their queues."""
        self.queues = [BatchQueue(name, self.connection) for name in names]

    def renew(self, pipeline: Any, leases: dict[str, LeaseRegistry]) -> None:
        """Renew its jobs' leases, and write its record whole, since that may have expired."""
        pipeline.hset(self.key, mapping={**self.serialize(), "state": self.get_state()})
        self.heartbeat(pipeline=pipeline)
        names = self.queue_names()
        worker_registration.register(self, pipeline)
        # `listen_on` may change the queues during `register`, whose keys must all get an expiry.
        for name in {*names, *self.queue_names()}:
            pipeline.expire(worker_registration.WORKERS_BY_QUEUE_KEY % name, KEEP_SECONDS)
        pipeline.expire(self.redis_workers_keys, KEEP_SECONDS)
        for execution in list(self.executions.values()):  # The worker's thread may change them.
            job = execution.job
            registry = leases.setdefault(job.origin, job.started_job_registry)
            execution.heartbeat(registry, self._lease, pipeline)

    # In its own thread.

    def finish(self, job_id: str) -> None:
        """Tell RQ that the job has succeeded."""
        self._end(job_id, self._succeed)

    def hand_back(self, job_id: str) -> None:
        """Queue the job again, for another worker."""
        self._end(job_id, self._requeue)

    def drop(self, job_id: str) -> None:
        """Give up the lease, and leave the job as it is."""
        self._end(job_id, self._forget)

    def _end(self, job_id: str, settle: Callable[[Job, Execution], None]) -> None:
        for execution in list(self.executions.values()):
            if execution.job_id != job_id:
                continue
            execution.job.ended_at = now()
            self._link.call(partial(settle, execution.job, execution))
        if not self.executions:
            self._link.call(partial(self.set_state, WorkerStatus.IDLE))

    def _succeed(self, job: Job, execution: Execution) -> None:
        origin = BatchQueue(job.origin, self.connection)
        job._result = None  # The results are in the run's log.
        self.handle_job_success(job, origin, job.started_job_registry, execution)

    def _requeue(self, job: Job, execution: Execution) -> None:
        registry = job.started_job_registry
        if self.connection.zscore(registry.key, execution.composite_key) is None:
            # The lease ran out first and RQ has requeued the job. Doing so again would give it to
            # two workers.
            self._forget(job, execution)
            return
        retry = Retry(sys.maxsize, enqueue_at_front=True)  # This does not count as a loss.
        self.handle_job_retry(job, registry.get_queue(), retry, registry, execution)

    def _forget(self, job: Job, execution: Execution) -> None:
        pipeline = self.connection.pipeline()
        self.cleanup_execution(job, pipeline, execution)
        pipeline.execute()

    # What RQ's loop calls.

    def dequeue_job_and_maintain_ttl(self, *_: Any, **__: Any) -> tuple[BatchJob, BatchQueue]:
        """Wait until the engine wants a batch, and a queue has one that suits."""
        while True:
            while self._request is None:
                self._carry_out(self._mailbox.get())
            try:
                found = self._dequeue(self._request)
                if found is not None:
                    return found
            except Exception as error:
                self._fail(error)

    def execute_job(self, job: Job, queue: Any) -> None:
        assert isinstance(job, BatchJob)
        assert self._request is not None
        try:
            self._link.call(partial(self._start, job))
            if self._request.accept(job):
                self._request = None
        except Exception as error:
            self._fail(error)

    def _carry_out(self, action: Callable[[], None] | None) -> None:
        if action is None:
            raise StopRequested
        try:
            action()
        except Exception as error:  # RQ's loop would only log it.
            self.error = error
            raise StopRequested from error

    def _fail(self, error: Exception) -> None:
        assert self._request is not None
        self._request.fail(error)
        self._request = None

    def _dequeue(self, request: JobRequest) -> tuple[BatchJob, BatchQueue] | None:
        name = request.choose_queue()
        if name is None:
            request.go_without()
            self._request = None
            return None
        source = BatchQueue(name, self.connection)
        job = self._link.call(source.dequeue)
        if job is None:  # Another worker emptied the queue after it was chosen.
            return None
        if job.get_status(refresh=False) == JobStatus.STARTED:
            # It was queued twice, by a write that was sent again, and another worker has it.
            self._link.call(partial(source.intermediate_queue.remove, job.id))
            return None
        return job, source

    def _start(self, job: BatchJob) -> None:
        # If Redis went away in the middle of this method, the first call has left an execution.
        for execution in list(self.executions.values()):
            if execution.job is job:
                self._forget(job, execution)
        self.prepare_execution(job)
        try:
            self.prepare_job_execution(job, remove_from_intermediate_queue=True)
        except DeserializationError:
            return  # RQ raises it last, for the process's title. `BatchJob.batch` refuses the job.
        finally:
            self.connection.expire(job.key, KEEP_SECONDS)  # RQ has removed the expiry.

    def cleanup_execution(
        self, job: Job, pipeline: Any, execution: Execution | None = None
    ) -> None:
        super().cleanup_execution(job, pipeline, execution)
        pipeline.expire(job.finished_job_registry.key, KEEP_SECONDS)

    def serialize(self) -> dict[str, Any]:
        return {**super().serialize(), FIELD: encode(self._make_record())}

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        """A dead worker is listed for one lease. RQ's loop needs no beat of its own."""
        if pipeline is not None:
            super().heartbeat(self._lease, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return self._lease

    @property
    def connection_timeout(self) -> int:
        """RQ would raise it to several minutes, for blocking reads that this worker never makes."""
        return SOCKET_SECONDS

    @property
    def should_run_maintenance_tasks(self) -> bool:
        """The `RunMaintainer` has RQ do that far more often, and not right after an outage."""
        return False

    def bootstrap(self, *_: Any, **__: Any) -> None:
        """`attach` has registered it. It subscribes to nothing, which would need an ACL right."""

    def check_for_suspension(self, burst: bool) -> None:
        """It would block the jobs that this worker holds. The `JobRequest` looks instead."""

    def _install_signal_handlers(self) -> None:
        """The main thread takes signals for all workers of the process."""

    def teardown(self) -> None:
        try:
            self._link.call(self.register_death)
        except Exception as error:
            self.error = self.error or error


def renew_all(link: RedisLink, workers: Sequence[RqWorker]) -> None:
    """Send the heartbeats of a machine's workers in one transaction."""

    def write() -> None:
        pipeline = link.redis.pipeline()
        leases: dict[str, LeaseRegistry] = {}
        for worker in workers:
            worker.renew(pipeline, leases)
        pipeline.execute()

    link.call(write)
