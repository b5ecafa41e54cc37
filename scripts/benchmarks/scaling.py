"""Time and peak memory of plan, merge and dashboard at 100,000 and 1,000,000 tests."""

from __future__ import annotations

import gc
import shutil
import statistics
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from shardctl.durations.ids import file_of
from shardctl.durations.store.contents import Profile
from shardctl.durations.store.dumping import dump_store
from shardctl.scheduler.results import events
from shardctl.scheduler.results.runlog import LogWriter

from .dashboard import large_store
from .harness import SHARDCTL, Bench, Timed

SMALL, LARGE = 100_000, 1_000_000
SHARDS = 64
MOST_GROWTH = 1.5
"""Of the cost per test. Sorting and cache misses explain this much; a quadratic step gives 10."""

COMMANDS = {
    "plan": ["plan", f"--shards={SHARDS}", "--no-collect", "--out=plan.json"],
    "merge": ["merge", "logs", "--junit=junit.xml"],
    "dashboard": ["dashboard", "logs", "--out=page.html"],
}


def run(bench: Bench) -> None:
    costs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for count in SMALL, LARGE:
        folder = bench.scratch / str(count)
        # In another process, since a command's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_project, folder, count).result()
        for name, arguments in COMMANDS.items():
            runs = [_time(bench, folder, arguments) for _ in range(bench.repeats)]
            seconds = statistics.median(each.seconds for each in runs)
            peak = max(each.peak_bytes for each in runs)
            bench.note(f"{name}, {count:,} tests: {seconds:.1f} s, {peak / 1e9:.2f} GB")
            costs[name].append((seconds / count, peak / count))
    for name, (small, large) in costs.items():
        for at, cost in enumerate(("time", "memory")):
            title = f"{name}, {cost} per test at {LARGE:,} over that at {SMALL:,}"
            bench.figure(title, large[at] / small[at], "x", at_most=MOST_GROWTH)


def _time(bench: Bench, folder: Path, arguments: list[str]) -> Timed:
    shutil.copyfile(folder / "before.json", folder / "store.json")
    return bench.time([*SHARDCTL, *arguments, "--store=store.json"], cwd=folder)


def write_project(folder: Path, count: int) -> None:
    """A store with a full history, and the logs of one more run of all its tests."""
    gc.disable()
    store = large_store(SMALL)
    profile = store.profile("cpu")
    parts = [f"part_{number}" for number in range(count // SMALL)]
    profile.files = {f"{part}/{k}": v for part in parts for k, v in profile.files.items()}
    profile.tests = {f"{part}/{k}": v for part in parts for k, v in profile.tests.items()}
    folder.mkdir()
    (folder / "before.json").write_bytes(dump_store(store))
    tests = defaultdict(list)
    for test in profile.tests:
        tests[file_of(test)].append(test)
    owners = {file: at % SHARDS + 1 for at, file in enumerate(tests)}
    for shard in range(1, SHARDS + 1):
        own = {file: tests[file] for file, owner in owners.items() if owner == shard}
        log = LogWriter.begin(folder / "logs", _started(shard, store.runs[-1].time + 86400))
        log.write(events.Walked(files=owners, share=list(own), roots=[""]))
        _write_tests(log, own, profile)
        log.close()


def _started(shard: int, time: float) -> events.Started:
    return events.Started(
        format=events.FORMAT,
        version=events.VERSION,
        run="large",
        writer=f"writer-{shard}",
        attempt=f"writer-{shard}",
        time=time,
        plan="plan",
        checkout="checkout",
        shard=shard,
        shards=SHARDS,
    )


def _write_tests(log: LogWriter, files: dict[str, list[str]], profile: Profile) -> None:
    now = log.log.started.time
    for file, tests in files.items():
        log.write(events.Collected(file=file, time=now, seconds=0.05, tests=tests))
        for test in tests:
            timing = profile.tests[test]
            seconds, uses = timing.estimate(), list(timing.uses)
            log.write(events.Began(test=test, time=now))
            log.write(
                events.TryResult(test=test, outcome="passed", time=now, seconds=seconds, uses=uses)
            )
            now += seconds
    log.write(events.Finished(time=now))
