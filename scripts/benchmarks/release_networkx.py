"""networkx's suite on 2 workers, beside the last release and xdist. It takes about 22 minutes."""

from __future__ import annotations

from ._networkx import recorded_networkx
from ._release import compare_pools
from .harness import Bench

XDIST_MODES = {"no cache": "loadfile", "cached": "load"}


def run(bench: Bench) -> None:
    for cache, ours in recorded_networkx(bench).items():
        compare_pools(cache, ours, XDIST_MODES[cache])
