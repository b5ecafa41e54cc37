"""Timing a fixed piece of work, to tell a slow machine from code that has slowed down.

The work is done once the tests have ended, so their load is no part of it. It is timed by the
wall clock, as the tests are, so that whatever else takes the machine's cores is.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from ..clock import now

_SHARE_OF_RUN = 0.01
_LEAST_SECONDS = 0.003
_MOST_SECONDS = 0.3
_BLOCKS = 3
"""Their median passes over one hiccup."""
_MOST_CPU_ELSEWHERE = 0.25
"""Of the work's own, in the process's other threads. Idle ones take far less."""


def reference_seconds(
    run_seconds: float,
    _own_cpu: Callable[[], float] = time.thread_time,
    _all_cpu: Callable[[], float] = time.process_time,
) -> float:
    """What one round of the work takes, or 0 if a thread that the tests have left disturbs it.

    The clocks are default arguments, where no test can freeze them.
    """
    budget = min(max(run_seconds * _SHARE_OF_RUN, _LEAST_SECONDS), _MOST_SECONDS)
    _work()  # The first round also fills the caches.
    own_before, all_before = _own_cpu(), _all_cpu()
    blocks = [_mean_round(budget / _BLOCKS) for _ in range(_BLOCKS)]
    own_cpu, all_cpu = _own_cpu() - own_before, _all_cpu() - all_before
    if all_cpu - own_cpu > own_cpu * _MOST_CPU_ELSEWHERE:
        return 0.0
    return round(statistics.median(blocks), 7)


def _mean_round(seconds: float) -> float:
    begin, rounds = now(), 0
    while True:
        _work()
        rounds += 1
        if (elapsed := now() - begin) >= seconds:
            return elapsed / rounds


def _work() -> None:
    """Allocating, hashing and comparing, as Python code does.

    Its loops are in C and make nothing for the garbage collector, so neither a coverage tracer
    nor the size of the project's heap changes its time. Stored measures are compared with new
    ones, so this work must stay the same.
    """
    sorted(dict.fromkeys(map(str, range(0, 14_000, 7))), reverse=True)
