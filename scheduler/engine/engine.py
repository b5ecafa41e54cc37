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
    def __init__(
        self,
        policy: Policy,
        queue: Queue,
        gpus: GpuSharing,
        log: Callable[[str], None] = lambda decision: None,
    ) -> None:
        """`log` hears of each decision, with its reason."""
        self.stopping = False
        self._policy, self._queue, self._gpus, self._log = policy, queue, gpus, log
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
        return bool(self._dispatch.undiscovered)

    def held_tasks(self) -> list[Task]:
        return [task for worker in self._workers.values() for task in worker.tasks()]

    def handle(self, event: Event, now: float) -> list[Order]:
        if isinstance(event, Reported):
            self._on_reported(event)
        elif isinstance(event, FailureSeen):
            self._on_failing(event)
        else:
            self._on_change(event, now)
            self._check_maxfail()
            self._advance(now)
        orders = list(self._orders)
        self._orders.clear()
        return orders

    def _on_change(self, event: Event, now: float) -> None:
        if isinstance(event, Offered):
            self._workers[event.info.name] = TrackedWorker(event.info, event.speed)
            self._health.setdefault(event.info.name, Health(event.info))
            self._dispatch.add_worker(self._workers[event.info.name], now)
        elif isinstance(event, Recalled) and event.worker in self._workers:
            self._workers[event.worker].leaving = True
        elif isinstance(event, Joined):
            self._memory.note_process(event.worker, event.memory, self._workers)
            self._dispatch.join(self._workers[event.worker], event.view, now)
        elif isinstance(event, Undiscovered):
            self._dispatch.undiscovered[event.environment] = event.files
        elif isinstance(event, BatchDone):
            self._on_batch_done(event, now)
        elif isinstance(event, Ended):
            self._on_ended(event, now)
        elif isinstance(event, Stopped):
            self._stop(event.reason)

    def _on_failing(self, event: FailureSeen) -> None:
        ruling = self._rule(event.worker, event.test, event.shortage)
        process = self._workers[event.worker].process
        assert process is not None
        # Retries otherwise come last, and a risky test's failure would stop nothing.
        if (
            event.may_stop_run
            and ruling is FailureDecision.RETRY
            and process.task_of[event.test].rank
        ):
            process.retries_at_once = True
        self._orders.append(Relabel(event.worker, ruling.label, process.retries_at_once))

    def _rule(self, worker: str, test: str, shortage: Shortage | None) -> FailureDecision:
        process = self._workers[worker].process
        assert process is not None
        room = self._gpus if shortage is Shortage.GPU else self._memory
        starved = shortage if room.was_crowded(worker) else None
        return self._outcomes.rule(process, test, starved=starved)

    def _on_reported(self, event: Reported) -> None:
        worker, result = self._workers[event.worker], event.result
        if not isinstance(result, TryResult):
            if result.outcome == "error":
                self._uncollected.add(result.name)
            self._orders.append(Record(worker.name, result))
            return
        self._health[worker.name].note_result(result)
        if result.outcome in FATAL:
            self._dispatch.note_death(worker, result.test)
        # A process that died could not ask for a ruling. A living one asks unless the failure is
        # a shared fixture's, which nothing forgives.
        if result.outcome in FATAL or (event.was_killed and result.failed):
            self._rule(worker.name, result.test, event.shortage)
        self._outcomes.record(worker, result, plugin_retries=event.plugin_retries)

    def _on_batch_done(self, event: BatchDone, now: float) -> None:
        worker = self._workers[event.worker]
        assert worker.process is not None
        rest = self._end_batch(worker, event.unstarted, now)
        worker.hand = [*rest, *worker.hand]
        if event.ends_process:
            worker.process.enter(Phase.DISMISSED, now)
            return
        worker.process.enter(Phase.IDLE, now)
        if rest:
            # Its first task is bound to this process. The others are better off with anyone.
            self._log(f"worker {worker.name} gives tests back, since its batch ran over")
            self._dispatch.give_back(worker, keep=1)

    def _on_ended(self, event: Ended, now: float) -> None:
        worker, health = self._workers[event.worker], self._health[event.worker]
        process = worker.process
        assert process is not None
        # They wait for this worker's next process, unless another worker is sooner.
        worker.hand = [*self._end_batch(worker, event.unstarted, now), *worker.hand]
        self._dispatch.give_back(worker, keep=0)
        worker.process = None
        self._deaths += event.died
        too_many = self._policy.most_deaths is not None and self._deaths > self._policy.most_deaths
        # A process that died before any test has cost nothing, if another takes its place.
        if event.problem and (process.kind is not None or not event.died or too_many):
            self._orders.append(Record(worker.name, event.problem))
        if too_many:
            self._stop(f"--max-worker-restart allows {self._policy.most_deaths} crashed workers")
        if event.halted:
            self._stop(f"pytest was told to stop on worker {worker.name}")
        if event.problem and not process.tests_run:
            health.note_death_outside_tests()
        if (deaths := health.deaths_in_a_row()) and not self.stopping:
            self._give_up(worker, deaths, event.problem)

    def _end_batch(
        self, worker: TrackedWorker, unstarted: Collection[str], now: float
    ) -> list[Task]:
        """Act on the batch's results, and return what it has not begun."""
        process, health = worker.process, self._health[worker.name]
        assert process is not None
        self._gpus.release(worker.name)
        self._memory.release(worker.name)
        rest = []
        for task in process.batch:
            left = [test for test in task.tests if test in unstarted]
            if len(left) == len(task.tests):
                rest.append(task)
                continue
            results = (process.results.get(test) for test in task.tests)
            self._queue.measured(task, sum(result.seconds for result in results if result))
            runs_again = self._outcomes.conclude(worker, health, task, is_over=not left)
            if left and not runs_again:
                rest.append(task.with_tests(left))
        process.end_batch()
        worker.hand += health.add_to_check()
        if health.looks_broken() and self._can_check(worker):
            self._log(f"worker {worker.name} is paused and checked, since it fails test after test")
            self._queue.add([health.open_check(now)], first=True)
        return rest

    def _can_check(self, suspect: TrackedWorker) -> bool:
        """A check must be able to save something: the rest of the queue, or the failures."""
        if self._queue.is_shared:
            return True
        others = [w for w in self._workers.values() if w is not suspect and not w.leaving]
        if any(other.info.place.is_like_but_not(suspect.info.place) for other in others):
            return True
        return bool(others) and not self._queue.is_exhausted

    def _give_up(self, worker: TrackedWorker, deaths: int, last: Problem | None) -> None:
        worker.leaving, worker.fault = True, f"it died {deaths} times in a row"
        worker.hand.clear()
        if all(each.leaving for each in self._workers.values()) and not self._queue.is_shared:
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
        while self._dispatch.advance_all(now) | self._retire_leavers():
            pass
        if not self.has_work():
            self._dispatch.dismiss_all(now)

    def _retire_leavers(self) -> bool:
        gone = [w for w in self._workers.values() if w.leaving and not (w.process or w.hand)]
        for worker in gone:
            self._dispatch.remove_worker(worker)
            self._memory.note_process(worker.name, 0)
            if worker.fault:
                self._orders.append(Notify(f"gave up on worker {worker.name}: {worker.fault}"))
            self._orders.append(Retire(worker.name, worker.fault))
        return bool(gone)
