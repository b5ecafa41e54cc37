"""Deciding which tests may run side by side in one machine's memory."""

from __future__ import annotations

import statistics
from collections.abc import Collection
from dataclasses import dataclass

from .claims import RoomClaim, rivals_of

_SMALL_SHARE = 0.01
"""A test that adds less than this share of the limit to its process never waits."""


@dataclass
class _MemoryClaim(RoomClaim):
    """What one worker's batch wants of the host's memory."""

    peak: int
    alone: bool


class HostMemory:
    """Admits a batch once the host's memory has room for it."""

    def __init__(self, limit: int = 0) -> None:
        """0 is no limit."""
        self._limit = limit
        self._resting: dict[str, int] = {}
        """What each worker's process holds between tests."""
        self._claims: dict[str, _MemoryClaim] = {}

    def note_process(self, worker: str, size: int, others: Collection[str] = ()) -> None:
        """Set a process's size between tests, or 0 once its worker has left.

        Of the `others`, those that are still starting are taken to become as large.
        """
        for other in others:
            self._resting.setdefault(other, size)
        self._resting[worker] = size

    def admit(self, worker: str, peak: int, *, alone: bool) -> bool:
        """Ask to start; ask again until it is granted, and `release` afterwards."""
        claim = self._claims.setdefault(worker, _MemoryClaim(peak, alone))
        rivals = rivals_of(worker, self._claims)
        if claim.granted or not rivals or self._fits(worker, claim, rivals):
            claim.grant_beside(rivals.values())
        return claim.granted

    def release(self, worker: str) -> None:
        self._claims.pop(worker, None)

    def was_crowded(self, worker: str) -> bool:
        """Whether other tests have run beside the worker's current claim."""
        return worker in self._claims and self._claims[worker].crowded

    def _fits(self, worker: str, claim: _MemoryClaim, rivals: dict[str, _MemoryClaim]) -> bool:
        if claim.alone or any(other.alone for other in rivals.values()):
            return False
        added = claim.peak - self._resting.get(worker, 0)
        if not self._limit or added < self._limit * _SMALL_SHARE:
            return True
        sizes = dict(self._resting)
        for name, running in {**rivals, worker: claim}.items():
            sizes[name] = max(sizes.get(name, 0), running.peak)
        return sum(sizes.values()) <= self._limit


def workers_that_fit(peaks: Collection[int], limit: int, most: int) -> int:
    """How many workers leave room for the largest test while each of the others holds the least."""
    if not peaks:
        return most
    # xdist's controller loads the project's conftest.py, and so is about as large as a worker.
    least, largest = min(peaks), max(peaks)
    beside_largest = (limit - least - largest) // least
    # More than can run a usual test at once would only wait.
    usual = (limit - least) // int(statistics.median(peaks))
    return max(1, min(most, 1 + beside_largest, usual))
