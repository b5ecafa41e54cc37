"""networkx's whole suite on 2 workers, beside xdist and over Redis. It takes about 25 minutes."""

from __future__ import annotations

from ._networkx import recorded_networkx
from ._peers import pool_lead
from .harness import Bench

TARGETS = {"no cache": 1.1, "cached": 1.0}


def run(bench: Bench) -> None:
    for cache, ours in recorded_networkx(bench).items():
        bench.figure(f"{cache}, against xdist", pool_lead(ours), "x", at_least=TARGETS[cache])
        bench.note(f"Redis, one run: {ours.redis():.4g}")
        ours.report_bounds(cache)
