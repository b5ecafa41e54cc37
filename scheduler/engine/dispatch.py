"""Who runs what next: each worker works off its own queue, and takes from others' when idle.

Pure policy. The pool drives it with real processes and the simulator with recorded durations.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..planning.pieces import WORTH_A_COST
from ..results.events import Needs

BATCH_SECONDS = 0.05
"""Short tests are handed out together up to this time, to save round trips."""

BATCH_TASKS = 32
PASSING_COSTS = ("class:", "module:", "package:")
NO_NEEDS = Needs()

_OVERDUE = 0.5


@dataclass(slots=True, eq=False)
class Task:
    """One test, or several that must run in one process, in order."""

    tests: tuple[str, ...]
    seconds: float
    files: tuple[str, ...] = ()
    costs: tuple[str, ...] = ()
    """The keys of the imports and fixtures that it needs."""
    guessed: bool = False
    needs: Needs = NO_NEEDS
    memory: int = 0
    """GPU memory, as declared or else as recorded."""
    process: Hashable = None
    """Only tasks that agree on this may share a process."""
    allowed: frozenset[str] | None = None
    """The workers that may run it; None for all."""
    retry: int = 0

    def allows(self, worker: str) -> bool:
        return self.allowed is None or worker in self.allowed


def long_first(tasks: Sequence[Task], costs: Mapping[str, float]) -> list[Task]:
    """Long tasks first, so that the end is made of short ones; the rest in the suite's order.

    A task stays in its place if leaving it would set a dear module or class fixture up twice.
    """

    def rank(task: Task) -> float:
        if task.seconds <= BATCH_SECONDS:
            return 0.0
        again = sum(costs[key] for key in task.costs if _passes(key))
        return -task.seconds if task.seconds >= again * WORTH_A_COST else 0.0

    return sorted(tasks, key=rank)


def _passes(key: str) -> bool:
    """Whether a fixture is torn down before its worker ends. A parametrized one always is."""
    return key.startswith(PASSING_COSTS) or (key.startswith("session:") and key.endswith("]"))


@dataclass
class _Queue:
    name: str
    speed: float
    tasks: deque[Task] = field(default_factory=deque)
    known: float = 0.0
    guessed: float = 0.0
    paid: set[str] = field(default_factory=set)
    batch: list[Task] = field(default_factory=list)
    since: float = 0.0
    until: float = 0.0
    paused: bool = False

    def count(self, tasks: Iterable[Task], sign: int) -> None:
        for task in tasks:
            if task.guessed:
                self.guessed += sign * task.seconds
            else:
                self.known += sign * task.seconds


class Dispatcher:
    def __init__(self, speeds: Mapping[str, float], costs: Mapping[str, float]) -> None:
        """`speeds` names the workers, with how many times faster than estimated each is."""
        self._queues = {name: _Queue(name, speed) for name, speed in speeds.items()}
        self._costs = costs
        self._guessed = self._measured = 0.5

    def __bool__(self) -> bool:
        return any(queue.tasks for queue in self._queues.values())

    @property
    def workers(self) -> list[str]:
        return list(self._queues)

    def add(self, worker: str | None, tasks: Sequence[Task], *, first: bool = False) -> None:
        """Queue tasks for a worker, or else for the least loaded that may run them, if any."""
        for task in reversed(tasks) if first else tasks:
            queue = self._queues.get(worker or "")
            if queue is None or not task.allows(queue.name):
                able = [each for each in self._queues.values() if task.allows(each.name)]
                queue = min(able, key=lambda each: (each.paused, self._queued(each)), default=None)
            if queue is not None:
                (queue.tasks.appendleft if first else queue.tasks.append)(task)
                queue.count([task], +1)

    def arrange(self) -> None:
        """Put long work first in every queue. A lone worker gains nothing by that."""
        for queue in self._queues.values() if len(self._queues) > 1 else ():
            queue.tasks = deque(long_first(queue.tasks, self._costs))

    def take(self, worker: str, now: float, most: float = math.inf) -> list[Task]:
        """An idle worker's next batch, if any: `most` tests, unless one task has more."""
        queue = self._queues[worker]
        self._leave_to_faster(queue, now)
        if queue.paused or not (queue.tasks or self._steal(queue, now)):
            return []
        batch = self._batch(queue, most)
        queue.count(batch, -1)
        seconds = sum(self._seconds(task, queue) for task in batch)
        queue.batch, queue.since = batch, now
        queue.until = now + seconds + self._unpaid(queue.paid, batch)
        queue.paid.update(key for task in batch for key in task.costs if not _passes(key))
        return batch

    def finished(self, worker: str, seconds: Mapping[str, float]) -> None:
        """A worker's batch is over. The times of its tests correct the guesses that remain."""
        queue = self._queues[worker]
        for task in queue.batch:
            if task.guessed and task.tests[0] in seconds:
                self._guessed += task.seconds
                self._measured += sum(seconds.get(test, 0.0) for test in task.tests)
        queue.batch = []

    def has_paid(self, worker: str, keys: Iterable[str]) -> None:
        self._queues[worker].paid.update(keys)

    def restarted(self, worker: str) -> None:
        self._queues[worker].paid.clear()

    def pause(self, worker: str, paused: bool = True) -> None:
        self._queues[worker].paused = paused

    def retire(self, worker: str) -> None:
        tasks = self._queues.pop(worker).tasks
        self.add(None, tasks)

    def remove(self, wanted: Callable[[Task], bool]) -> list[Task]:
        removed = []
        for queue in self._queues.values():
            removed += self._extract(queue, [task for task in queue.tasks if wanted(task)])
        return removed

    def seconds_left(self, now: float) -> float:
        queues = self._queues.values()
        even = sum(self._running(q, now) + self._queued(q) for q in queues) / max(len(queues), 1)
        return max([even, *(self._running(queue, now) for queue in queues)])

    def _seconds(self, task: Task, queue: _Queue) -> float:
        return task.seconds * (self._measured / self._guessed if task.guessed else 1) / queue.speed

    def _queued(self, queue: _Queue) -> float:
        return max(queue.known + queue.guessed * self._measured / self._guessed, 0) / queue.speed

    def _running(self, queue: _Queue, now: float) -> float:
        """The time left for a batch. The longer one is overdue, the longer it tends to go on."""
        if not queue.batch:
            return 0.0
        return queue.until - now if now < queue.until else (now - queue.since) * _OVERDUE

    def _unpaid(self, paid: set[str], tasks: Iterable[Task]) -> float:
        return sum(self._costs[key] for key in {key for t in tasks for key in t.costs} - paid)

    def _batch(self, queue: _Queue, most: float) -> list[Task]:
        alone = len(self._queues) == 1
        room = math.inf if alone else min(BATCH_TASKS, len(queue.tasks) // 4)
        first = queue.tasks.popleft()
        batch, seconds, tests = [first], self._seconds(first, queue), len(first.tests)
        while queue.tasks and len(batch) < room:
            task = queue.tasks[0]
            seconds += self._seconds(task, queue)
            tests += len(task.tests)
            alike = task.process == first.process and (
                alone or (task.needs == first.needs and seconds <= BATCH_SECONDS)
            )
            if tests > most or not alike:
                break
            batch.append(queue.tasks.popleft())
        return batch

    def _leave_to_faster(self, queue: _Queue, now: float) -> None:
        """Pass on long tasks that a faster device would finish sooner, even after all its own."""
        faster = [q for q in self._queues.values() if q.speed > queue.speed and not q.paused]

        def end_on(other: _Queue, task: Task) -> float:
            ahead = self._running(other, now) + self._queued(other)
            return ahead + self._unpaid(other.paid, [task]) + self._seconds(task, other)

        while faster and queue.tasks:
            task = queue.tasks[0]
            ends = {q.name: end_on(q, task) for q in faster if task.allows(q.name)}
            if not ends or min(ends.values()) + BATCH_SECONDS >= self._seconds(task, queue):
                return
            self.add(min(ends, key=ends.__getitem__), self._extract(queue, [task]), first=True)

    def _steal(self, thief: _Queue, now: float) -> bool:
        def finish(queue: _Queue) -> float:
            return math.inf if queue.paused else self._running(queue, now) + self._queued(queue)

        victims = [queue for queue in self._queues.values() if queue.tasks]
        for victim in sorted(victims, key=finish, reverse=True):
            left = finish(victim)
            if loot := self._long_task(thief, victim, left) or self._files(thief, victim, left):
                self.add(thief.name, self._extract(victim, loot))
                return True
        return False

    def _long_task(self, thief: _Queue, victim: _Queue, left: float) -> list[Task]:
        """The task that the victim would start next, if it is long and cheap to move."""
        task = victim.tasks[0]
        seconds, extra = self._seconds(task, thief), self._unpaid(thief.paid, [task])
        long = seconds > max(BATCH_SECONDS, extra * WORTH_A_COST)
        return [task] if long and task.allows(thief.name) and seconds + extra < left else []

    def _files(self, thief: _Queue, victim: _Queue, left: float) -> list[Task]:
        """Tasks of the files that give most work for their cost, until both would end together."""
        files = defaultdict(list)
        for task in reversed(victim.tasks):
            if task.allows(thief.name):
                files[task.files].append(task)

        def cost_of_work(tasks: list[Task]) -> float:
            return self._unpaid(thief.paid, tasks) / (sum(task.seconds for task in tasks) + 1e-9)

        paid, busy = set(thief.paid), 0.0
        loot: list[Task] = []
        for tasks in sorted(files.values(), key=cost_of_work):
            for task in tasks:
                more = self._seconds(task, thief) + self._unpaid(paid, [task])
                # From a paused victim, a little at a time: it may come back.
                if busy + more < left and not (victim.paused and len(loot) >= BATCH_TASKS):
                    busy, left = busy + more, left - self._seconds(task, victim)
                    paid.update(task.costs)
                    loot.append(task)
        return loot

    def _extract(self, queue: _Queue, tasks: list[Task]) -> list[Task]:
        """Take tasks out of a queue, and return them in its order."""
        queue.count(tasks, -1)
        if len(tasks) == 1 and queue.tasks[0] is tasks[0]:
            return [queue.tasks.popleft()]
        taken = set(tasks)
        tasks = [task for task in queue.tasks if task in taken]
        queue.tasks = deque(task for task in queue.tasks if task not in taken)
        return tasks
