"""Running one batch of tests, in as many processes as it takes."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping

from ...durations.ids import file_of, function_of
from ...scheduler.engine.batches import Batch, Unit
from ...scheduler.engine.health import FATAL
from ...scheduler.results.events import Needs, Result
from ...scheduler.results.views import by_function, ids_digest, is_reshuffled
from ..protocol import RunTests
from .process import Process
from .session import Session

_ADMISSION_PAUSE = 0.01
_ROUND_SECONDS = 2.0
"""A long batch looks up this often, so that a dead worker's tests need not wait for its end."""


class Execution:
    def __init__(self, session: Session, batch: Batch, earlier: Mapping[str, Result]) -> None:
        """`earlier` has the results of the workers that held this batch before."""
        self._session, self._batch = session, batch
        self.units = list(batch.units)
        """With this process's ids, where they differ from the batch's."""
        self.results: dict[str, Result] = {}
        self.writers: dict[str, str] = {}
        """The log of each result that this worker produced."""
        self.foreign: list[Unit] = []
        """Units that this process lacks or knows by other ids than the one that surveyed them."""
        self.refused: set[str] = set()
        self.crowded = False
        self._passed_over: set[str] = set()
        """Tests that had their turn and got no result, as when a plugin runs nothing for them."""
        self._adopted: dict[str, tuple[Process, int]] = {}
        """Functions that run here in full: in which process, and as part of which unit."""
        self._fatal: dict[str, set[int]] = defaultdict(set)
        self._signatures = {
            f: s for each in batch.files.values() for f, s in each.functions.items()
        }
        for unit in batch.units:
            # What a group's first tests had set up has died with their worker.
            if not unit.ordered or all(test in earlier for test in unit.tests):
                self.results |= {test: earlier[test] for test in unit.tests if test in earlier}

    @property
    def unstarted(self) -> list[Unit]:
        return [unit for unit in map(self._rest, self.units) if unit.tests]

    def run(self) -> None:
        session, batch = self._session, self._batch
        spent = 0.0
        while self.unstarted and not session.halted:
            process, events = session.load(batch)
            process.write(*events)
            self.units = [self._fit(process, unit, at) for at, unit in enumerate(self.units)]
            # Ids of this process's own mean nothing to another, so they cannot be handed back.
            budget = None if self._adopted else min(max(batch.budget - spent, 0.0), _ROUND_SECONDS)
            if self.unstarted:
                spent += self._round(process, budget)
            if self.unstarted and self._should_hand_back(spent):
                break

    def _should_hand_back(self, spent: float) -> bool:
        spec = self._session.spec
        failures = sum(r.failed and not r.quarantined for r in self.results.values())
        if 0 < spec.maxfail <= failures and self._batch.retries_used >= spec.order.retries:
            return True
        half_done = any(0 < len(self._rest(u).tests) < len(u.tests) for u in self.units)
        if self._adopted or half_done:
            return False
        return spent >= self._batch.budget or self._session.ledger.has_orphan()

    def _round(self, process: Process, budget: float | None) -> float:
        """Hand the process what is left, and say how long it worked on it."""
        session, batch = self._session, self._batch
        units = self.unstarted
        if limit := session.spec.order.recycle_after:
            units = _first_tests(units, limit - process.tests_run)
        seconds = {t: s for unit in units for t, s in zip(unit.tests, unit.seconds, strict=True)}
        refusals = self._refusals(process, list(seconds))
        process.kind = batch.process
        process.retries.update(dict.fromkeys(seconds, batch.retry))
        try:
            while not session.station.admit(session.seat, batch.needs, batch.memory):
                time.sleep(_ADMISSION_PAUSE)
                session.tend()
            began = time.monotonic()
            command = RunTests([unit.tests for unit in units], budget, refusals=refusals)
            for result in session.run(process, command):
                if result.test in seconds:  # Otherwise a teardown that an earlier batch left.
                    result.predicted = seconds[result.test]
                    self._note(process, result)
            self._passed_over |= seconds.keys() - process.worker.unstarted - self.results.keys()
        finally:
            self.crowded |= session.station.release(session.seat)
        return time.monotonic() - began

    def _note(self, process: Process, result: Result) -> None:
        if result.outcome == "skipped":
            # Another machine may skip what has failed on the first. That must not overrule it.
            process.retries[result.test] = 0
        self.results[result.test] = result
        self.writers[result.test] = process.started.writer
        if result.outcome in FATAL:
            function = function_of(result.test)
            self._fatal[function].add(_cases(process, function).index(result.test))

    def _refusals(self, process: Process, tests: list[str]) -> dict[str, str]:
        """The tests whose needs no worker could meet: nobody else would take this batch."""
        admission, refusals = self._session.station.admission, {}
        for test in tests if self._batch.needs != Needs() else ():
            needs = process.views[file_of(test)].collected.needs.get(test)
            if needs and self._session.seat.name not in admission.able(needs):
                refusals[test] = admission.why_unable(needs)
        self.refused.update(refusals)
        return refusals

    def _rest(self, unit: Unit) -> Unit:
        pairs = [
            (test, seconds)
            for test, seconds in zip(unit.tests, unit.seconds, strict=True)
            if test not in self.results and test not in self._passed_over
        ]
        return Unit([test for test, _ in pairs], [seconds for _, seconds in pairs], unit.ordered)

    def _fit(self, process: Process, unit: Unit, place: int) -> Unit:
        """A unit as this process can run it. A test that nobody has is left without a result."""
        if not self._rest(unit).tests:
            return unit
        estimates = dict(zip(unit.tests, unit.seconds, strict=True))
        tests = unit.tests
        for function, members in by_function(unit.tests).items():
            if self._agrees(process, function):
                continue
            if self._batch.retry:  # Nobody can tell which case had failed, so that stands.
                tests = [test for test in tests if function_of(test) != function]
            elif self._is_whole(function, members) or self._batch.only:
                tests = self._adopt(process, function, tests, place)
            else:
                return self._pass_on(unit)
        known = [t for t in tests if t in self.results or t in process.views[file_of(t)].tests]
        if known != tests and not (self._batch.only or self._batch.trial):
            return self._pass_on(unit)  # Say, a file that is skipped where there is no GPU.
        usual = sum(unit.seconds) / len(unit.seconds)
        return Unit(known, [estimates.get(test, usual) for test in known], unit.ordered)

    def _pass_on(self, unit: Unit) -> Unit:
        self.foreign.append(self._rest(unit))
        return Unit([], [])

    def _agrees(self, process: Process, function: str) -> bool:
        theirs = self._signatures.get(function)
        ours = process.views[file_of(function)].signatures.get(function)
        if theirs is None or ours is None:
            return True
        ids, values = zip(*(each.split(" ", 1) for each in (ours, theirs)), strict=True)
        return ids[0] == ids[1] and not (is_reshuffled(values) or function in self._adopted)

    def _is_whole(self, function: str, tests: list[str]) -> bool:
        return function in self._adopted or self._signatures[function].startswith(ids_digest(tests))

    def _adopt(self, process: Process, function: str, tests: list[str], place: int) -> list[str]:
        """Put all the cases that this process has in the place of the function's."""
        session = self._session
        assert session.job
        start = next(at for at, test in enumerate(tests) if function_of(test) == function)
        others = [test for test in tests if function_of(test) != function]
        holder = self._adopted.get(function)
        if holder is not None and holder[0] is process:
            return tests if holder[1] == place else others
        if not session.ledger.adopt(function, session.job):
            return others
        self._adopted[function] = process, place
        # By its place, since its id has changed: a case that killed one process would kill each.
        fatal = self._fatal[function]
        cases = [test for at, test in enumerate(_cases(process, function)) if at not in fatal]
        self.results = {t: r for t, r in self.results.items() if r.failed or t not in cases}
        return [*others[:start], *cases, *others[start:]]


def _cases(process: Process, function: str) -> list[str]:
    return process.views[file_of(function)].tests_of(function)


def _first_tests(units: list[Unit], most: int) -> list[Unit]:
    """As many whole units as hold `most` tests, and at least one."""
    count = 0
    for at, unit in enumerate(units):
        count += len(unit.tests)
        if count > most:
            return units[: max(at, 1)]
    return units
