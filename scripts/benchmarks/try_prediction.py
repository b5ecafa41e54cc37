"""The times that ``shardctl try`` predicts for 2, 4 and 8 shards, against those that shards take.

The shards run one at a time, as if each had a machine of its own. Each suite takes about 2 minutes.
"""

from __future__ import annotations

import json

from ._checkout import Checkout
from ._recorded import Suite
from ._suites import linear_operator, networkx_part
from .harness import SHARDCTL, Bench

SUITES = {"networkx": networkx_part, "linear_operator": linear_operator}


def run(bench: Bench, suite: Suite) -> None:
    checkout = suite(bench, bench.scratch / "checkout")
    printed = checkout.time(*SHARDCTL, "try", "--format=json", "--", *checkout.arguments).output
    report = json.loads(printed[printed.index("{") :])  # Its progress comes first.
    bench.note(f"plain pytest {report['plain']['seconds']:.1f} s, speed-up {report['speed_up']}")
    # A pipeline has the timings of its earlier runs.
    checkout.time(*SHARDCTL, "run", "--", *checkout.arguments)
    for prediction in report["predictions"]:
        count = prediction["shards"]
        slowest = _slowest_shard(checkout, count)
        bench.note(f"{count} shards: predicted {prediction['seconds']:.1f} s, took {slowest:.1f} s")
        error = 100 * abs(prediction["seconds"] - slowest) / slowest
        bench.figure(f"error on {count} shards", error, "%", at_most=25)


def _slowest_shard(checkout: Checkout, count: int) -> float:
    seconds = []
    for index in range(1, count + 1):
        command = [*SHARDCTL, "run", f"--shard={index}/{count}", "--", *checkout.arguments]
        seconds.append(checkout.time(*command).seconds)
    return max(seconds)
