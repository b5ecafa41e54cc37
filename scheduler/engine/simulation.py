"""Replaying real durations through a plan, and through the engine."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import count

from ...durations.estimates.history import History
from ...durations.estimates.suite import EstimatedSuite
from ...durations.ids import file_of
from ..planning.plan import ShardPlan
from ..results.events import TryResult
from .catalog import Catalog, GroupingRules
from .engine import Engine
from .gpu_sharing import GpuSharing
from .local_queue import LocalQueue
from .messages import (
    BatchDone,
    Ended,
    EndIdleProcess,
    Event,
    Joined,
    Offered,
    Reported,
    RunTasks,
    StartProcess,
)
from .policy import Policy
from .process_view import ProcessView
from .workers import WorkerInfo


def static_seconds(
    plan: ShardPlan, actual: Mapping[str, float], *, fixed_cases: bool = False
) -> float:
    """The slowest shard's test time, if each runs just its share.

    `fixed_cases` takes every function's cases to be written out in its file.
    """
    files = defaultdict(list)
    for test in actual:
        files[file_of(test)].append(test)
    loads: dict[int, float] = defaultdict(float)
    for tests in files.values():
        fixed = set(plan.rules.with_new_cases(tests)) if fixed_cases else ()
        shard_by_test = plan.rules.place(tests, holders=(), groups={}, fixed=fixed)
        for test, shard in shard_by_test.items():
            loads[shard] += actual[test]
    return max(loads.values(), default=0.0)


def pool_seconds(suite: EstimatedSuite, actual: Mapping[str, float], workers: int) -> float:
    """The time until a pool's last test has ended, if processes start at no cost."""
    names = [str(number) for number in range(1, workers + 1)]
    queue = LocalQueue()
    queue.use(Catalog(suite, History(), GroupingRules()))
    engine = Engine(Policy(), queue, GpuSharing([], dict.fromkeys(names)))
    serial = count()  # Keeps events of one moment in the order in which they arose.
    agenda: list[tuple[float, int, Event]] = []
    for name in names:
        heapq.heappush(agenda, (0.0, next(serial), Offered(WorkerInfo(name))))
    now = 0.0
    while agenda:
        now, _, event = heapq.heappop(agenda)
        for order in engine.handle(event, now):
            events: list[tuple[float, Event]] = []
            if isinstance(order, StartProcess):
                view = ProcessView(order.worker, [], list(actual), ordered=False)
                events = [(0.0, Joined(order.worker, view))]
            elif isinstance(order, EndIdleProcess):
                events = [(0.0, Ended(order.worker))]
            elif isinstance(order, RunTasks):
                events = _run(order, actual)
            for delay, later in events:
                heapq.heappush(agenda, (now + delay, next(serial), later))
    return now


def _run(order: RunTasks, actual: Mapping[str, float]) -> list[tuple[float, Event]]:
    """What a process would report, each with the seconds until it does."""
    events: list[tuple[float, Event]] = []
    tasks = deque(order.tasks)
    seconds = 0.0
    while tasks and seconds <= (order.budget or 0.0):
        for test in tasks.popleft():
            seconds += actual[test]
            result = TryResult(test=test, outcome="passed", seconds=actual[test])
            events.append((seconds, Reported(order.worker, result)))
    unstarted = {test for task in tasks for test in task}
    if unstarted or order.following:
        return [*events, (seconds, BatchDone(order.worker, unstarted))]
    return [*events, (seconds, Ended(order.worker))]
