"""What a pool's tests have come to so far, and in which process each failure was logged."""

from __future__ import annotations

from collections import Counter

from ...scheduler.results.events import Result, Uncollected, Voided
from ...scheduler.results.progress import Observer
from .slot import Process


class Tally:
    def __init__(self, observer: Observer) -> None:
        self.errors: set[str] = set()
        """What could not be collected. Several processes may meet the same error."""
        self._observer = observer
        self._outcomes: dict[str, str] = {}
        self._origins: dict[int, Process] = {}

    def counts(self) -> Counter[str]:
        return Counter(self._outcomes.values())

    def add_result(self, result: Result, process: Process) -> None:
        self._outcomes[result.test] = result.outcome
        if result.failed:
            self._origins[id(result)] = process
            self._observer.failure(result)

    def add_error(self, error: Uncollected) -> None:
        if error.name not in self.errors:
            self.errors.add(error.name)
            self._observer.failure(error)

    def void(self, failure: Result, reason: str) -> None:
        """Withdraw a failure, in the log that holds it."""
        log = self._origins[id(failure)].log
        assert log is not None
        log.write(Voided(tests=[failure.test], reason=reason))
        if self._outcomes.get(failure.test) == failure.outcome:
            del self._outcomes[failure.test]
