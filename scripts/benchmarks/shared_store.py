"""A store in S3: 50 writers at once, and a year of daily runs of 100,000 tests.

The year is not played day by day. Its weeks and summaries are made up and copied into the bucket.
Then daily runs are saved as ``merge`` saves them, until the bucket deletes as much as it gains.
"""

from __future__ import annotations

import gc
import json
import os
import random
import sys
import time
from unittest import mock

import numpy as np
from msgspec.structs import replace

from shardctl.durations.backends import open_store
from shardctl.durations.store.contents import StoreContents
from shardctl.durations.store.location import StoreLocation, parse_location
from shardctl.durations.trend.records import DAY, WEEK, Trend, week_of
from shardctl.durations.trend.weekly import MAX_WEEKS, WeeklyTable, pack
from shardctl.durations.updates.changes import AddRun, Join
from shardctl.durations.updates.measured import MeasuredRun
from shardctl.scheduler.planning.plan import load_plan

from .dashboard import large_store
from .harness import ROOT, SHARDCTL, Bench, Skipped, WrongResults

sys.path.append(str(ROOT / "tests"))
from support import measured_runs, s3_server

TESTS = 100_000
WRITERS, RUNS_EACH = 50, 3
NOISE = 0.15


def run(bench: Bench, part: str) -> None:
    if s3_server.find_minio() is None:
        raise Skipped(s3_server.NO_SERVER)
    with s3_server.S3Server() as server, mock.patch.dict(os.environ, server.variables):
        (_writers if part == "writers" else _year)(bench, server)


SUITES = {"writers": "writers", "year": "year"}


def _writers(bench: Bench, server: s3_server.S3Server) -> None:
    command = [sys.executable, "-m", "support.many_writers", server.new_url(), WRITERS, RUNS_EACH]
    output = bench.time(command, cwd=ROOT / "tests").output
    report = json.loads(output.splitlines()[-1])
    bench.note(f"{WRITERS} writers of {RUNS_EACH} runs each, and {report['kills']} kills")
    bench.figure("writers whose samples are wrong", len(report["wrong"]), at_most=0)
    bench.figure("writers that met an error", report["errors"], at_most=0)


def _year(bench: Bench, server: s3_server.S3Server) -> None:
    gc.disable()  # As in merge.
    url = parse_location(server.new_url())
    store = large_store(TESTS)
    template = measured_runs.measured_run("day", store.profile("cpu").estimates())
    today = store.runs[-1].time
    measured_runs.add(url, Join(store, _made_up_year(store, template, today)))
    largest = days = 0
    while "heads/000000000001.json" in (objects := server.objects(str(url))) or days < 3:
        largest = max(largest, sum(entry["Size"] for entry in objects.values()))
        days += 1
        seconds = _save_day(url, template, today + days * DAY)
    bench.note(f"the bucket stopped growing after {days} runs; saving one takes {seconds:.1f} s")
    largest = max(largest, open_store(url).size())
    bench.figure("the most that the bucket held", largest / 1e6, " MB", at_most=200)

    bench.time([*SHARDCTL, "store", "copy", "--store", url, "local.json"])
    sizes = [(bench.scratch / f"local.{kind}").stat().st_size / 1e6 for kind in ("json", "trend")]
    bench.note("as files: the store {:.1f} MB, its trend {:.1f} MB".format(*sizes))

    def plan(location: object, out: str) -> float:
        command = [*SHARDCTL, "plan", "--shards=64", "--no-collect", f"--store={location}"]
        return bench.time([*command, f"--out={out}"]).seconds

    times = bench.side_by_side(
        {"file": lambda: plan("local.json", "file.plan"), "S3": lambda: plan(url, "s3.plan")}
    )
    from_file, from_bucket = (load_plan(bench.scratch / f"{n}.plan") for n in ("file", "s3"))
    # Not the files' bytes: a plan also says which store it has its suites from.
    if (from_file.digest, from_file.shards) != (from_bucket.digest, from_bucket.shards):
        raise WrongResults("the bucket and its copy give different plans")
    bench.figure("a plan from S3 over one from a file", times["S3"] / times["file"], "x", at_most=2)


def _made_up_year(store: StoreContents, template: MeasuredRun, today: float) -> Trend:
    estimates = store.profile("cpu").estimates()
    mondays = [week_of(today) - WEEK * back for back in range(MAX_WEEKS, 0, -1)]
    noise = np.random.default_rng(0).lognormal(0, NOISE, (MAX_WEEKS, len(estimates)))
    seconds = (noise * list(estimates.values())).astype("<f2")
    weeks = pack(WeeklyTable(mondays, list(estimates), seconds), week_of(today))
    runs = [replace(template.summary, time=today - back * DAY) for back in range(365, 0, -1)]
    return Trend(runs=runs, weeks={"cpu": weeks})


def _save_day(url: StoreLocation, template: MeasuredRun, day: float) -> float:
    chance, (log,) = random.Random(day), template.logs
    tests = [
        replace(sample, seconds=round(sample.seconds * chance.lognormvariate(0, NOISE), 6))
        for sample in log.tests
    ]
    run = replace(
        template,
        time=day,
        logs=[replace(log, writer=f"writer-{day}", time=day, tests=tests)],
        summary=replace(template.summary, time=day),
    )
    start = time.perf_counter()
    measured_runs.add(url, AddRun(run))
    return time.perf_counter() - start
