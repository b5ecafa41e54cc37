"""The queue of one machine: long work first, for workers that must know their next test.

A worker names its next test to pytest before it starts the current one, and cannot take that back.
Plain longest-first would therefore put the two longest tests on one worker.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from ...durations.ids import file_of
from ..planning.pieces import WORTH_A_COST
from .catalog import SECOND_VIEW_SECONDS, Catalog
from .process_view import ProcessView
from .queues import FILLER_SHARE, TaskRequest, arrange, fillers_among, price_as_filler
from .tasks import BATCH_SECONDS, NO_REQUIREMENTS, Task

_LOOKAHEAD = 200
"""With more tasks ahead than this, every worker will be needed, and a choice matters little."""

_BATCH_TASKS = 128
"""The most short tasks in one batch. More save round trips, but only one worker can run them."""
_ROUNDS = 4
"""A batch holds at most this fraction of a worker's share of what is left."""


class LocalQueue:
    """The `Queue` of a run on one machine."""

    is_shared = False

    def __init__(self) -> None:
        self._catalog: Catalog | None = None
        self._views: list[ProcessView] = []
        """The views whose tasks are not queued yet."""
        self._first_view_at: float | None = None
        self._open: set[Task] = set()
        """The tasks that no worker has taken."""
        self._open_seconds = 0.0
        self._order: deque[Task] = deque()
        """The order of the open tasks. Taken ones stay in it until they reach its head."""
        self._fillers: list[Task] = []
        # Both start above zero, so that one quick test does not scale all guesses to nothing.
        self._guessed_seconds = 0.5
        self._measured_seconds = 0.5

    @property
    def has_view(self) -> bool:
        return self._first_view_at is not None

    @property
    def is_exhausted(self) -> bool:
        return self.has_view and not (self._open or self._views)

    def use(self, catalog: Catalog) -> None:
        """Call before the first view. The estimates depend on what pytest has found."""
        self._catalog = catalog

    def add_view(self, view: ProcessView, now: float) -> None:
        assert self._catalog is not None
        self._catalog.add(view)
        self._views.append(view)
        if self._first_view_at is None:
            self._first_view_at = now

    def take(self, request: TaskRequest) -> list[Task] | None:
        if self._awaits_second_view(request):
            return None
        self._queue_new_tasks(workers=len(request.speeds))
        if request.checks_only:
            batch = [task for task in self._waiting() if _is_check_for(request, task)]
        elif request.everything:
            batch = self._all_for_one_process(request)
        else:
            batch = self._filler(request) or self._batch(request)
        self._open.difference_update(batch)
        self._open_seconds -= sum(task.seconds for task in batch)
        return batch

    def add(self, tasks: Sequence[Task], *, first: bool) -> None:
        self._open.update(tasks)
        self._open_seconds += sum(task.seconds for task in tasks)
        if first:
            self._order.extendleft(reversed(tasks))
        else:
            self._order.extend(tasks)

    def give_back(self, worker: str, tasks: Sequence[Task], *, leaving: bool = False) -> None:
        # Copies, since the originals may still stand further back in the order.
        self.add([task.with_tests(task.tests) for task in tasks], first=True)

    def seconds(self, task: Task) -> float:
        if task.guessed:
            return task.seconds * self._measured_seconds / self._guessed_seconds
        return task.seconds

    def measured(self, task: Task, seconds: float) -> None:
        """What a guessed task really took corrects the guesses that remain."""
        if task.guessed:
            self._guessed_seconds += task.seconds
            self._measured_seconds += seconds

    def _awaits_second_view(self, request: TaskRequest) -> bool:
        if len(self._views) != 1 or not request.others_starting:
            return False
        assert self._catalog is not None
        assert self._first_view_at is not None
        in_time = request.now - self._first_view_at < SECOND_VIEW_SECONDS
        return in_time and self._catalog.needs_second_view(self._views[0])

    def _queue_new_tasks(self, *, workers: int) -> None:
        views = self._views
        self._views = []
        for view in views:
            assert self._catalog is not None
            tasks = self._catalog.tasks(view)
            if tasks and workers > 1 and not view.ordered:
                tasks = arrange(tasks, workers)
                self._fillers = fillers_among([*self._fillers, *tasks])
            self.add(tasks, first=False)

    def _waiting(self) -> Iterator[Task]:
        while self._order and self._order[0] not in self._open:
            self._order.popleft()
        return (task for task in self._order if task in self._open)

    def _all_for_one_process(self, request: TaskRequest) -> list[Task]:
        fitting = [task for task in self._waiting() if request.fits(task)]
        return [task for task in fitting if task.process == fitting[0].process]

    def _filler(self, request: TaskRequest) -> list[Task]:
        """A short test behind a long one puts the real choice off until the long one is over."""
        while self._fillers and self._fillers[-1] not in self._open:
            self._fillers.pop()
        if request.behind is None or not self._fillers:
            return []
        wait = self.seconds(request.behind)
        filler = self._fillers[-1]
        # After a test of another file, the long one's fixtures would be set up again.
        price = price_as_filler(filler) + request.behind.setup_seconds
        cheap = wait > BATCH_SECONDS and price <= wait * FILLER_SHARE
        if cheap and _suits(request, filler):
            return [filler]
        return []

    def _batch(self, request: TaskRequest) -> list[Task]:
        """Simulate handing out the tasks in order, until one falls to this worker."""
        worker = request.worker
        speeds = request.speeds
        free_in = dict(request.free_in)
        # That this worker is free is certain. That another soon will be is only a forecast.
        eager = free_in[worker] <= BATCH_SECONDS and speeds[worker] >= max(speeds.values())
        waiting = self._waiting()
        for passed_over, task in enumerate(waiting):
            suits = _suits(request, task)
            if suits and (eager or passed_over >= _LOOKAHEAD):
                return self._with_neighbours(request, task, waiting)
            if passed_over >= _LOOKAHEAD:
                continue
            able = [name for name in free_in if request.may_take(name, task.requirements)]
            if not able:
                continue
            seconds = self.seconds(task)
            ends = {name: free_in[name] + seconds / speeds[name] for name in able}
            # A tie goes to the worker that is asking.
            soonest = min(able, key=lambda name: (ends[name], name != worker))
            if soonest == worker and suits:
                return self._with_neighbours(request, task, waiting)
            free_in[soonest] = ends[soonest]
        return []

    def _with_neighbours(
        self, request: TaskRequest, first: Task, rest: Iterator[Task]
    ) -> list[Task]:
        """Short tests go together to save round trips, and others to share a fixture."""
        parts = _ROUNDS * len(request.free_in)
        most_tasks = min(len(self._open) // parts, _BATCH_TASKS)
        fair_seconds = max(self._open_seconds / parts, first.setup_seconds)
        fixture_seconds = min(first.setup_seconds * WORTH_A_COST, fair_seconds)
        batch = [first]
        seconds = self.seconds(first)
        for task in rest:
            if task.process != first.process or not _suits(request, task):
                break
            seconds += self.seconds(task)
            shares_fixture = task.fixture == first.fixture and seconds <= fixture_seconds
            # Without history, the next test may well share a fixture that nobody has timed.
            unknown = task.guessed and first.guessed and _same_file(task, first)
            small = (seconds <= BATCH_SECONDS or unknown) and len(batch) < most_tasks
            if not (shares_fixture or small):
                break
            batch.append(task)
        return batch


def _suits(request: TaskRequest, task: Task) -> bool:
    allowed = task.requirements is NO_REQUIREMENTS or request.may_take(
        request.worker, task.requirements
    )
    return allowed and request.fits(task)


def _is_check_for(request: TaskRequest, task: Task) -> bool:
    return task.check is not None and request.may_take(request.worker, task.requirements)


def _same_file(one: Task, other: Task) -> bool:
    return bool(one.tests and other.tests) and file_of(one.tests[0]) == file_of(other.tests[0])
