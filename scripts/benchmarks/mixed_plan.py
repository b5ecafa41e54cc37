"""Plans for unlike runners on real timings, against a lower bound that is derived here."""

from __future__ import annotations

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardctl.durations.ids import file_of
from shardctl.durations.store.contents import StoreContents, Timing, Unserved
from shardctl.durations.store.dumping import dump_store

from ._sleeping import read_history
from .harness import SHARDCTL, Bench

CPU_JOB, GPU_JOB = "linux-jammy-py3.10-gcc11", "linux-jammy-cuda12.8-py3.10-gcc11"
PYTORCH_MIXES = [
    {"gpu": 1, "cpu": 3},
    {"gpu": 2, "cpu": 2},
    {"gpu": 4, "cpu": 4},
    {"gpu": 6, "cpu": 6},
    {"gpu": 8, "cpu": 8},
    {"multi": 1, "gpu": 2, "cpu": 3},
    {"multi": 3, "gpu": 5, "cpu": 6},
    {"multi": 4, "gpu": 6, "cpu": 6},
]
PROJECT_MIXES = [{"gpu": 1, "cpu": 3}, {"gpu": 2, "cpu": 6}, {"gpu": 4, "cpu": 12}]
TARGET_HOURS = (2.5, 4, 8)
GPUS = {"multi": 4, "gpu": 1, "cpu": 0}
# The data has no prices, start-ups or imports, and only PyTorch's has two kinds of machine.
PRICES = {"multi": 4.0, "gpu": 1.0, "cpu": 0.2}
STARTUP, IMPORT = 3.0, 0.1
GPU_SPEED, GPU_ONLY_EVERY = 3, 8


@dataclass(frozen=True)
class Case:
    times: dict[str, dict[str, float]]
    """By runner, the seconds of each test that it can run."""
    startup: float = 0.0
    each_import: float = 0.0

    @property
    def tests(self) -> list[str]:
        return sorted(set().union(*self.times.values()))

    def matrix(self) -> np.ndarray:
        return np.array([[own.get(t, np.inf) for own in self.times.values()] for t in self.tests])


def run(bench: Bench) -> None:
    tables = [
        f"[tool.shardctl.runners.{name}]\ngpus = {GPUS[name]}\nprice = {PRICES[name]}\n"
        for name in GPUS
    ]
    (bench.scratch / "pyproject.toml").write_text("".join(tables))
    path = bench.data / "pytorch" / "test-class-times.json.gz"
    jobs = json.loads(gzip.decompress(path.read_bytes()))
    gaps = [_gap(bench, "pytorch", _pytorch(jobs, list(mix)), mix) for mix in PYTORCH_MIXES]
    bench.figure("PyTorch's CI, largest gap to the lower bound", max(gaps), "%", at_most=5)
    gaps = []
    for project in sorted((bench.data / "history").iterdir()):
        case = _project(read_history(project))
        gaps += [_gap(bench, project.name, case, mix) for mix in PROJECT_MIXES]
    bench.figure("five projects, largest gap to the lower bound", max(gaps), "%", at_most=5)
    _cheapest(bench, _pytorch(jobs, list(GPUS)))


def _gap(bench: Bench, name: str, case: Case, counts: dict[str, int]) -> float:
    runners = ",".join(f"{runner}={count}" for runner, count in counts.items())
    shards, seconds = _plan(bench, case, f"--runners={runners}")
    slowest = max(load for _, load in shards)
    divided = _divided_bound(case, counts, slowest)
    longest = case.startup + case.each_import + case.matrix().min(axis=1).max()
    check = case.startup + case.each_import * len(set(map(file_of, case.tests)))
    crowded = _crowded_bound(case, counts, slowest, check)
    gap = (slowest / max(divided, longest, check, crowded) - 1) * 100
    bench.note(
        f"{name}, {runners}: {slowest:.0f} s ({gap:+.2f}%); divided at will {divided:.0f} s, "
        f"longest test {longest:.0f} s, all imports {check:.0f} s, crowding {crowded:.0f} s; "
        f"planned in {seconds:.1f} s"
    )
    return gap


def _cheapest(bench: Bench, case: Case) -> None:
    """No mix costs less than every test on the runner where it costs least and is in time."""
    gaps = []
    for hours in TARGET_HOURS:
        in_time = np.where(case.matrix() <= hours * 3600, case.matrix(), np.inf)
        least = (in_time * [PRICES[name] for name in case.times]).min(axis=1).sum() / 3600
        shards, seconds = _plan(bench, case, f"--target={hours}h")
        assert max(load for _, load in shards) <= hours * 3600 + 1
        cost = sum(PRICES[name] * load for name, load in shards) / 3600
        gaps.append((cost / least - 1) * 100)
        mix = ",".join(f"{name}={sum(on == name for on, _ in shards)}" for name in case.times)
        bench.note(f"{hours} h: {mix} costs {cost:.2f} ({gaps[-1]:+.2f}%), in {seconds:.1f} s")
    bench.figure(
        "PyTorch's CI by --target, largest gap to the least cost", max(gaps), "%", at_most=5
    )


def _pytorch(jobs: dict, runners: list[str]) -> Case:
    """A class counts as one test, and can run only where PyTorch's CI has run it."""

    def classes(job: str, config: str) -> dict[str, float]:
        files = jobs[job][config].items()
        return {f"{file}.py::{name}": s for file, each in files for name, s in each.items()}

    times = {"gpu": classes(GPU_JOB, "default"), "cpu": classes(CPU_JOB, "default")}
    times["multi"] = times["gpu"] | classes(GPU_JOB, "distributed")
    return Case({name: times[name] for name in runners})


def _project(versions: list[dict[str, float]]) -> Case:
    """The version before the last, sped up, stands in for a GPU: so each test has its own ratio."""
    *_, earlier, last = versions
    gpu_only = set(sorted(set(map(file_of, last)))[::GPU_ONLY_EVERY])
    gpu = {test: earlier.get(test, seconds) / GPU_SPEED for test, seconds in last.items()}
    cpu = {test: seconds for test, seconds in last.items() if file_of(test) not in gpu_only}
    return Case({"gpu": gpu, "cpu": cpu}, STARTUP, IMPORT)


def _plan(bench: Bench, case: Case, size: str) -> tuple[list[tuple[str, float]], float]:
    """Each shard's runner and its time by the data, and how long the command took."""
    (bench.scratch / "store.json").write_bytes(dump_store(_store(case)))
    done = bench.time([*SHARDCTL, "plan", size, "--no-collect", "--store=store.json", "--out=p"])
    shards = json.loads((bench.scratch / "p").read_text())["shards"]
    assert sorted(test for shard in shards for test in shard["tests"]) == case.tests
    loads: list[tuple[str, float]] = []
    for shard in shards:
        runner, tests = shard["runner"], shard["tests"]
        is_first = runner not in dict(loads)
        files = set(map(file_of, case.tests if is_first else tests))
        own = sum(case.times[runner][test] for test in tests)
        loads.append((runner, case.startup + case.each_import * len(files) + own))
    return loads, done.seconds


def _store(case: Case) -> StoreContents:
    def timing(seconds: float) -> Timing:
        return Timing([seconds], [1], "p")

    store, tests = StoreContents(default_profile="gpu"), set(case.tests)
    store.unserved["."] = {}
    for name, own in case.times.items():
        store.unserved["."][name] = Unserved(lacks=sorted(tests - own.keys()))
        profile = store.profile(name)
        profile.tests = {test: timing(seconds) for test, seconds in own.items()}
        profile.files = {file_of(test): timing(case.each_import) for test in tests}
        profile.startup = timing(case.startup)
    return store


def _divided_bound(case: Case, counts: dict[str, int], reached: float) -> float:
    """The dual of the linear programme in which tests may be divided. Any weights give a bound.

    Some plan has `reached` this time, so the best one has no test where that alone takes longer.
    """
    shards = np.array([counts[name] for name in case.times])
    alone = case.startup + case.each_import + case.matrix()
    per_shard = np.where(alone <= reached + 1e-6, case.matrix(), np.inf) / shards
    fixed = case.startup + case.each_import * len(set(map(file_of, case.tests))) / shards

    def best(weights: list[float]) -> float:
        left = 1 - sum(weights)
        if len(weights) < len(shards) - 1:
            return _maximum(lambda share: best([*weights, share * left]))
        full = np.array([*weights, left])
        return float((per_shard * full).min(axis=1).sum() + fixed @ full)

    return best([])


def _crowded_bound(case: Case, counts: dict[str, int], reached: float, check: float) -> float:
    """Of N tests that only a runner's N shards can do in time, two meet, or one meets the check."""
    times = case.matrix()
    in_time = case.startup + case.each_import + times <= reached + 1e-6
    bounds = [0.0]
    for at, name in enumerate(case.times):
        only_here = in_time[:, at] & (in_time.sum(axis=1) == 1)
        longest = sorted(times[only_here, at])[-counts[name] :]
        if len(longest) == counts[name] > 1:
            bounds.append(min(check + longest[0], case.startup + longest[0] + longest[1]))
    return max(bounds)


def _maximum(concave: Callable[[float], float]) -> float:
    low, high = 1e-6, 1 - 1e-6
    for _ in range(35):
        third = (high - low) / 3
        if concave(low + third) < concave(high - third):
            low += third
        else:
            high -= third
    return concave(low)
