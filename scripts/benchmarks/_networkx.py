"""networkx's own suite as a checkout, with or without a bytecode cache."""

from __future__ import annotations

import compileall
import importlib.util
import shutil
from functools import partial
from pathlib import Path

from ._checkout import Checkout, Executors, in_pairs
from ._peers import TIMINGS, record
from .harness import SHARDCTL, Bench

PATHS = ["networkx"]


def networkx_checkout(bench: Bench, name: str, *, cached: bool) -> Checkout:
    source = Path(importlib.util.find_spec("networkx").origin).parent
    checkout = Checkout(bench, bench.scratch / name, PATHS)
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, checkout.folder / "networkx", ignore=ignore)
    (checkout.folder / "pytest.ini").write_text("[pytest]\n")
    if cached:
        compileall.compile_dir(checkout.folder, quiet=1, workers=0)
        checkout.cache_bytecode()
    return checkout


def recorded_networkx(bench: Bench) -> dict[str, Executors]:
    """A checkout without a cache and one with, in which every tool has a serial run's timings."""
    cold = networkx_checkout(bench, "cold", cached=False)
    warm = networkx_checkout(bench, "warm", cached=True)
    # The peers know only the tests' own time. shardctl also times imports, which the cache changes.
    (seconds, plain), *_ = in_pairs(
        lambda command: command(),
        [
            lambda: record(warm),
            *(partial(c.time, *SHARDCTL, "run", "--", *c.arguments) for c in (cold, warm)),
        ],
    )
    bench.note(f"{plain.total():,} tests, {seconds:.1f} s in one process")
    for name in TIMINGS:
        (cold.folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(warm.folder / name, cold.folder / name)
    return {"no cache": Executors(cold, plain), "cached": Executors(warm, plain)}
