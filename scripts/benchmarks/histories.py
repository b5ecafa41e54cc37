"""Five projects' real histories in the simulator: plan on the past, score on the next version."""

from __future__ import annotations

from collections import defaultdict, namedtuple
from itertools import pairwise
from statistics import geometric_mean

from pytest_split.algorithms import Algorithms

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_files, suite_of_tests
from shardctl.durations.ids import file_of
from shardctl.durations.store.contents import StoreContents, Timing
from shardctl.scheduler.engine.simulation import pool_seconds, static_seconds
from shardctl.scheduler.planning.planner import make_plan

from ._sleeping import read_history
from .harness import Bench

WORKERS = 8
SHARD_COUNTS = (4, 6, 8, 12, 16)
"""A figure for one count moves by about 0.02 with the tie-breaks, so several are averaged too."""

STATIC = "static"
BLIND = "static, not collecting"
BLIND_FIXED = "static, not collecting, all cases written out"
RIVAL = "pytest-split least_duration"

Item = namedtuple("Item", "nodeid")


def run(bench: Bench) -> None:
    scores: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for project in sorted((bench.data / "history").iterdir()):
        for (name, count), ratios in _replay(read_history(project)).items():
            scores[name][count][project.name] = geometric_mean(ratios)
    at_eight, overall = {}, {}
    for name, by_count in scores.items():
        means = {count: geometric_mean(ratios.values()) for count, ratios in by_count.items()}
        at_eight[name], overall[name] = means[WORKERS], geometric_mean(means.values())
        each = ", ".join(f"{project} {ratio:.2f}" for project, ratio in by_count[WORKERS].items())
        bench.note(f"{name}: {at_eight[name]:.3f} ({each})")
        if len(means) > 1:
            each = ", ".join(f"{count}: {ratio:.3f}" for count, ratio in means.items())
            bench.note(f"  over all shard counts: {overall[name]:.3f} ({each})")
    for name, limit in ("rebalancing", 1.05), (BLIND, 1.33):
        bench.figure(f"{name}, slowest worker over the lower bound", at_eight[name], at_most=limit)
    for where, figures in (f"{WORKERS} shards", at_eight), ("all shard counts", overall):
        ratio = figures[STATIC] / figures[RIVAL]
        bench.figure(f"static over least_duration, {where}", ratio, at_most=1)


def _replay(versions: list[dict[str, float]]) -> dict[tuple[str, int], list[float]]:
    """For each scheduler and number of shards, the slowest over the bound on each version."""
    ratios = defaultdict(list)
    store = StoreContents()
    tests = store.profile("cpu").tests
    for serial, (previous, actual) in enumerate(pairwise(versions)):
        for test, seconds in previous.items():
            tests.setdefault(test, Timing()).add(seconds, serial)
        history = History.of(store)
        suite = suite_of_tests(history, actual)
        # A complete run tells the store which tests are gone.
        history.seconds = {test: history.seconds[test] for test in previous}
        walked = suite_of_files(history, set(map(file_of, actual)))
        for count in SHARD_COUNTS:
            slowest = {}
            if count == WORKERS:
                slowest["rebalancing"] = pool_seconds(suite, actual, count)
            slowest[STATIC] = static_seconds(make_plan(suite, count), actual)
            # Timings do not say whether a file's text fixes its cases, so both ends are scored.
            blind = make_plan(walked, count)
            slowest[BLIND] = static_seconds(blind, actual)
            slowest[BLIND_FIXED] = static_seconds(blind, actual, fixed_cases=True)
            for algorithm in Algorithms:
                groups = algorithm.value(count, list(map(Item, actual)), previous)
                loads = (sum(actual[item.nodeid] for item in group.selected) for group in groups)
                slowest[f"pytest-split {algorithm.name}"] = max(loads)
            bound = max(sum(actual.values()) / count, *actual.values())
            for name, seconds in slowest.items():
                ratios[name, count].append(seconds / bound)
    return ratios
