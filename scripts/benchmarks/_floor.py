"""The lower bound of a finished run, from its own logs, so that both meet the same noise."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path

from shardctl.durations.ids import file_of
from shardctl.scheduler.results.events import Collected, Shared, TryResult
from shardctl.scheduler.results.runs import read_runs


def floor_of(logs: Path, workers: int) -> float:
    """One start-up, then the longest test or an even share of the work, whichever is more.

    The work is every test, and each import and shared fixture once, at the least that any process
    took for it. What every test needs, every worker loads.
    """
    (run,) = read_runs([logs])
    load_times: dict[str, list[float]] = defaultdict(list)
    file_needs: dict[str, set[str]] = {}
    for log in run.logs:
        own: Counter[str] = Counter()
        for shared in log.all(Shared):
            own[shared.key] += shared.seconds
        for collected in log.all(Collected):
            own[collected.file] += collected.seconds
            file_needs[collected.file] = {collected.file, *collected.libraries}
        for key, seconds in own.items():
            load_times[key].append(seconds)
    cost = Counter({key: min(seconds) for key, seconds in load_times.items()})
    results = [result for log in run.logs for result in log.all(TryResult)]
    needs = [{*result.uses, *file_needs[file_of(result.test)]} for result in results]
    common = sum(cost[key] for key in set.intersection(*needs))
    work = sum(result.seconds for result in results) + cost.total() - common
    longest = max(
        result.seconds + sum(cost[key] for key in keys)
        for result, keys in zip(results, needs, strict=True)
    )
    startup = min(log.started.startup for log in run.logs if log.started.startup)
    return startup + max(common + work / workers, longest)
