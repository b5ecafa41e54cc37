"""Replaying real durations through a plan, and through the dispatch policy."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping

from ...durations.ids import file_of
from ...durations.suite import Suite
from ..planning.plan import Plan
from .dispatch import BATCH_SECONDS, Dispatcher, Task


def static_seconds(plan: Plan, actual: Mapping[str, float]) -> float:
    """The slowest shard's test time, if each runs just its share."""
    loads: dict[int, float] = defaultdict(float)
    for test, shard in _shards(plan, actual).items():
        loads[shard] += actual[test]
    return max(loads.values(), default=0.0)


def pool_seconds(plan: Plan, suite: Suite, actual: Mapping[str, float]) -> float:
    """The time until the last worker is done, if idle workers take over unstarted work."""
    workers = [str(shard.index) for shard in plan.shards]
    dispatcher = Dispatcher(dict.fromkeys(workers, 1.0), suite.costs)
    for test, shard in _shards(plan, actual).items():
        task = Task((test,), suite.seconds[test], (file_of(test),), suite.costs_of(test))
        task.guessed = test in suite.guessed
        dispatcher.add(str(shard), [task])
    dispatcher.arrange()
    paid: dict[str, set[str]] = defaultdict(set)
    busy: list[tuple[float, str, list[Task]]] = []
    now, idle = 0.0, workers
    while True:
        batches = {worker: dispatcher.take(worker, now) for worker in idle}
        idle = [worker for worker in idle if not batches[worker]]
        for worker, batch in batches.items():
            seconds = 0.0
            # Like a real worker, hand back the rest of a batch that has run over its time.
            while batch and seconds <= BATCH_SECONDS:
                task, *batch = batch
                seconds += sum(suite.costs[key] for key in set(task.costs) - paid[worker])
                seconds += actual[task.tests[0]]
                paid[worker].update(task.costs)
            if batches[worker]:
                heapq.heappush(busy, (now + seconds, worker, batch))
        if not busy:
            return now
        now, worker, unstarted = heapq.heappop(busy)
        dispatcher.finished(worker, actual if not unstarted else {})
        dispatcher.add(worker, unstarted, first=True)
        idle.append(worker)


def _shards(plan: Plan, tests: Mapping[str, float]) -> dict[str, int]:
    files = defaultdict(list)
    for test in tests:
        files[file_of(test)].append(test)
    shards: dict[str, int] = {}
    for members in files.values():
        shards |= plan.rules.place(members, holders=(), groups={})
    return shards
