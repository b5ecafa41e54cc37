"""A script that prints what one round of a fixed piece of work takes, given the seconds to spend.

It imports only what is built into Python, so that it starts at once.
"""

import sys
import time

_BLOCKS = 5
"""The time is the median of this many blocks, so that two disturbed ones do not change it."""


def _median_round(seconds: float) -> float:
    _work()  # The first round also fills the caches.
    blocks = sorted(_mean_round(seconds / _BLOCKS) for _ in range(_BLOCKS))
    return blocks[_BLOCKS // 2]


def _mean_round(seconds: float) -> float:
    """It uses the wall clock, as the timing of tests does, so that other load counts."""
    begin = time.perf_counter()
    rounds = 0
    while True:
        _work()
        rounds += 1
        elapsed = time.perf_counter() - begin
        if elapsed >= seconds:
            return elapsed / rounds


def _work() -> None:
    """Allocating, hashing and comparing, as Python code does.

    Stored measures are compared with new ones, so this work must stay the same.
    """
    sorted(dict.fromkeys(map(str, range(0, 14_000, 7))), reverse=True)


if __name__ == "__main__":
    sys.stdout.write(repr(_median_round(float(sys.argv[1]))))
