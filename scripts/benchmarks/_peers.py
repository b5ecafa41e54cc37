"""Other tools on a checkout. Each is screened once, and only the best mode is repeated.

Screening drops a mode at its first shard that is slower than an earlier mode's slowest. The run
that won counts as the first repeat, which can only flatter a peer.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ._checkout import SHARDS, WORKERS, Checkout, Executors, Outcomes, in_pairs
from ._installs import installed
from .harness import PYTEST, Timed

_XDIST = ["-p", "xdist.plugin"]
_SPLIT = ["-p", "pytest_split.plugin"]
_FSPLIT = ["-p", "pytest_fsplit.plugin"]
# It implements a hook of xdist whenever xdist can be imported, and pytest refuses an unknown hook.
_BALANCE = [*_XDIST, "-p", "pytest_balance.plugin"]

_OPTIONS: dict[str, Callable[[str, int], list[str]]] = {
    "pytest-split": lambda mode, shard: [
        *_SPLIT,
        f"--splits={SHARDS}",
        f"--group={shard}",
        f"--splitting-algorithm={mode}",
    ],
    "pytest-fsplit": lambda mode, shard: [
        *_FSPLIT,
        f"--fsplits={SHARDS}",
        f"--fgroup={shard}",
        f"--fsplit-algorithm={mode}",
    ],
    "pytest-balance": lambda mode, shard: [
        *_BALANCE,
        "--balance",
        f"--balance-node-total={SHARDS}",
        f"--balance-node-index={shard - 1}",
        f"--balance-scope={mode}",
    ],
}
_MODES = {
    "pytest-split": ("duration_based_chunks", "least_duration"),
    "pytest-fsplit": ("least_duration", "duration_based_chunks"),
    "pytest-balance": ("test", "class", "module"),
}
_XDIST_MODES = {
    "load": [*_XDIST, "--dist=load"],
    "worksteal": [*_XDIST, "--dist=worksteal"],
    "loadfile": [*_XDIST, "--dist=loadfile"],
    "pytest-balance": [*_BALANCE, "--balance"],
}
PEERS = tuple(_MODES)
TIMINGS = (".test_durations", ".balance/durations.jsonl")
"""What `record` writes. pytest-fsplit reads pytest-split's file."""


def _extra_peers() -> Path:
    return installed("pytest-balance==0.1.0", "pytest-fsplit==0.1.0")


def _pytest(checkout: Checkout, *options: str) -> Timed:
    return checkout.time(*PYTEST, *checkout.arguments, *options, imports=[_extra_peers()])


def record(checkout: Checkout) -> tuple[float, Outcomes]:
    """One serial run of pytest without shardctl: its time and results, and the peers' timings."""
    recorders = [*_SPLIT, "--store-durations", *_BALANCE, "--balance-store"]
    seconds = _pytest(checkout, *recorders, "--junitxml=plain.xml").seconds
    return seconds, checkout.outcomes("plain.xml")


@dataclass(frozen=True)
class Screened:
    checkout: Checkout
    peer: str
    mode: str
    seconds: list[float]
    """Of each shard."""

    @property
    def slowest(self) -> float:
        return max(self.seconds)

    def again(self) -> float:
        return max(run.seconds for run in _shards(self.checkout, self.peer, self.mode, math.inf))

    def repeats(self) -> Callable[[], float]:
        return _after(self.slowest, self.again)


def screen(ours: Executors, peer: str, to_beat: float = math.inf) -> Screened | None:
    """A peer's best mode, if any has a slowest shard under `to_beat`."""
    best = None
    for mode in _MODES[peer]:
        runs = _shards(ours.checkout, peer, mode, to_beat)
        seconds = [run.seconds for run in runs]
        dropped = "" if len(runs) == SHARDS else ", dropped"
        ours.checkout.bench.note(
            f"{peer} {mode}: {', '.join(f'{s:.1f}' for s in seconds)}{dropped}"
        )
        if max(seconds) < to_beat:
            _check_passed(f"{peer} {mode}", runs, ours.plain)
            best, to_beat = Screened(ours.checkout, peer, mode, seconds), max(seconds)
    return best


def _shards(checkout: Checkout, peer: str, mode: str, to_beat: float) -> list[Timed]:
    runs: dict[int, Timed] = {}

    def measure(shard: int) -> None:
        if all(run.seconds < to_beat for run in list(runs.values())):
            runs[shard] = _pytest(checkout, *_OPTIONS[peer](mode, shard))

    in_pairs(measure, range(1, SHARDS + 1))
    return [runs[shard] for shard in sorted(runs)]


def _check_passed(name: str, runs: list[Timed], plain: Outcomes) -> None:
    """A peer's time counts only if it did the same work."""
    summaries = "\n".join(run.output.rstrip().rpartition("\n")[2] for run in runs)
    passed = sum(map(int, re.findall(r"(\d+) x?passed", summaries)))
    expected = sum(count for (*_, outcome), count in plain.items() if not outcome)
    if passed != expected:
        raise RuntimeError(f"{name} passed {passed} tests, and plain pytest {expected}")


def xdist_seconds(checkout: Checkout, mode: str) -> float:
    return _pytest(checkout, *_XDIST_MODES[mode], f"-n{WORKERS}").seconds


def pool_lead(ours: Executors) -> float:
    """The wall time of xdist's best mode over the pool's."""
    xdist = partial(xdist_seconds, ours.checkout)
    screened = {mode: xdist(mode) for mode in _XDIST_MODES}
    ours.checkout.bench.note(f"xdist: {', '.join(f'{m} {s:.1f}' for m, s in screened.items())}")
    best = min(screened, key=screened.get)
    return lead(ours, best, _after(screened[best], lambda: xdist(best)), ours.pool)


def lead(ours: Executors, name: str, rival: Callable[[], float], own: Callable[[], float]) -> float:
    medians = ours.checkout.bench.side_by_side({name: rival, "shardctl": own})
    return medians[name] / medians["shardctl"]


def _after(first: float, measure: Callable[[], float]) -> Callable[[], float]:
    """A measurement whose first value is already known."""
    known = [first]
    return lambda: known.pop() if known else measure()
