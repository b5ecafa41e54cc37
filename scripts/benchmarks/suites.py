"""statsmodels (heavy fixtures) and packaging (heavy parametrisation) beside four peers.

It takes about 12 minutes, and installs the suites on its first run. Every run of shardctl must give
plain pytest's results. Each side has the timings of one run, and its shards go two at a time.
"""

from __future__ import annotations

from ._checkout import SHARDS, WORKERS, Checkout, Executors
from ._peers import PEERS, lead, pool_lead, record, screen
from ._suites import packaging, statsmodels
from .harness import Bench


def run(bench: Bench) -> None:
    for suite in statsmodels, packaging:
        compare(bench, suite.__name__, suite(bench))


def compare(bench: Bench, name: str, checkout: Checkout) -> None:
    serial, plain = record(checkout)
    bench.note(f"{name}: {plain.total():,} tests, {serial:.1f} s in one process")
    ours = Executors(checkout, plain)
    first = Executors(checkout, plain).static(record=True)
    bench.note(f"slowest of {SHARDS} shards with no history: {first:.4g}")
    bench.note(f"Redis, {WORKERS} workers: {ours.redis():.4g}")

    best = min((screen(ours, peer) for peer in PEERS), key=lambda rival: rival.slowest)
    ahead = lead(ours, best.peer, best.repeats(), ours.static)
    bench.figure(f"{name}, {SHARDS} shards, against {best.peer}", ahead, "x", at_least=1)
    bench.figure(f"{name}, {WORKERS} workers, against xdist", pool_lead(ours), "x", at_least=1)
    ours.report_bounds(name)
