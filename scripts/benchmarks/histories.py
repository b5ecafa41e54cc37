"""Five projects' real histories in the simulator: plan on the past, score on the next version."""

from __future__ import annotations

from collections import defaultdict, namedtuple
from itertools import pairwise
from statistics import geometric_mean

from pytest_split.algorithms import Algorithms

from shardctl.durations.history import History
from shardctl.durations.ids import file_of
from shardctl.durations.store import Store, Timing
from shardctl.durations.suite import suite_of_files, suite_of_tests
from shardctl.scheduler.engine.simulation import pool_seconds, static_seconds
from shardctl.scheduler.planning.planner import make_plan

from ._sleeping import read_history
from .harness import Bench

WORKERS = 8
Item = namedtuple("Item", "nodeid")


def run(bench: Bench) -> None:
    scores = defaultdict(dict)
    for project in sorted((bench.data / "history").iterdir()):
        for name, ratios in _replay(read_history(project)).items():
            scores[name][project.name] = geometric_mean(ratios)
    for name, by_project in scores.items():
        each = ", ".join(f"{project} {ratio:.2f}" for project, ratio in by_project.items())
        bench.note(f"{name}: {geometric_mean(by_project.values()):.3f} ({each})")
    for name, limit in ("rebalancing", 1.05), ("static", 1.24), ("static, not collecting", 1.33):
        ratio = geometric_mean(scores[name].values())
        bench.figure(f"{name}, slowest worker over the lower bound", ratio, at_most=limit)


def _replay(versions: list[dict[str, float]]) -> dict[str, list[float]]:
    ratios = defaultdict(list)
    store = Store()
    tests = store.profile("cpu").tests
    for serial, (previous, actual) in enumerate(pairwise(versions)):
        for test, seconds in previous.items():
            tests.setdefault(test, Timing()).add(seconds, serial)
        history = History.of(store)
        suite = suite_of_tests(history, actual)
        plan = make_plan(suite, WORKERS)
        # A complete run tells the store which tests are gone.
        history.seconds = {test: history.seconds[test] for test in previous}
        blind = make_plan(suite_of_files(history, set(map(file_of, actual))), WORKERS)
        slowest = {
            "rebalancing": pool_seconds(suite, actual, WORKERS),
            "static": static_seconds(plan, actual),
            "static, not collecting": static_seconds(blind, actual),
        }
        for algorithm in Algorithms:
            groups = algorithm.value(WORKERS, list(map(Item, actual)), previous)
            loads = (sum(actual[item.nodeid] for item in group.selected) for group in groups)
            slowest[f"pytest-split {algorithm.name}"] = max(loads)
        bound = max(sum(actual.values()) / WORKERS, *actual.values())
        for name, seconds in slowest.items():
            ratios[name].append(seconds / bound)
    return ratios
