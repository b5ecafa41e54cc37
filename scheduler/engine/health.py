"""Telling a broken worker from failing tests.

A worker that fails test after test is paused, and one of them is run by another worker. If it
passes there the worker was at fault; if not, the tests are, and more failures are needed next time.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from ..results.events import Result

FATAL = ("crashed", "timeout")
"""The outcomes that cost a worker its process."""

PASSES = ("passed", "xpassed")
"""Only these speak against a suspect: another worker may well skip what fails there."""

STREAK = 8
STREAK_WITHOUT_A_PASS = 3
PATIENCE = 4
DEATHS_OUTSIDE_TESTS = 3


@dataclass(frozen=True)
class Trial:
    suspect: str
    test: str


class Health:
    def __init__(self) -> None:
        self.trial: Trial | None = None
        self.passes: Counter[str] = Counter()
        self._streaks: dict[str, list[Result]] = defaultdict(list)
        self._patience = 1

    def record(self, worker: str, result: Result) -> None:
        if result.outcome in PASSES:
            self.passes[worker] += 1
            self._streaks[worker].clear()
        elif result.failed and not result.quarantined and not result.retry:
            self._streaks[worker].append(result)

    def accuse(self, worker: str) -> Trial | None:
        """Open a trial if the worker looks broken and none is under way."""
        streak = self._streaks[worker]
        needed = STREAK_WITHOUT_A_PASS if self.passes and not self.passes[worker] else STREAK
        if self.trial is not None or len(streak) < needed * self._patience:
            return None
        self.trial = Trial(worker, streak[-1].test)
        return self.trial

    def close(self, *, broken: bool) -> list[Result]:
        """End the trial. Returns the failures that turn out to be the worker's."""
        assert self.trial is not None
        streak, self.trial = self._streaks.pop(self.trial.suspect), None
        self._patience *= 1 if broken else PATIENCE
        return streak if broken else []
