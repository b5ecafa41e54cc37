"""Keeping workers busy: what each waiting worker does next.

A worker takes tasks from the queue, and holds them until its process can run them. The details are
in `task_requests` (asking the queue), `process_starts` and `batch_starts`.
"""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from msgspec.structs import replace

from ...durations.ids import file_of
from ..results.events import PLAIN, Environment
from .adoption import Adoptions
from .batch_starts import BatchStarter
from .gpu_sharing import GpuSharing
from .health import Health, answer_to
from .host_memory import HostMemory
from .messages import Order
from .policy import Policy
from .process_starts import FOR_DISCOVERY, ProcessStarter
from .process_view import ProcessView
from .queues import Queue, TaskRequest
from .task_requests import TaskRequests
from .tasks import Task
from .workers import Phase, Process, TrackedWorker


class _QueueReply(Enum):
    """What came of asking the queue for tasks."""

    TASKS = auto()
    NOTHING = auto()
    ASK_LATER = auto()


class Dispatch:
    """Moves tasks between the queue and the workers, and decides when a process starts or ends."""

    def __init__(
        self,
        policy: Policy,
        queue: Queue,
        gpus: GpuSharing,
        memory: HostMemory,
        workers: dict[str, TrackedWorker],
        health: dict[str, Health],
        give: Callable[[Order], None],
        log: Callable[[str], None],
    ) -> None:
        """`workers` and `health` are the engine's own, which it keeps up to date."""
        self._policy = policy
        self._queue = queue
        self._gpus = gpus
        self._workers = workers
        self._health = health
        self._log = log
        self._requests = TaskRequests(policy, queue, workers, health)
        self._processes = ProcessStarter(gpus, workers, give, log)
        self._batches = BatchStarter(policy, queue, gpus, memory, give, log)
        self._adoptions = Adoptions()
        self._changed_queue = False

    @property
    def is_discovering(self) -> bool:
        return self._processes.is_discovering

    def add_worker(self, worker: TrackedWorker, now: float) -> None:
        self._processes.start_ordinary(worker, now, "it has joined the run")

    def note_undiscovered(self, environment: Environment, files: list[str]) -> None:
        self._processes.note_undiscovered(environment, files)

    def note_collected(self, worker: TrackedWorker, view: ProcessView, now: float) -> None:
        process = worker.process
        assert process is not None
        process.view = view
        self._queue.add_view(view, now)
        self._requests.note_collected(view)
        self._processes.note_collected(process, view, now)
        if process.phase is Phase.STARTING:  # It may have been dismissed while it collected.
            process.enter(Phase.IDLE, now)

    def note_death(self, worker: TrackedWorker, test: str) -> None:
        if worker.process and worker.process.view:
            self._adoptions.note_death(worker.process.view, test)

    def give_back(self, worker: TrackedWorker, *, keep: int) -> None:
        """Return a worker's tasks, but for the first `keep` and those that only it can run."""
        kept = worker.held[:keep]
        returned = []
        for task in worker.held[keep:]:
            if task.stays_with_worker:
                kept.append(task)
            else:
                returned.append(task)
        self._queue.give_back(worker.name, returned)
        worker.held = kept

    def advance_all(self, now: float) -> bool:
        """Give each waiting worker its next thing to do. Says whether that queued anything."""
        self._changed_queue = False
        # Those with a process choose first, so that none is started for work that they can do.
        for worker in sorted(self._workers.values(), key=lambda worker: worker.process is None):
            if worker.process is None:
                self._start_if_needed(worker, now)
            elif worker.process.phase is Phase.IDLE:
                self._advance_idle(worker, worker.process, now)
        return self._changed_queue

    def dismiss_all(self, now: float) -> None:
        for worker in self._workers.values():
            if worker.process and worker.process.phase in (Phase.STARTING, Phase.IDLE):
                self._processes.dismiss(worker, now, "no work is left")

    def _start_if_needed(self, worker: TrackedWorker, now: float) -> None:
        """Start a process for a worker that has none, if there is work for it."""
        if not self._queue.has_view and not worker.leaving:
            self._processes.start_ordinary(worker, now, "nobody has collected the tests yet")
            return
        if not (worker.held or worker.leaving):
            discoveries = self._processes.waiting_discoveries()
            if discoveries:
                self._processes.start_discovery(worker, discoveries[0], now)
                return
        # A reply may hold only the answer to a cross-check, and so leave the worker without tasks.
        while not worker.held:
            if self._take(worker, now) is not _QueueReply.TASKS:
                return
        self._processes.start_for_task(worker, worker.held[0], now)

    def _advance_idle(self, worker: TrackedWorker, process: Process, now: float) -> None:
        """Take tasks until a batch can start. For that, the test after it must be known."""
        if worker.leaving:
            self.give_back(worker, keep=process.announced_tasks)
        is_unused = process.is_fresh and not worker.held and process.environment == PLAIN
        if is_unused and self._processes.is_needed_for_discovery(worker):
            self._processes.dismiss(worker, now, FOR_DISCOVERY)
            return
        while True:
            runnable = self._runnable(worker, process)
            if len(runnable) < len(worker.held):
                self._run_and_end(worker, runnable, now, "the next task needs another process")
                return
            if len(runnable) > 1 and not self._policy.single_batch:
                self._batches.start(worker, runnable, now, ending=None)
                return
            reply = self._take(worker, now)
            if reply is _QueueReply.TASKS:
                continue
            if reply is _QueueReply.NOTHING and (runnable or not self._may_idle(worker, process)):
                self._run_and_end(worker, runnable, now, "the queue has nothing more for it")
            return

    def _may_idle(self, worker: TrackedWorker, process: Process) -> bool:
        """An ordinary process that has run nothing stays, since it can take whatever comes."""
        if worker.leaving or self._processes.waiting_discoveries():
            return False
        return process.is_fresh and process.environment == PLAIN

    def _run_and_end(
        self, worker: TrackedWorker, runnable: list[Task], now: float, reason: str
    ) -> None:
        if runnable:
            self._batches.start(worker, runnable, now, ending=reason)
        else:
            self._processes.dismiss(worker, now, reason)

    def _take(self, worker: TrackedWorker, now: float) -> _QueueReply:
        """Ask the queue, and add what it gives to the tasks that the worker holds."""
        if worker.leaving:
            return _QueueReply.NOTHING
        health = self._health[worker.name]
        # Two suspects must not wait for each other, so a paused one still tries another's test.
        paused = health.is_paused(now) and not any(task.check for task in worker.held)
        restart_seconds = self._processes.restart_seconds
        request = self._requests.make(worker, now, restart_seconds, checks_only=paused)
        tasks = self._take_for_own_process(worker, request) or self._queue.take(request)
        if tasks is None:
            return _QueueReply.ASK_LATER
        if not tasks:
            return _QueueReply.ASK_LATER if paused else _QueueReply.NOTHING
        for task in tasks:
            if task.tests:
                worker.held.append(task)
            elif task.check and task.check.suspect == worker.name and task.check.finding:
                self._log(f"worker {worker.name}'s failing test has {task.check.finding.value}")
                worker.held += health.take_finding(task)
        return _QueueReply.TASKS

    def _take_for_own_process(
        self, worker: TrackedWorker, request: TaskRequest
    ) -> list[Task] | None:
        """Prefer tasks that a fresh process can run. Any other would have it replaced unused."""
        process = worker.process
        if process is None or worker.held or request.environment is None:
            return None
        if not self._processes.has_special_tests:
            return None

        def fits(task: Task) -> bool:
            return request.fits(task) and task.needs.environment == process.environment

        return self._queue.take(dataclasses.replace(request, fits=fits))

    def _runnable(self, worker: TrackedWorker, process: Process) -> list[Task]:
        """The first of a worker's tasks, as many as its process can run one after another.

        This also puts those tasks into the process's own ids, in `worker.held` too.
        """
        runnable = worker.held[: process.announced_tasks]
        waiting = deque(worker.held[process.announced_tasks :])
        tests_until_recycling = self._policy.recycle_after or math.inf
        tests_until_recycling -= process.tests_run + sum(len(task.tests) for task in runnable)
        while waiting and self._is_equipped(worker, process, waiting[0]):
            if runnable and not self._requests.can_follow(worker, runnable[-1], waiting[0]):
                break
            if runnable and len(waiting[0].tests) > tests_until_recycling:
                break
            task = self._with_own_ids(worker, process, waiting.popleft())
            if task is not None:
                runnable.append(task)
                tests_until_recycling -= len(task.tests)
        worker.held = [*runnable, *waiting]
        return runnable

    def _is_equipped(self, worker: TrackedWorker, process: Process, task: Task) -> bool:
        """Whether a process was started with the variables, files and GPUs that a task needs."""
        if task.needs.environment != process.environment:
            return False
        if process.files is not None and not process.files.issuperset(map(file_of, task.tests)):
            return False
        if not self._policy.pin or (task.needs.gpus < 2 and len(process.devices) < 2):
            return True
        return self._gpus.devices_for(worker.name, task.needs) == process.devices

    def _with_own_ids(self, worker: TrackedWorker, process: Process, task: Task) -> Task | None:
        """The task as this process can run it; None if it is passed on, or nothing is left."""
        assert process.view is not None
        task = self._adoptions.without_adopted(task)
        unknown = process.view.unknown_functions(task)
        if unknown:
            finder = task.source.worker if task.source else ""
            is_meant_for_this_worker = (
                task.requirements.only or task.requirements.kind or task.check
            )
            if finder != worker.name and not is_meant_for_this_worker:
                self._log(f"{unknown[0]} goes to worker {finder}, since it differs elsewhere")
                self._queue_first(
                    replace(task, requirements=replace(task.requirements, only=finder))
                )
                return None
            self._log(f"worker {worker.name} runs its own cases of {unknown[0]}, since ids differ")
            task = self._adoptions.adopt(task, unknown, process.view)
        if task.tests:
            return task
        if task.check and not task.check.finding:  # The suspect is waiting for an answer.
            self._queue_first(answer_to(task, None, worker.name, worker.info.place))
        return None

    def _queue_first(self, task: Task) -> None:
        self._queue.add([task], first=True)
        self._changed_queue = True
