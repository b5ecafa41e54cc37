"""Keeping workers busy: which process each needs, and what that process runs next."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from ...durations.ids import file_of
from ...durations.units import show_count, show_seconds
from ..results.events import PLAIN, Environment, Needs
from .adoption import Adoptions
from .gpu_sharing import GpuSharing
from .health import Health, answer_to
from .host_memory import HostMemory
from .messages import EndIdleProcess, Order, RunTasks, Start
from .policy import Policy
from .process_view import ProcessView
from .queues import Queue, TaskRequest
from .tasks import BATCH_SECONDS, NO_NEEDS, NO_TERMS, Requirements, Task
from .workers import Phase, Process, TrackedWorker, may_take

_OVERRUN = 2.0
"""A batch that has taken this many times its estimate gives its unstarted tests back."""


class Dispatch:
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
        self._policy, self._queue, self._gpus = policy, queue, gpus
        self._workers, self._health, self._give, self._log = workers, health, give, log
        self._memory = memory
        self.undiscovered: dict[Environment, list[str]] = {}
        """For each kind of process, the files whose tests only it can find."""
        self._files: dict[Environment, dict[str, None]] = defaultdict(dict)
        """For each kind of process, the files that have tests for it."""
        self._adoptions = Adoptions()
        self._has_locks = False
        self._restart_seconds = 0.0
        self._changed_queue = False

    def add_worker(self, worker: TrackedWorker, now: float) -> None:
        self._start(worker, None, now, "it has joined the run")

    def remove_worker(self, worker: TrackedWorker) -> None:
        self._queue.give_back(worker.name, [], leaving=True)
        del self._workers[worker.name]

    def join(self, worker: TrackedWorker, view: ProcessView, now: float) -> None:
        process = worker.process
        assert process is not None
        process.view = view
        self._queue.add_view(view, now)
        if process.files and process.files.issuperset(
            self.undiscovered.get(process.environment, ())
        ):
            self.undiscovered.pop(process.environment, None)
        for test, needs in view.needs.items():
            self._has_locks |= bool(needs.lock)
            if needs.environment != PLAIN and test in view.positions:
                self._files[needs.environment][file_of(test)] = None
        if process.files is None:
            self._restart_seconds = now - process.since
        if process.phase is Phase.STARTING:
            process.enter(Phase.IDLE, now)

    def note_death(self, worker: TrackedWorker, test: str) -> None:
        if worker.process and worker.process.view:
            self._adoptions.note_death(worker.process.view, test)

    def give_back(self, worker: TrackedWorker, *, keep: int) -> None:
        """Return all but the first `keep` tasks in a worker's hand, and its own second tries."""
        kept, rest = worker.hand[:keep], worker.hand[keep:]
        kept += [task for task in rest if _stays(task)]
        self._queue.give_back(worker.name, [task for task in rest if not _stays(task)])
        worker.hand = kept

    def advance_all(self, now: float) -> bool:
        """Give each waiting worker its next thing to do. Says whether that queued anything."""
        self._changed_queue = False
        # Those with a process choose first, so that none is started for work that they can do.
        for worker in sorted(self._workers.values(), key=lambda worker: worker.process is None):
            if worker.process is None:
                self._start_if_needed(worker, now)
            elif worker.process.phase is Phase.IDLE:
                self._feed(worker, worker.process, now)
        return self._changed_queue

    def dismiss_all(self, now: float) -> None:
        for worker in self._workers.values():
            if worker.process and worker.process.phase in (Phase.STARTING, Phase.IDLE):
                self._dismiss(worker, now, "no work is left")

    def _start_if_needed(self, worker: TrackedWorker, now: float) -> None:
        if not self._queue.has_view and not worker.leaving:
            self._start(worker, None, now, "nobody has collected the tests yet")
            return
        if not (worker.hand or worker.leaving) and (waiting := self._unattended_discoveries()):
            needs = Needs(ranks=waiting[0].ranks, env=waiting[0].rules)
            self._start_special(worker, needs, [], now, "some files need a process of their own")
            return
        while not worker.hand and self._take(worker, now):
            pass
        if worker.hand:
            self._start(worker, worker.hand[0], now, f"{worker.hand[0].tests[0]} waits for one")

    def _start(self, worker: TrackedWorker, task: Task | None, now: float, reason: str) -> None:
        needs = task.needs if task else NO_NEEDS
        own_files = list(dict.fromkeys(map(file_of, task.tests))) if task else []
        if task is not None and task.own_files_only:
            self._start_process(worker, needs, own_files, now, reason)
        elif needs.environment != PLAIN:
            self._start_special(worker, needs, own_files, now, reason)
        else:
            self._start_process(worker, needs, None, now, reason)

    def _start_special(
        self, worker: TrackedWorker, needs: Needs, own_files: list[str], now: float, reason: str
    ) -> None:
        """It imports only the files that have tests for a process like it, or may have."""
        unknown = self.undiscovered.get(needs.environment, [])
        files = list(dict.fromkeys([*self._files[needs.environment], *unknown, *own_files]))
        self._start_process(worker, needs, files, now, reason)

    def _start_process(
        self, worker: TrackedWorker, needs: Needs, files: list[str] | None, now: float, reason: str
    ) -> None:
        devices = self._gpus.devices_for(worker.name, needs)
        worker.process = Process(devices, set(files) if files else None, now, needs.environment)
        worker.process.enter(Phase.STARTING, now, self._restart_seconds)
        self._log(f"worker {worker.name} starts a process, since {reason}")
        self._give(Start(worker.name, devices, files, needs.environment))

    def _unattended_discoveries(self) -> list[Environment]:
        if not self.undiscovered:
            return []
        processes = (worker.process for worker in self._workers.values() if worker.process)
        starting = {each.environment for each in processes if each.phase is Phase.STARTING}
        return [environment for environment in self.undiscovered if environment not in starting]

    def _can_be_spared(self, worker: TrackedWorker) -> bool:
        """Whether a discovery waits for a worker, and another stays for the ordinary tests."""
        waiting = len(self._unattended_discoveries())
        if not waiting:
            return False
        others = [each.process for each in self._workers.values() if each is not worker]
        staying = [each for each in others if each and each.phase is not Phase.DISMISSED]
        coming = len(others) - len(staying)
        return waiting > coming and any(each.environment == PLAIN for each in staying)

    def _dismiss(self, worker: TrackedWorker, now: float, reason: str) -> None:
        assert worker.process is not None
        worker.process.enter(Phase.DISMISSED, now)
        self._log(f"worker {worker.name} ends its process, since {reason}")
        self._give(EndIdleProcess(worker.name))

    def _feed(self, worker: TrackedWorker, process: Process, now: float) -> None:
        """A test can start only once the next is known, or that there is none."""
        if worker.leaving:
            self.give_back(worker, keep=0 if process.kind is None else 1)
        is_unused = process.kind is None and not worker.hand and process.environment == PLAIN
        if is_unused and self._can_be_spared(worker):
            self._dismiss(worker, now, "some files need a process of their own")
            return
        while True:
            runnable = self._runnable(worker, process)
            if len(runnable) < len(worker.hand):
                self._run(worker, runnable, now, ending="the next task needs another process")
                return
            if len(runnable) > 1 and not self._policy.single_batch:
                self._run(worker, runnable, now, ending=None)
                return
            took = self._take(worker, now)
            if took is None:
                return
            if not took:
                # A process that has run nothing stays: it can still take whatever comes.
                is_in_the_way = process.environment != PLAIN or self._unattended_discoveries()
                if runnable or process.kind is not None or worker.leaving or is_in_the_way:
                    self._run(worker, runnable, now, ending="the queue has nothing more for it")
                return

    def _take(self, worker: TrackedWorker, now: float) -> bool | None:
        """Add to a worker's hand. Says whether the queue had anything, or None to wait."""
        if worker.leaving:
            return False
        health = self._health[worker.name]
        # Two suspects must not wait for each other, so a paused one still tries another's test.
        paused = health.is_paused(now) and not any(task.check for task in worker.hand)
        request = self._request(worker, now, checks_only=paused)
        tasks = self._take_for_own_process(worker, request) or self._queue.take(request)
        if tasks is None or (paused and not tasks):
            return None
        for task in tasks:
            if task.tests:
                worker.hand.append(task)
            elif task.check and task.check.suspect == worker.name and task.check.finding:
                self._log(f"worker {worker.name}'s failing test has {task.check.finding.value}")
                worker.hand += health.take_finding(task)
        return bool(tasks)

    def _take_for_own_process(
        self, worker: TrackedWorker, request: TaskRequest
    ) -> list[Task] | None:
        """A fresh process is exchanged for any task that needs another. Mostly that is a waste."""
        process = worker.process
        if process is None or worker.hand or request.environment is None or not self._files:
            return None

        def fits(task: Task) -> bool:
            return request.fits(task) and task.needs.environment == process.environment

        return self._queue.take(dataclasses.replace(request, fits=fits))

    def _request(self, worker: TrackedWorker, now: float, *, checks_only: bool) -> TaskRequest:
        staying = [each for each in self._workers.values() if not each.leaving]
        infos = [each.info for each in staying]
        verdicts: dict[tuple[str, Requirements], bool] = {}

        def allowed(name: str, terms: Requirements) -> bool:
            if terms is not NO_TERMS and (name, terms) not in verdicts:
                verdicts[name, terms] = may_take(name, terms, infos)
            return verdicts.get((name, terms), True)

        taking = [w for w in staying if w is worker or not self._health[w.name].is_paused(now)]
        phases = [each.process.phase for each in staying if each.process]
        locked = self._locks_of_others(worker)
        return TaskRequest(
            worker.name,
            now,
            behind=worker.hand[-1] if worker.hand else None,
            fits=partial(self._could_come_next, worker, locked),
            may_take=allowed,
            free_in={each.name: self._free_in(each, now) for each in taking},
            speeds={each.name: each.speed for each in staying},
            restart_seconds=self._restart_seconds,
            checks_only=checks_only,
            everything=self._policy.single_batch,
            others_starting=Phase.STARTING in phases,
            environment=self._environment_to_keep(worker),
            locked=locked,
        )

    def _locks_of_others(self, worker: TrackedWorker) -> frozenset[str]:
        if not self._has_locks:
            return frozenset()
        others = (each for each in self._workers.values() if each is not worker)
        return frozenset(name for each in others for t in each.tasks() for name in t.needs.lock)

    def _environment_to_keep(self, worker: TrackedWorker) -> Environment | None:
        """Among several workers, a fresh ordinary process may as well start on the longest work."""
        process = worker.process
        if process is None:
            return None
        is_free = process.environment == PLAIN and not worker.hand and len(self._workers) > 1
        return None if is_free else process.environment

    def _free_in(self, worker: TrackedWorker, now: float) -> float:
        seconds = sum(map(self._queue.seconds, worker.hand)) / worker.speed
        process = worker.process
        if process is not None:
            seconds += process.seconds_left(now)
        if process is None or process.phase in (Phase.LAST_BATCH, Phase.DISMISSED):
            seconds += self._restart_seconds
        return seconds

    def _could_come_next(self, worker: TrackedWorker, locked: frozenset[str], task: Task) -> bool:
        if locked and not locked.isdisjoint(task.needs.lock):
            return False
        if not task.tests or not worker.hand:
            return True  # A process that has nothing to run can be exchanged for one that fits.
        return self._can_follow(worker, worker.hand[-1], task)

    def _can_follow(self, worker: TrackedWorker, before: Task, task: Task) -> bool:
        assert worker.process is not None
        assert worker.process.view is not None
        in_order = not worker.process.view.ordered or self._policy.single_batch
        return task.process == before.process and (
            in_order or task.positions[0] > before.positions[1]
        )

    def _runnable(self, worker: TrackedWorker, process: Process) -> list[Task]:
        """The tasks at the start of a worker's hand that its process can run one after another."""
        bound = 0 if process.kind is None else 1
        runnable, waiting = worker.hand[:bound], deque(worker.hand[bound:])
        room = self._policy.recycle_after or math.inf
        room -= process.tests_run + sum(len(task.tests) for task in runnable)
        while waiting and self._is_equipped(worker, process, waiting[0]):
            if runnable and not self._can_follow(worker, runnable[-1], waiting[0]):
                break
            if runnable and len(waiting[0].tests) > room:
                break
            if task := self._with_own_ids(worker, process, waiting.popleft()):
                runnable.append(task)
                room -= len(task.tests)
        worker.hand = [*runnable, *waiting]
        return runnable

    def _is_equipped(self, worker: TrackedWorker, process: Process, task: Task) -> bool:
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
        if unknown := process.view.unknown_functions(task):
            finder = task.source.worker if task.source else ""
            if finder != worker.name and not (task.terms.only or task.terms.kind or task.check):
                self._log(f"{unknown[0]} goes to worker {finder}, since it differs elsewhere")
                self._add(replace(task, terms=replace(task.terms, only=finder)))
                return None
            self._log(f"worker {worker.name} runs its own cases of {unknown[0]}, since ids differ")
            task = self._adoptions.adopt(task, unknown, process.view)
        if not task.tests and task.check and not task.check.finding:
            self._add(answer_to(task, None, worker.name, worker.info.place))
        return task if task.tests else None

    def _add(self, task: Task) -> None:
        self._queue.add([task], first=True)
        self._changed_queue = True

    def _run(
        self, worker: TrackedWorker, runnable: list[Task], now: float, *, ending: str | None
    ) -> None:
        """Start a batch. With `ending`, the process runs nothing after `runnable`."""
        process = worker.process
        assert process is not None
        if not runnable:
            self._dismiss(worker, now, ending or "")
            return
        batch = runnable if ending else runnable[:-1]
        if not self._policy.single_batch:
            batch = list(takewhile(partial(_shares_a_claim, batch[0]), batch))
        if not self._has_room(worker, batch):
            if not process.waits_for_room:
                self._log(f"worker {worker.name} waits, since {batch[0].tests[0]} does not fit yet")
            process.waits_for_room = True
            return
        following = runnable[len(batch)].tests[0] if len(batch) < len(runnable) else None
        del worker.hand[: len(batch)]
        process.begin_batch(batch, self._refusals(worker, process, batch))
        seconds = sum(map(self._queue.seconds, batch)) / worker.speed
        phase = Phase.LAST_BATCH if following is None else Phase.RUNNING
        process.enter(phase, now, seconds + batch[0].setup_seconds)
        self._log(
            f"worker {worker.name} runs {show_count(len(process.task_of), 'test')} from "
            f"{batch[0].tests[0]}, for about {show_seconds(seconds)}"
            + (f", and then ends its process, since {ending}" if following is None else "")
        )
        self._give(self._order(worker, process, following, seconds))

    def _has_room(self, worker: TrackedWorker, batch: list[Task]) -> bool:
        """Always the GPU first, or two workers could each hold what the other waits for."""
        if not self._gpus.admit(worker.name, batch[0].needs, max(task.memory for task in batch)):
            return False
        peak = max(task.host_memory for task in batch)
        return self._memory.admit(worker.name, peak, alone=batch[0].alone)

    def _order(
        self, worker: TrackedWorker, process: Process, following: str | None, seconds: float
    ) -> RunTasks:
        assert process.view is not None
        unreported = [test for task in process.batch if task.check for test in task.tests]
        if self._policy.single_batch:
            tasks, budget = [_in_order(process.task_of, process.view)], None
        else:
            tasks = [task.tests for task in process.batch]
            budget = seconds * _OVERRUN + BATCH_SECONDS
        to_trace = {test: share for task in process.batch for test, share in task.to_trace.items()}
        return RunTasks(
            worker.name, tasks, following, budget, process.refused, unreported, to_trace
        )

    def _refusals(
        self, worker: TrackedWorker, process: Process, batch: list[Task]
    ) -> dict[str, str]:
        """Tests whose needs this worker cannot meet. It has them only since nobody else can."""
        assert process.view is not None
        refusals = {}
        for task in batch:
            for test in (
                task.tests if task.needs.gpus or task.needs.gpu_memory or task.needs.ranks else ()
            ):
                needs = process.view.needs.get(test, NO_NEEDS)
                if worker.name not in self._gpus.able(needs):
                    refusals[test] = self._gpus.why_unable(needs)
        return refusals


def _in_order(task_of: dict[str, Task], view: ProcessView) -> list[str]:
    """pytest's order, in which a group's tests need not be neighbours, but for promoted tasks."""

    def position(test: str) -> float:
        task = task_of[test]
        return task.positions[0] if task.rank else view.positions[test]

    return sorted(task_of, key=position)


def _shares_a_claim(first: Task, task: Task) -> bool:
    same_gpus = (task.needs.gpus, task.needs.exclusive) == (first.needs.gpus, first.needs.exclusive)
    return same_gpus and task.alone == first.alone


def _stays(task: Task) -> bool:
    return task.is_urgent or _is_second_try(task)


def _is_second_try(task: Task) -> bool:
    """Whether a suspect is to try this in a fresh process, which nobody can do for it."""
    return task.check is not None and task.check.finding is not None and bool(task.tests)
