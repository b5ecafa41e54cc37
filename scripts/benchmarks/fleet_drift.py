"""Four copies of conda's tests, sleeping, on 32 fleet workers with last version's timings."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_tests
from shardctl.scheduler.planning.planner import make_plan
from shardctl.scheduler.results.events import TryResult
from shardctl.scheduler.results.runs import read_runs

from ._fleet import Fleet, fleet_of, wait_until
from ._sleeping import read_history, write_sleeping_suite
from .harness import PYTEST, Bench

WORKERS = 32
# All 32 share this machine's cores for pytest's own work, which has to stay small beside the sleep.
EVEN_SCALE = 0.25
UNEVEN_SCALE = 0.07
SLOWDOWN = 3
LATE = 0.25
"""The part of the lower bound that has passed when the last worker starts."""

CONFTEST = """
import os, time, pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    start = time.monotonic()
    yield
    if "SLOWDOWN" in os.environ:
        time.sleep((time.monotonic() - start) * (float(os.environ["SLOWDOWN"]) - 1))
"""


def run(bench: Bench) -> None:
    """One run of each, whatever the repeats: sleeping varies little."""
    _, seconds = _write(bench, EVEN_SCALE)
    bench.note(f"{len(seconds):,} tests, lower bound {_bound(seconds):.1f} s")
    with fleet_of(bench) as fleet:
        fleet.worker(f"-j{WORKERS}")
        took = _test_time(bench, fleet, "even")
    bench.figure("test time over the lower bound", took / _bound(seconds), at_most=1.05)

    before, seconds = _write(bench, UNEVEN_SCALE)
    delay = LATE * _bound(seconds)
    with fleet_of(bench) as fleet:
        fleet.worker(f"-j{WORKERS - 2}")
        fleet.worker(SLOWDOWN=str(SLOWDOWN))
        took = _test_time(bench, fleet, "uneven", delay)
    static = _static_seconds(before, seconds, delay)
    bench.note(f"one worker {SLOWDOWN}x slower, one {delay:.1f} s late: {took:.1f} s")
    bench.note(
        f"{WORKERS} static shards, computed from their plan with no overhead: {static:.1f} s"
    )
    bench.figure("speed-up over static shards", static / took, "x", at_least=1.5)


def _write(bench: Bench, scale: float) -> tuple[dict[str, float], dict[str, float]]:
    *_, old, new = read_history(bench.data / "history" / "conda")
    before, after = (
        write_sleeping_suite(
            bench.scratch,
            {f"copy{copy}/{test}": value for copy in range(4) for test, value in version.items()},
            scale,
        )
        for version in (old, new)
    )
    (bench.scratch / "before.json").write_text(json.dumps(before))
    (bench.scratch / "conftest.py").write_text(CONFTEST)
    bench.time([*PYTEST, "--collect-only", "-qq"], env={"PYTHONDONTWRITEBYTECODE": ""})
    return before, after


def _bound(seconds: Mapping[str, float]) -> float:
    return max(sum(seconds.values()) / WORKERS, *seconds.values())


def _test_time(bench: Bench, fleet: Fleet, run_id: str, late: float | None = None) -> float:
    """From the start of the first test to the end of the last."""
    began = time.time()
    submitter = fleet.start("run", f"--run-id={run_id}", "--durations=before.json")
    if late is not None:
        wait_until(lambda: _is_planned(fleet), seconds=600)  # 32 workers collect on few cores.
        time.sleep(late)
        fleet.worker()
    if submitter.wait() != 0:
        raise RuntimeError(f"the run exited {submitter.returncode}")
    (run,) = read_runs([Path(bench.scratch, ".shardctl", "runs", run_id)])
    results = list(run.attempts[0].all(TryResult))
    first = min(result.time for result in results)
    bench.note(
        f"{run_id}: {first - began:.1f} s to start {WORKERS} workers, find the tests and plan"
    )
    starts, ends = [], []
    for log in run.attempts[0].logs:
        if own := list(log.all(TryResult)):
            starts.append(min(result.time for result in own))
            ends.append(max(r.time + r.seconds + r.shared_seconds for r in own))
    bench.note(
        f"{run_id}: on average a worker began {fmean(starts) - first:.1f} s after the first, "
        f"and ended {max(ends) - fmean(ends):.1f} s before the last"
    )
    return max(ends) - first


def _is_planned(fleet: Fleet) -> bool:
    keys = fleet.client.smembers("shardctl:runs")
    return any(fleet.client.hexists(b"shardctl:attempt:%s:progress" % k, "seconds") for k in keys)


def _static_seconds(before: dict[str, float], seconds: dict[str, float], delay: float) -> float:
    """The slowest shard, averaged over which of them falls to the slow worker."""
    plan = make_plan(suite_of_tests(History(before), seconds), WORKERS)
    loads: dict[int, float] = defaultdict(float)
    for shard in plan.shards:
        loads[shard.index] = sum(seconds[test] for test in shard.tests)
    ends = [
        max(loads[slow] * SLOWDOWN, loads[slow % WORKERS + 1] + delay, *loads.values())
        for slow in range(1, WORKERS + 1)
    ]
    return sum(ends) / WORKERS
