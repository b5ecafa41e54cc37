"""The engine: it takes events and gives orders. Whoever drives it decides nothing.

It has no pytest, process, clock or Redis in it, so tests step it by hand.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from ...durations.units import show_count
from ..results.events import FATAL, Problem, TryResult
from .dispatch import Dispatch
from .gpu_sharing import GpuSharing
from .health import Health
from .host_memory import HostMemory
from .messages import (
    BatchDone,
    Ended,
    Event,
    FailureSeen,
    Joined,
    Notify,
    Offered,
    Order,
    Recalled,
    Record,
    Relabel,
    Reported,
    Retire,
    StopAll,
    Stopped,
    Undiscovered,
)
from .outcomes import Outcomes
from .policy import FailureDecision, Policy, Shortage
from .queues import Queue
from .tasks import Task
from .workers import Phase, TrackedWorker


class Engine:
    """Decides all of one machine's part in a run.

    `Dispatch` keeps the workers busy, `Outcomes` acts on results, and each worker's `Health` tells
    a broken worker from failing tests. This class passes each event to them.
    """

    def __init__(
        self,
        policy: Policy,
        queue: Queue,
        gpus: GpuSharing,
        log: Callable[[str], None] = lambda decision: None,
    ) -> None:
        """`log` hears of each decision, with its reason."""
        self.stopping = False
        self._policy = policy
        self._queue = queue
        self._gpus = gpus
        self._log = log
        self._orders: list[Order] = []
        self._workers: dict[str, TrackedWorker] = {}
        self._health: dict[str, Health] = {}
        self._uncollected: set[str] = set()
        self._deaths = 0
        self._outcomes = Outcomes(policy, queue, self._orders.append, log)
        self._memory = HostMemory(policy.memory)
        self._dispatch = Dispatch(
            policy, queue, gpus, self._memory, self._workers, self._health, self._orders.append, log
        )

    @property
    def failures(self) -> int:
        """How many failures stand, those of files that cannot be collected included."""
        return self._outcomes.failures + len(self._uncollected)

    @property
    def finished(self) -> bool:
        if any(worker.process for worker in self._workers.values()):
            return False
        nobody_left = not self._workers and not self._queue.is_shared
        return self.stopping or nobody_left or not self.has_work()

    def has_work(self) -> bool:
        return bool(self.held_tasks()) or not self._queue.is_exhausted or self.is_discovering

    @property
    def is_discovering(self) -> bool:
        """Whether some files still wait for the process that may import them."""
        return self._dispatch.is_discovering

    def held_tasks(self) -> list[Task]:
        return [task for worker in self._workers.values() for task in worker.tasks()]

    def handle(self, event: Event, now: float) -> list[Order]:
        """Take one event, and return the orders that follow from it."""
        if isinstance(event, Reported):
            self._on_reported(event)
        elif isinstance(event, FailureSeen):
            self._on_failure_seen(event)
        else:
            self._on_change(event, now)
            self._check_maxfail()
            self._advance(now)
        orders = list(self._orders)
        self._orders.clear()
        return orders

    def _on_change(self, event: Event, now: float) -> None:
        if isinstance(event, Offered):
            worker = TrackedWorker(event.info, event.speed)
            self._workers[worker.name] = worker
            # A worker that has left and comes back keeps its record.
            self._health.setdefault(worker.name, Health(event.info))
            self._dispatch.add_worker(worker, now)
        elif isinstance(event, Recalled) and event.worker in self._workers:
            self._workers[event.worker].leaving = True
        elif isinstance(event, Joined):
            self._memory.note_process(event.worker, event.memory, self._workers)
            self._dispatch.note_collected(self._workers[event.worker], event.view, now)
        elif isinstance(event, Undiscovered):
            self._dispatch.note_undiscovered(event.environment, event.files)
        elif isinstance(event, BatchDone):
            self._on_batch_done(event, now)
        elif isinstance(event, Ended):
            self._on_ended(event, now)
        elif isinstance(event, Stopped):
            self._stop(event.reason)

    def _on_failure_seen(self, event: FailureSeen) -> None:
        decision = self._decide_failure(event.worker, event.test, event.shortage)
        process = self._workers[event.worker].process
        assert process is not None
        # Retries otherwise come last, and a risky test's failure would stop nothing.
        is_retried = decision is FailureDecision.RETRY
        if event.may_stop_run and is_retried and process.task_of[event.test].rank:
            process.retries_at_once = True
        self._orders.append(Relabel(event.worker, decision.label, process.retries_at_once))

    def _decide_failure(self, worker: str, test: str, shortage: Shortage | None) -> FailureDecision:
        process = self._workers[worker].process
        assert process is not None
        room = self._gpus if shortage is Shortage.GPU else self._memory
        # A test that runs out of memory all by itself has only itself to blame.
        starved = shortage if room.was_crowded(worker) else None
        return self._outcomes.decide_failure(process, test, starved=starved)

    def _on_reported(self, event: Reported) -> None:
        worker = self._workers[event.worker]
        result = event.result
        if not isinstance(result, TryResult):
            if result.outcome == "error":
                self._uncollected.add(result.name)
            self._orders.append(Record(worker.name, result))
            return
        self._health[worker.name].note_result(result)
        if result.outcome in FATAL:
            self._dispatch.note_death(worker, result.test)
        # A process that died could not send `FailureSeen`. A living one sends it unless the failure
        # is a shared fixture's, which nothing forgives.
        if result.outcome in FATAL or (event.was_killed and result.failed):
            self._decide_failure(worker.name, result.test, event.shortage)
        self._outcomes.record(worker, result, plugin_retries=event.plugin_retries)

    def _on_batch_done(self, event: BatchDone, now: float) -> None:
        worker = self._workers[event.worker]
        assert worker.process is not None
        rest = self._end_batch(worker, event.unstarted, now)
        worker.hold_first(rest)
        if event.ends_process:
            worker.process.enter(Phase.DISMISSED, now)
            return
        worker.process.enter(Phase.IDLE, now)
        if rest:
            # Its first task is bound to this process. The others are better off with anyone.
            self._log(f"worker {worker.name} gives tests back, since its batch ran over")
            self._dispatch.give_back(worker, keep=1)

    def _on_ended(self, event: Ended, now: float) -> None:
        worker = self._workers[event.worker]
        health = self._health[event.worker]
        process = worker.process
        assert process is not None
        # Unstarted tasks wait for this worker's next process, unless another worker is sooner.
        rest = self._end_batch(worker, event.unstarted, now)
        worker.hold_first(rest)
        self._dispatch.give_back(worker, keep=0)
        worker.process = None

        if event.died:
            self._deaths += 1
        most_deaths = self._policy.most_deaths
        too_many_deaths = most_deaths is not None and self._deaths > most_deaths
        # A process that died before any test has cost nothing, if another takes its place.
        is_harmless = event.died and process.is_fresh and not too_many_deaths
        if event.problem and not is_harmless:
            self._orders.append(Record(worker.name, event.problem))
        if too_many_deaths:
            self._stop(f"--max-worker-restart allows {most_deaths} crashed workers")
        if event.halted:
            self._stop(f"pytest was told to stop on worker {worker.name}")

        if event.problem and not process.tests_run:
            health.note_death_outside_tests()
        if health.dies_too_often() and not self.stopping:
            self._give_up_on(worker, health.deaths_in_a_row, event.problem)

    def _end_batch(
        self, worker: TrackedWorker, unstarted: Collection[str], now: float
    ) -> list[Task]:
        """Act on the batch's results, and return what it has not begun."""
        process = worker.process
        assert process is not None
        health = self._health[worker.name]
        self._gpus.release(worker.name)
        self._memory.release(worker.name)
        rest = []
        for task in process.batch:
            left = [test for test in task.tests if test in unstarted]
            if len(left) == len(task.tests):
                rest.append(task)
                continue
            results = process.results_of(task)
            self._queue.measured(task, sum(result.seconds for result in results))
            runs_again = self._outcomes.conclude(worker, health, task, results, is_over=not left)
            if left and not runs_again:
                rest.append(task.with_tests(left))
        process.end_batch()
        worker.held += health.add_to_check()
        if health.looks_broken() and self._is_worth_checking(worker):
            self._log(f"worker {worker.name} is paused and checked, since it fails test after test")
            self._queue.add([health.open_check(now)], first=True)
        return rest

    def _is_worth_checking(self, suspect: TrackedWorker) -> bool:
        """A check must be able to save something: the rest of the queue, or the failures."""
        if self._queue.is_shared:
            return True
        others = [
            other for other in self._workers.values() if other is not suspect and not other.leaving
        ]
        if any(other.info.place.is_like_but_not(suspect.info.place) for other in others):
            return True
        return bool(others) and not self._queue.is_exhausted

    def _give_up_on(self, worker: TrackedWorker, deaths: int, last: Problem | None) -> None:
        """Let a worker go. That fails the run only if nobody is left to run the tests."""
        worker.leave_as_broken(f"it died {deaths} times in a row")
        worker.held.clear()
        if all(other.leaving for other in self._workers.values()) and not self._queue.is_shared:
            message = f"gave up on worker {worker.name}: {worker.fault}"
            detail = f"{last.message}\n{last.detail}" if last else ""
            self._orders.append(Record(worker.name, Problem(message=message, detail=detail)))

    def _check_maxfail(self) -> None:
        if 0 < self._policy.maxfail <= self.failures:
            self._stop(f"stopping after {show_count(self.failures, 'failure')}")

    def _stop(self, reason: str) -> None:
        if not self.stopping:
            self.stopping = True
            self._log(f"no further test starts: {reason}")
            self._orders.append(StopAll(reason))

    def _advance(self, now: float) -> None:
        if self.stopping:
            return
        # What one worker does can free another, as when it returns a task that it cannot run.
        while True:
            has_queued = self._dispatch.advance_all(now)
            has_retired = self._retire_leavers()
            if not (has_queued or has_retired):
                break
        if not self.has_work():
            self._dispatch.dismiss_all(now)

    def _retire_leavers(self) -> bool:
        """Remove the leaving workers that have nothing left to do. Says whether there were any."""
        gone = [
            worker
            for worker in self._workers.values()
            if worker.leaving and not (worker.process or worker.held)
        ]
        for worker in gone:
            self._queue.give_back(worker.name, [], leaving=True)
            del self._workers[worker.name]
            self._memory.note_process(worker.name, 0)
            if worker.fault:
                self._orders.append(Notify(f"gave up on worker {worker.name}: {worker.fault}"))
            self._orders.append(Retire(worker.name, worker.fault))
        return bool(gone)
