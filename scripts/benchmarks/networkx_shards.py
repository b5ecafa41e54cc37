"""networkx's whole suite on 8 shards, beside three peers. It takes about 40 minutes.

On both sides, shards go two at a time, one a core. pytest-split is always measured in full; another
peer only while it can still be the best one.
"""

from __future__ import annotations

from functools import partial

from ._checkout import Executors
from ._networkx import recorded_networkx
from ._peers import screen
from .harness import Bench

TARGETS = {"no cache": 2.0, "cached": 1.25}


def run(bench: Bench) -> None:
    for cache, ours in recorded_networkx(bench).items():
        _compare(bench, cache, ours)


def _compare(bench: Bench, cache: str, ours: Executors) -> None:
    best = split = screen(ours, "pytest-split")
    for peer in "pytest-fsplit", "pytest-balance":
        best = screen(ours, peer, to_beat=best.slowest) or best
    peers = {rival.peer: rival.repeats() for rival in (split, best)}
    # As a pipeline does, this one saves each run's timings for the next.
    learning = ours.with_own_store()
    learning.static(record=True)
    own = {"serial timings": ours.static, "sharded timings": partial(learning.static, record=True)}
    medians = bench.side_by_side({**peers, **own})
    for timings in own:
        for peer in peers:
            target = TARGETS[cache] if peer == split.peer else 1
            lead = medians[peer] / medians[timings]
            bench.figure(f"{cache}, {timings}, against {peer}", lead, "x", at_least=target)
    ours.report_bounds(cache)
    learning.report_bounds(cache)
