"""One longest-first queue for workers that must hold their next test before they start one.

Pure policy. What an xdist worker is handed waits behind the test that it is about to start, and
cannot be taken back, so plain longest-first would give the two longest tests to one worker.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from ..scheduler.engine.dispatch import BATCH_SECONDS, BATCH_TASKS, PASSING_COSTS, Task, long_first
from ..scheduler.planning.pieces import WORTH_A_COST

_LOOKAHEAD = 200
_FILLER_SHARE = 0.05


class SharedQueue:
    def __init__(self, tasks: Sequence[Task], costs: Mapping[str, float]) -> None:
        self._costs = costs
        self._open = set(tasks)
        self._order = deque(long_first(tasks, costs))
        known = [task for task in tasks if not task.guessed and task.allowed is None]
        self._cheapest = sorted(known, key=self._price, reverse=True)
        self._guessed = self._measured = 0.5

    def __bool__(self) -> bool:
        return bool(self._open)

    def put_back(self, task: Task) -> None:
        self._open.add(task)
        self._order.appendleft(task)

    def seconds(self, task: Task) -> float:
        return task.seconds * (self._measured / self._guessed if task.guessed else 1)

    def measured(self, task: Task, seconds: float) -> None:
        """One of a task's tests took this long. That corrects the guesses that remain."""
        if task.guessed:
            self._guessed += task.seconds / len(task.tests)
            self._measured += seconds

    def take(self, worker: str, behind: Task | None, busy: Mapping[str, float]) -> list[Task]:
        """A worker's next tasks; none if the others would be done sooner without it.

        `busy` says for how long each worker that can take more is predicted to be busy.
        """
        # A short test behind a long one puts the real choice off until the long one is over.
        filler = self._filler(behind, busy[worker]) if behind else None
        batch = [filler] if filler else self._batch(worker, dict(busy))
        self._open.difference_update(batch)
        return batch

    def _filler(self, behind: Task, busy: float) -> Task | None:
        while self._cheapest and self._cheapest[-1] not in self._open:
            self._cheapest.pop()
        if busy <= BATCH_SECONDS or not self._cheapest:
            return None
        cheap = self._price(self._cheapest[-1]) + self._setup(behind) <= busy * _FILLER_SHARE
        return self._cheapest[-1] if cheap else None

    def _batch(self, worker: str, busy: dict[str, float]) -> list[Task]:
        """Deal the tasks to whoever is free first, in thought, until this worker's turn comes."""
        waiting = self._waiting()
        free = busy[worker] <= BATCH_SECONDS  # Surely so; that another is, is only predicted.
        for seen, task in enumerate(waiting):
            able = [name for name in busy if task.allows(name)]
            name = min(able, key=lambda name: (busy[name], name != worker), default=None)
            if name == worker or (worker in able and (free or seen >= _LOOKAHEAD)):
                return self._with_neighbours(task, waiting, worker, len(busy))
            if name is not None:
                busy[name] += self.seconds(task)
        return []

    def _with_neighbours(
        self, first: Task, following: Iterator[Task], worker: str, workers: int
    ) -> list[Task]:
        """Short tests go together to save round trips, and others to share a dear fixture."""
        setup = self._setup(first)
        room = len(self._open) // (2 * workers)
        batch, seconds = [first], self.seconds(first)
        for task in islice(following, room if setup > BATCH_SECONDS else min(room, BATCH_TASKS)):
            seconds += self.seconds(task)
            worth = setup * WORTH_A_COST if task.costs == first.costs else 0.0
            if seconds > max(BATCH_SECONDS, worth) or not task.allows(worker):
                break
            batch.append(task)
        return batch

    def _waiting(self) -> Iterator[Task]:
        while self._order and self._order[0] not in self._open:
            self._order.popleft()
        return (task for task in self._order if task in self._open)

    def _price(self, task: Task) -> float:
        return task.seconds + self._setup(task)

    def _setup(self, task: Task) -> float:
        """The fixtures that a worker sets up again if it runs another file's test in between."""
        return sum(self._costs[key] for key in task.costs if key.startswith(PASSING_COSTS))
