"""The last release, installed beside this checkout, for benchmarks that must not lose its speed."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ._checkout import Executors
from ._installs import installed
from ._peers import xdist_seconds
from .harness import ROOT, Bench

VERSION, COMMIT = "0.1.0", "fcda5b0"
MOST_SLOWDOWN = 1.1


def release_folder() -> Path:
    """On PYTHONPATH it hides the checkout's own code, from the command and from its workers."""
    return installed(f"shardctl @ git+file://localhost{ROOT}@{COMMIT}")


def report_slowdown(bench: Bench, title: str, ours: float, released: float) -> None:
    bench.figure(f"{title}, over {VERSION}", ours / released, "x", at_most=MOST_SLOWDOWN)


def compare_pools(title: str, ours: Executors, xdist_mode: str) -> None:
    """Both have the same timings. `xdist_mode` is the one that was xdist's best on this suite."""
    checkout, bench = ours.checkout, ours.checkout.bench
    released = Executors(
        replace(checkout, imports=[release_folder(), *checkout.imports]), ours.plain
    )
    medians = bench.side_by_side(
        {
            VERSION: released.pool,
            "shardctl": ours.pool,
            f"xdist {xdist_mode}": lambda: xdist_seconds(checkout, xdist_mode),
        }
    )
    report_slowdown(bench, title, medians["shardctl"], medians[VERSION])
    ours.report_bounds(title)
