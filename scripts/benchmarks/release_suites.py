"""The work of `suites`, `drift` and `overhead`, beside the last release. About 10 minutes."""

from __future__ import annotations

from dataclasses import replace

from . import drift, overhead
from ._checkout import Executors
from ._peers import record
from ._release import VERSION, compare_pools, release_folder, report_slowdown
from ._suites import packaging, statsmodels
from .harness import PYTEST, SHARDCTL, Bench

XDIST_MODES = {statsmodels: "pytest-balance", packaging: "worksteal"}


def run(bench: Bench) -> None:
    for suite, mode in XDIST_MODES.items():
        checkout = suite(bench)
        _, plain = record(checkout)
        checkout.time(*SHARDCTL, "run", "--", *checkout.arguments)
        compare_pools(suite.__name__, Executors(checkout, plain), mode)
    released = {"PYTHONPATH": str(release_folder())}
    _compare_drift(_in_folder(bench, "drift"), released)
    _compare_overhead(_in_folder(bench, "overhead"), released)


def _in_folder(bench: Bench, name: str) -> Bench:
    (bench.scratch / name).mkdir()
    return replace(bench, scratch=bench.scratch / name)


def _compare_drift(bench: Bench, released: dict[str, str]) -> None:
    drift.write_drifted_suite(bench)
    medians = bench.side_by_side(
        {
            VERSION: lambda: drift.time_in_tests(bench, drift.POOL, released),
            "shardctl": lambda: drift.time_in_tests(bench, drift.POOL),
        }
    )
    report_slowdown(bench, "drift", medians["shardctl"], medians[VERSION])


def _compare_overhead(bench: Bench, released: dict[str, str]) -> None:
    overhead.write_trivial_suite(bench)
    for workers, peer in (1, []), (2, ["-p", "xdist.plugin", "-n2"]):
        ours, theirs = [*SHARDCTL, "run", f"-j{workers}", "--", "-q"], [*PYTEST, "-q", *peer]
        medians = bench.side_by_side(
            {
                VERSION: lambda ours=ours: bench.time(ours, env=released).seconds,
                "shardctl": lambda ours=ours: bench.time(ours).seconds,
                "pytest": lambda theirs=theirs: bench.time(theirs).seconds,
            }
        )
        report_slowdown(bench, f"trivial tests, -j{workers}", medians["shardctl"], medians[VERSION])
