"""Describing a worker to the queue: what it can run next, and when each worker will be free."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ..results.events import PLAIN, Environment
from .health import Health
from .policy import Policy
from .process_view import ProcessView
from .queues import Queue, TaskRequest
from .tasks import NO_REQUIREMENTS, Requirements, Task
from .workers import Phase, TrackedWorker, may_take


class TaskRequests:
    """Makes the `TaskRequest` with which a worker asks for tasks. It changes no worker."""

    def __init__(
        self,
        policy: Policy,
        queue: Queue,
        workers: Mapping[str, TrackedWorker],
        health: Mapping[str, Health],
    ) -> None:
        self._policy = policy
        self._queue = queue
        self._workers = workers
        self._health = health
        self._has_locks = False
        """Most suites have none, and then no request need look at the other workers' tasks."""

    def note_collected(self, view: ProcessView) -> None:
        if any(needs.lock for needs in view.needs.values()):
            self._has_locks = True

    def make(
        self, worker: TrackedWorker, now: float, restart_seconds: float, *, checks_only: bool
    ) -> TaskRequest:
        staying = [other for other in self._workers.values() if not other.leaving]
        infos = [other.info for other in staying]
        answers: dict[tuple[str, Requirements], bool] = {}

        def is_allowed(name: str, requirements: Requirements) -> bool:
            """`may_take`, with a memory: the queue asks about every task that it passes."""
            if requirements is not NO_REQUIREMENTS and (name, requirements) not in answers:
                answers[name, requirements] = may_take(name, requirements, infos)
            return answers.get((name, requirements), True)

        free_in = {}
        for other in staying:
            if other is worker or not self._health[other.name].is_paused(now):
                free_in[other.name] = self._seconds_until_free(other, now, restart_seconds)
        phases = [other.process.phase for other in staying if other.process]
        locked = self._locks_of_others(worker)
        return TaskRequest(
            worker.name,
            now,
            behind=worker.held[-1] if worker.held else None,
            fits=partial(self._could_come_next, worker, locked),
            may_take=is_allowed,
            free_in=free_in,
            speeds={other.name: other.speed for other in staying},
            restart_seconds=restart_seconds,
            checks_only=checks_only,
            everything=self._policy.single_batch,
            others_starting=Phase.STARTING in phases,
            environment=self._environment_to_keep(worker),
            locked=locked,
        )

    def can_follow(self, worker: TrackedWorker, before: Task, task: Task) -> bool:
        """Whether the worker's process may run `task` right after `before`."""
        assert worker.process is not None
        assert worker.process.view is not None
        if task.process != before.process:
            return False
        # A single batch is sorted into pytest's order as a whole.
        if not worker.process.view.ordered or self._policy.single_batch:
            return True
        return task.positions[0] > before.positions[1]

    def _could_come_next(self, worker: TrackedWorker, locked: frozenset[str], task: Task) -> bool:
        if locked and not locked.isdisjoint(task.needs.lock):
            return False
        if not task.tests or not worker.held:
            return True  # A process that has nothing to run can be exchanged for one that fits.
        return self.can_follow(worker, worker.held[-1], task)

    def _locks_of_others(self, worker: TrackedWorker) -> frozenset[str]:
        if not self._has_locks:
            return frozenset()
        locks: set[str] = set()
        for other in self._workers.values():
            if other is not worker:
                for task in other.tasks():
                    locks.update(task.needs.lock)
        return frozenset(locks)

    def _environment_to_keep(self, worker: TrackedWorker) -> Environment | None:
        """Among several workers, a fresh ordinary process may as well start on the longest work."""
        process = worker.process
        if process is None:
            return None
        is_free = process.environment == PLAIN and not worker.held and len(self._workers) > 1
        return None if is_free else process.environment

    def _seconds_until_free(
        self, worker: TrackedWorker, now: float, restart_seconds: float
    ) -> float:
        seconds = sum(map(self._queue.seconds, worker.held)) / worker.speed
        process = worker.process
        if process is not None:
            seconds += process.seconds_left(now)
        if process is None or process.phase in (Phase.LAST_BATCH, Phase.DISMISSED):
            seconds += restart_seconds
        return seconds
