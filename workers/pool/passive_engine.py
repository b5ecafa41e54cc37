"""Stands in for the engine where xdist's own scheduler, or a project's, hands out the tests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

from ...scheduler.engine.messages import (
    Ended,
    Event,
    FailureSeen,
    Order,
    Record,
    Relabel,
    Reported,
    StopAll,
    Stopped,
)
from ...scheduler.results.events import FATAL, TryResult


class PassiveEngine:
    """It orders every result to be recorded, and forgives only quarantined failures."""

    finished = True

    def __init__(self, quarantine: Container[str]) -> None:
        self.stopping = False
        self.plugin_retries: Counter[str] = Counter()
        """How often a plugin has had each test run again after a crash."""
        self._quarantine = quarantine
        self._crashes: Counter[str] = Counter()
        self._forgiven: set[str] = set()
        """The quarantined tests that have failed."""

    def has_work(self) -> bool:
        return False

    def handle(self, event: Event, now: float) -> list[Order]:
        if isinstance(event, Reported):
            if isinstance(event.result, TryResult):
                self._fill_in(event.result)
            return [Record(event.worker, event.result)]
        if isinstance(event, FailureSeen) and event.test in self._quarantine:
            self._forgiven.add(event.test)
            return [Relabel(event.worker, "quarantined")]
        if isinstance(event, FailureSeen):
            return [Relabel(event.worker, None)]
        if isinstance(event, Ended) and event.problem:
            return [Record(event.worker, event.problem)]
        if isinstance(event, Stopped):
            self.stopping = True
            return [StopAll(event.reason)]
        return []

    def _fill_in(self, result: TryResult) -> None:
        """Set the fields that the process cannot know: the try, and whether it is forgiven."""
        test = result.test
        result.quarantined = result.failed and test in self._forgiven
        result.retry = self.plugin_retries[test]
        if result.outcome in FATAL:
            # The plugin may have asked for the next try before this process was seen to be dead.
            result.retry = min(result.retry, self._crashes[test])
            self._crashes[test] += 1
