"""A fleet's batches: what a worker claims at once. Long work first, and smaller at the end."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from ...durations.ids import function_of
from ...durations.units import show_count
from .queues import FILLER_SHARE, arrange, fillers_among, price_as_filler
from .tasks import BATCH_SECONDS, NO_REQUIREMENTS, IdSource, Requirements, Task

_FEWEST_WORKERS = 4
"""Others may join later, so even a lone worker's batches leave room for this many."""
_ROUNDS = 6
"""A batch holds this fraction of one worker's share of the work that is left. Smaller batches
correct wrong estimates better, and cost more round trips."""
_GRAINS = 100
"""Balancing a worker's share more finely than this costs more in round trips than it gains."""
_COARSEST_GRAIN = 1.0
"""However long the run, a batch at its end holds no more seconds than this."""
_SECONDS_AROUND_A_TEST = 0.001
"""pytest's own work, which no sample includes."""
_MOST_SECONDS = 30.0
_MOST_TASKS = 250
"""These two limit a batch, since no other worker can help with one that is claimed."""
_MOST_PIECES = 8
"""The rest of a batch that ran over is cut no finer, since each piece costs round trips."""
_OVERRUN = 1.25
"""A batch may take this many times its estimate, and its `slack`, before it is cut up. A lower
factor lets idle workers help sooner, and cuts up more batches over mere jitter."""


class Batch(Struct, omit_defaults=True):
    """One job of a fleet's queue: tasks, or else a request to form further batches."""

    tasks: list[Task] = []
    source: IdSource | None = None
    slack: float = BATCH_SECONDS
    """By how much it may overrun before its rest is better off with other workers."""
    view: str = ""
    """Instead of tasks: the log whose collected tests are to be formed into batches."""
    reviews_skips: bool = False
    """Instead of tasks: the skipped tests are to be formed into batches for other workers."""

    @classmethod
    def of(cls, tasks: Sequence[Task], slack: float = BATCH_SECONDS) -> Batch:
        """The tasks must have one source, and the same `_batch_requirements`."""
        source = tasks[0].source
        assert source is not None
        functions = {function_of(test) for task in tasks for test in task.sequence or task.tests}
        parametrized = sorted(functions & source.signatures.keys())
        signatures = {function: source.signatures[function] for function in parametrized}
        stored = [replace(task, source=None, job="") for task in tasks]
        return cls(stored, IdSource(source.worker, signatures), round(slack, 3))

    @property
    def requirements(self) -> Requirements:
        return _batch_requirements(self.tasks[0]) if self.tasks else NO_REQUIREMENTS

    @property
    def seconds(self) -> float:
        return sum(task.seconds for task in self.tasks)

    @property
    def budget(self) -> float:
        """After this long, the tasks that have not begun are better off with other workers."""
        setups = {task.fixture: task.setup_seconds for task in self.tasks}
        expected = min(sum(map(_full_seconds, self.tasks)), _MOST_SECONDS) + sum(setups.values())
        return expected * _OVERRUN + self.slack

    def describe(self) -> str:
        if self.view or self.reviews_skips:
            return "form batches"
        return show_count(sum(len(task.tests) for task in self.tasks), "test")

    def unpack(self, job: str = "") -> list[Task]:
        return [replace(task, source=self.source, job=job) for task in self.tasks]


def _batch_requirements(task: Task) -> Requirements:
    """Recorded memory differs from test to test, and would leave each in a batch of its own."""
    if task.requirements.gpu_memory == task.needs.gpu_memory:
        return task.requirements
    return replace(task.requirements, gpu_memory=task.needs.gpu_memory)


def pack(tasks: Sequence[Task]) -> list[Batch]:
    """As few batches as keep the tasks' order."""
    return [Batch.of(list(alike)) for _, alike in groupby(tasks, _batch_key)]


def split_overrun(tasks: Sequence[Task], done: int) -> list[Batch]:
    """What is left of a batch after `done` tasks used its budget up, in parts of that size."""
    size = max(done, 1, math.ceil(len(tasks) / _MOST_PIECES))
    batches = []
    for start in range(0, len(tasks), size):
        batches += pack(tasks[start : start + size])
    return batches


def form_batches(tasks: Sequence[Task], *, workers: int, ordered: bool) -> list[Batch]:
    """Every task in one batch, in the order in which to hand them out."""
    workers = max(workers, _FEWEST_WORKERS)
    share = sum(map(_full_seconds, tasks)) / workers
    grain = min(max(share / _GRAINS, BATCH_SECONDS), _COARSEST_GRAIN)
    fillers = []
    if not ordered:
        fillers = fillers_among(tasks)
        # New tests may turn out to be long, so they go before the other short ones.
        new_first = sorted(tasks, key=lambda task: not task.guessed)
        tasks = arrange(new_first, workers, long=2 * grain)

    placed: set[Task] = set()
    batches = []
    for chunk, slack in _chunks(tasks, workers, grain):
        # Some of its tasks may have gone into earlier batches, as fillers.
        chunk = [task for task in chunk if task not in placed]
        if not chunk:
            continue
        placed.update(chunk)
        while fillers and fillers[-1] in placed:
            fillers.pop()
        if fillers and _should_follow(chunk[-1], fillers[-1]):
            chunk.append(fillers[-1])
            placed.add(fillers[-1])
        batches.append(Batch.of(chunk, slack))
    return batches


def _should_follow(last: Task, filler: Task) -> bool:
    """A worker claims its next batch before it starts its last test, so that should be short."""
    if last.seconds <= BATCH_SECONDS:
        return False
    is_cheap = price_as_filler(filler) <= min(last.seconds * FILLER_SHARE, BATCH_SECONDS)
    return is_cheap and _batch_key(filler) == _batch_key(last)


def _batch_key(task: Task) -> object:
    """Only tasks that agree on this may share a batch."""
    return task.source, task.process, _batch_requirements(task)


def _full_seconds(task: Task) -> float:
    return task.seconds + _SECONDS_AROUND_A_TEST * len(task.tests)


def _chunks(
    tasks: Sequence[Task], workers: int, grain: float
) -> Iterator[tuple[list[Task], float]]:
    """Cut the tasks into ever smaller chunks, down to `grain` seconds.

    Each comes with its target size as its slack: an overrun matters little while much is left.
    """
    share_left = sum(map(_full_seconds, tasks)) / workers
    chunk: list[Task] = []
    chunk_seconds = 0.0
    target_seconds = 0.0
    for task in tasks:
        if chunk:
            # Whoever takes the rest of a class sets its fixtures up again.
            setup = task.setup_seconds if task.fixture == chunk[-1].fixture else 0.0
            room = max(target_seconds, min(setup, share_left / 2))
            is_full = chunk_seconds + task.seconds > room or len(chunk) >= _MOST_TASKS
            if is_full or _batch_key(task) != _batch_key(chunk[0]):
                yield chunk, target_seconds
                share_left -= chunk_seconds / workers
                chunk = []
                chunk_seconds = 0.0
        target_seconds = max(min(share_left / _ROUNDS, _MOST_SECONDS), grain)
        chunk.append(task)
        chunk_seconds += _full_seconds(task)
    if chunk:
        yield chunk, target_seconds
