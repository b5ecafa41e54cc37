"""What the first shard's check of the whole suite costs on networkx. It takes about 22 minutes.

Release 0.1.0 has no such check, and is the baseline. Both have the same timings.
"""

from __future__ import annotations

from dataclasses import replace

from ._checkout import Executors
from ._networkx import recorded_networkx
from ._release import VERSION, release_folder, report_slowdown
from .harness import Bench


def run(bench: Bench) -> None:
    for cache, ours in recorded_networkx(bench).items():
        checkout = ours.checkout
        released = Executors(replace(checkout, imports=[release_folder()]), ours.plain)
        medians = bench.side_by_side({VERSION: released.static, "shardctl": ours.static})
        title = f"{cache}, the slowest of 8 shards"
        report_slowdown(bench, title, medians["shardctl"], medians[VERSION])
