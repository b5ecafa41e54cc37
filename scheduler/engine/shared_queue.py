"""One machine's side of a fleet's queue. Its driver takes the `Outbox` and brings batches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from ..results.events import Environment
from .batches import Batch, pack, split_overrun
from .process_view import ProcessView
from .queues import TaskRequest
from .tasks import BATCH_SECONDS, Task

_ASK_AGAIN_SECONDS = 0.05
"""A refusal holds this long, so that a worker does not ask the server again at each event."""
_SLICE_TASKS = 64
"""The most tasks of a batch that a worker gets at once. The rest can still go to others."""


class BatchRequest(Struct, omit_defaults=True):
    """A worker asks for a batch."""

    worker: str
    is_idle: bool = False
    checks_only: bool = False
    behind_long_task: bool = False
    """The batch would wait for long, so the last few are better left to other workers."""
    environment: Environment | None = None
    locked: frozenset[str] = frozenset()
    """See `TaskRequest` for both."""


class Outbox(Struct, omit_defaults=True):
    """What the driver must tell the server, and ask of it."""

    wants: list[BatchRequest] = []
    first: list[Batch] = []
    """For the head of the queue."""
    last: list[Batch] = []
    handed_back: dict[str, list[str]] = {}
    """For each job, the tests that are now in other batches."""
    finished: list[str] = []
    """Jobs of which nothing is left here."""


@dataclass
class _ClaimedBatch:
    """What is left of the batch that a worker has claimed."""

    tasks: deque[Task]
    budget: float
    since: float | None = None
    """When the worker took its first task."""
    handed_out: int = 0

    def must_go_back(self, request: TaskRequest) -> bool:
        if self.since is None:
            return False
        return request.checks_only or request.now - self.since > self.budget

    def extend(self, batch: Batch, job: str) -> None:
        """Add a further batch's tasks, and begin its budget anew."""
        self.tasks.extend(batch.unpack(job))
        self.budget = batch.budget
        self.since = None
        self.handed_out = 0

    def take_slice(self, now: float) -> list[Task]:
        """The next task, and as many more as are short enough to go with it."""
        if self.since is None:
            self.since = now
        tasks = [self.tasks.popleft()]
        seconds = tasks[0].seconds
        while self.tasks and len(tasks) < _SLICE_TASKS:
            seconds += self.tasks[0].seconds
            if seconds > BATCH_SECONDS:
                break
            tasks.append(self.tasks.popleft())
        self.handed_out += len(tasks)
        return tasks

    def put_back(self, tasks: Sequence[Task]) -> None:
        self.tasks.extendleft(reversed(tasks))
        self.handed_out -= len(tasks)


class SharedQueue:
    """The `Queue` of one machine in a fleet. It makes no request to the server itself."""

    is_shared = True
    is_exhausted = False
    """Another machine can add to it at any time. The driver stops the engine when the run ends."""

    def __init__(self) -> None:
        self.has_view = False
        self.views: list[ProcessView] = []
        """The views of new processes, for the driver to take."""
        self._outbox = Outbox()
        self._first: list[Task] = []
        self._last: list[Task] = []
        self._claims: dict[str, _ClaimedBatch] = {}
        self._jobs: set[str] = set()
        self._asking: set[str] = set()
        self._refused_at: dict[str, float] = {}

    def deliver(self, worker: str, job: str, batch: Batch | None, now: float) -> None:
        """The answer to a `BatchRequest`."""
        wanted = worker in self._asking
        self._asking.discard(worker)
        if batch is None:
            self._refused_at[worker] = now
            return
        self._jobs.add(job)
        self._claim_of(worker).extend(batch, job)
        if not wanted:  # The worker has left meanwhile.
            self._hand_back(worker)

    def expire_claims(self) -> None:
        """A dead worker's tests are waiting, and should not wait for the end of long batches."""
        for claim in self._claims.values():
            claim.budget = 0.0

    def take_outbox(self, held: Iterable[Task]) -> Outbox:
        """`held` has the tasks that the engine's workers hold."""
        outbox = self._outbox
        self._outbox = Outbox()
        outbox.first += pack(self._first)
        outbox.last += pack(self._last)
        self._first = []
        self._last = []
        open_jobs = {task.job for task in held}
        for claim in self._claims.values():
            open_jobs.update(task.job for task in claim.tasks)
        outbox.finished = sorted(self._jobs - open_jobs)
        self._jobs &= open_jobs
        return outbox

    def add_view(self, view: ProcessView, now: float) -> None:
        self.has_view = True
        self.views.append(view)

    def take(self, request: TaskRequest) -> list[Task] | None:
        worker = request.worker
        claim = self._claims.get(worker)
        if claim is not None and claim.tasks and claim.must_go_back(request):
            self._hand_back(worker)
        if claim is not None and claim.tasks:
            return claim.take_slice(request.now)
        if self._was_just_refused(request):
            return []
        if worker not in self._asking:
            self._asking.add(worker)
            wait = request.behind.seconds if request.behind else 0.0
            # Leaving a batch to others may cost this worker a new process later.
            is_long = wait > max(BATCH_SECONDS, request.restart_seconds / 2)
            want = BatchRequest(
                worker,
                is_idle=not request.behind,
                checks_only=request.checks_only,
                behind_long_task=is_long,
                environment=request.environment,
                locked=request.locked,
            )
            self._outbox.wants.append(want)
        return None

    def add(self, tasks: Sequence[Task], *, first: bool) -> None:
        if first:
            self._first += tasks
        else:
            self._last += tasks
        self._note_handed_back(tasks)

    def give_back(self, worker: str, tasks: Sequence[Task], *, leaving: bool = False) -> None:
        """The tasks stay this worker's until the budget of their batch is used up."""
        self._claim_of(worker).put_back(tasks)
        if leaving:
            self._asking.discard(worker)
            self._hand_back(worker)

    def seconds(self, task: Task) -> float:
        return task.seconds

    def measured(self, task: Task, seconds: float) -> None:
        """A batch that was guessed too short runs over its budget, and is cut up then."""

    def _was_just_refused(self, request: TaskRequest) -> bool:
        refused_at = self._refused_at.get(request.worker)
        if refused_at is None:
            return False
        if request.now - refused_at >= _ASK_AGAIN_SECONDS:
            del self._refused_at[request.worker]
        return True

    def _claim_of(self, worker: str) -> _ClaimedBatch:
        return self._claims.setdefault(worker, _ClaimedBatch(deque(), 0.0))

    def _hand_back(self, worker: str) -> None:
        claim = self._claims[worker]
        self._outbox.first += split_overrun(list(claim.tasks), claim.handed_out)
        self._note_handed_back(claim.tasks)
        claim.tasks.clear()

    def _note_handed_back(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            if task.job and not task.check:
                self._outbox.handed_back.setdefault(task.job, []).extend(task.tests)
