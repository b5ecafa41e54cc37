"""What the engine asks of a queue. A queue only orders work; it never judges a result."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

from ..planning.pieces import WORTH_A_COST
from ..results.events import Environment
from .process_view import ProcessView
from .tasks import BATCH_SECONDS, Requirements, Task

FILLER_SHARE = 0.05
"""A test that waits behind a long one may cost this share of the long one's time."""

_HEAD_START_SHARE = 0.01
"""Promoted tasks may delay even the longest test by this share of the run."""


@dataclass(frozen=True)
class TaskRequest:
    """A worker asks for its next tasks."""

    worker: str
    now: float
    behind: Task | None
    """The task that it will run first. What it takes now must wait for that one."""
    fits: Callable[[Task], bool]
    """Whether its present process could run a task."""
    may_take: Callable[[str, Requirements], bool]
    free_in: Mapping[str, float]
    """For each worker that takes tasks, the seconds until it could begin one."""
    speeds: Mapping[str, float]
    """`TrackedWorker.speed` of each worker."""
    restart_seconds: float = 0.0
    """What a new process costs."""
    checks_only: bool = False
    """The worker is paused, and takes only cross-checks and their answers."""
    everything: bool = False
    """The worker wants all tasks that one process can run. See `Policy.single_batch`."""
    others_starting: bool = False
    environment: Environment | None = None
    """The environment of its process, if exchanging the process would be a waste."""
    locked: frozenset[str] = frozenset()
    """The locks that other workers of the machine hold, or are about to."""


class Queue(Protocol):
    """The tasks that wait for a worker. `LocalQueue` and `SharedQueue` implement it."""

    is_shared: bool
    """Whether other machines take from it too."""

    @property
    def has_view(self) -> bool:
        """Whether any process here has collected."""

    @property
    def is_exhausted(self) -> bool:
        """Whether nothing is left, unless this engine adds to it."""

    def add_view(self, view: ProcessView, now: float) -> None: ...

    def take(self, request: TaskRequest) -> list[Task] | None:
        """None if the answer is not known yet. The engine then asks again."""

    def add(self, tasks: Sequence[Task], *, first: bool) -> None: ...

    def give_back(self, worker: str, tasks: Sequence[Task], *, leaving: bool = False) -> None:
        """Take back tasks that a worker has not begun."""

    def seconds(self, task: Task) -> float:
        """The best estimate for a task, as of now."""

    def measured(self, task: Task, seconds: float) -> None:
        """Hear what a task really took."""


def arrange(tasks: Sequence[Task], workers: int, long: float = BATCH_SECONDS) -> list[Task]:
    """The order for several workers: promoted tasks first, as far as the run gets no longer."""
    usual = long_first([task for task in tasks if not task.rank], long)
    promoted = sorted((task for task in tasks if task.rank), key=lambda task: task.rank)
    if not promoted:
        return usual
    longest = deque(sorted(tasks, key=lambda task: task.seconds, reverse=True))
    total = sum(task.seconds for task in tasks)
    left = total
    arranged: dict[Task, None] = {}  # An ordered set.
    for task in promoted:
        has_head_start = total - left < total * _HEAD_START_SHARE
        # A long test that starts with too little else left would be running alone at the end.
        while not has_head_start and longest and _is_due(longest[0], left, workers, long):
            due = longest.popleft()
            if due not in arranged:
                arranged[due] = None
                left -= due.seconds
        if task not in arranged:
            arranged[task] = None
            left -= task.seconds
    return [*arranged, *(task for task in usual if task not in arranged)]


def _is_due(task: Task, seconds_left: float, workers: int, long: float) -> bool:
    """Whether a task is long, and takes at least half of a worker's share of what is left."""
    return task.seconds > long and task.seconds * 2 * workers >= seconds_left


def long_first(tasks: Sequence[Task], long: float = BATCH_SECONDS) -> list[Task]:
    """Long work first, so that the end is made of short tests; the rest in pytest's order.

    Neighbours that share an expensive fixture move together, or it would be set up for each.
    Tests with one lock run one after another, and so are as urgent as all of them together.
    """
    seconds_by_lock: dict[str, float] = defaultdict(float)
    for task in tasks:
        for lock in task.needs.lock:
            seconds_by_lock[lock] += task.seconds

    def block_of(task: Task) -> object:
        bound = task.fixture and task.seconds < task.setup_seconds * WORTH_A_COST
        return task.fixture if bound else task

    def urgency(block: list[Task]) -> float:
        seconds = block[0].setup_seconds + sum(task.seconds for task in block)
        if seconds_by_lock:
            for task in block:
                for lock in task.needs.lock:
                    seconds = max(seconds, seconds_by_lock[lock])
        return seconds if seconds > long else 0.0

    blocks = [list(block) for _, block in groupby(tasks, block_of)]
    blocks.sort(key=urgency, reverse=True)
    return [task for block in blocks for task in block]


def price_as_filler(task: Task) -> float:
    """A *filler* is a short task that a worker names as its next, behind a long one."""
    return task.seconds + task.setup_seconds


def fillers_among(tasks: Sequence[Task]) -> list[Task]:
    """The tasks that are known to be short and that can wait, the cheapest last."""
    known = (task for task in tasks if not (task.guessed or task.rank or _has_demands(task)))
    return sorted(known, key=price_as_filler, reverse=True)


def _has_demands(task: Task) -> bool:
    return bool(task.needs.exclusive or task.needs.lock or task.needs.env or task.needs.ranks)
