"""The size of the logs for one file of 200,000 tests, on one shard and on 256. About 5 minutes.

Each of the 256 would collect the whole file, which takes an hour. So three run: the first, whose
log is the large one, and two that stand for the rest.
"""

from __future__ import annotations

import json
import statistics

from ._checkout import in_pairs
from .harness import SHARDCTL, Bench

TESTS, SHARDS = 200_000, 256


def run(bench: Bench) -> None:
    cases = f'@pytest.mark.parametrize("n", range({TESTS}))\ndef test_case(n): pass\n'
    (bench.scratch / "test_large.py").write_text(f"import pytest\n{cases}")
    (bench.scratch / "pytest.ini").write_text("[pytest]\n")
    timings = {f"test_large.py::test_case[{number}]": 1 for number in range(TESTS)}
    (bench.scratch / "timings.json").write_text(json.dumps(timings))

    def megabytes(shard: str) -> float:
        logs = bench.scratch / f"logs-{shard.replace('/', '-of-')}"
        options = f"--shard={shard}", f"--logs={logs}", "--durations=timings.json"
        bench.time([*SHARDCTL, "run", *options, "--", "-q"])
        return sum(log.stat().st_size for log in logs.rglob("*.jsonl")) / 1e6

    shards = ["1/1", *(f"{index}/{SHARDS}" for index in (1, 2, SHARDS))]
    alone, first, *others = in_pairs(megabytes, shards)
    total = first + (SHARDS - 1) * statistics.mean(others)
    bench.note(f"one shard: {alone:.1f} MB; {SHARDS} shards: {total:.1f} MB")
    bench.figure(f"{SHARDS} shards' logs over one shard's", total / alone, "x", at_most=3)
