"""What follows from a batch's results: retries, work to hand back, and second opinions.

A worker that fails test after test stops taking work until another has tried one of them. If it
passes there, the worker was at fault: its failures are withdrawn, and those tests run again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...durations.ids import file_of
from ...scheduler.digest import digest
from ...scheduler.engine.backlog import OUT_OF_MEMORY
from ...scheduler.engine.batches import Batch, Seat, Trial, Unit
from ...scheduler.engine.health import PASSES, PATIENCE, STREAK, STREAK_WITHOUT_A_PASS
from ...scheduler.results.events import Result, Voided
from .execution import Execution
from .ledger import Sequel
from .records import Entry


@dataclass(frozen=True)
class _Failure:
    test: str
    writer: str
    again: Batch
    retried: bool


class Arbiter:
    """Rules on the batches of one worker in one run."""

    def __init__(self, seat: Seat, retries: int) -> None:
        self._seat, self._retries = seat, retries
        self._streak: list[_Failure] = []
        self._has_passed = False
        self._patience = 1

    @property
    def looks_broken(self) -> bool:
        needed = STREAK if self._has_passed else STREAK_WITHOUT_A_PASS
        return len(self._streak) >= needed * self._patience

    def sequel(self, batch: Batch, execution: Execution) -> Sequel:
        sequel = Sequel(first=batch.pieces(execution.unstarted, len(execution.results)))
        sequel.first += _joined([_for_its_source(batch, unit) for unit in execution.foreign])
        for unit in execution.units:
            results = [execution.results[t] for t in unit.tests if t in execution.results]
            for part in [results] if unit.ordered else ([result] for result in results):
                self._rule(sequel, batch, unit, part, execution)
        sequel.last = _joined(sequel.last)
        trial = batch.trial
        if trial and trial.suspect != self._seat.name and _convicts(trial, execution.results):
            uphold(trial, sequel)
        return sequel

    def accuse(self, sequel: Sequel, peers: Sequence[Seat]) -> bool:
        """Put the trial of this worker first in the sequel, if there is anyone to hold it."""
        avoid = whom_to_avoid(self._seat, peers)
        if avoid is None:
            return False
        streak, self._streak = self._streak, []
        voids = defaultdict(list)
        for failure in streak:
            voids[failure.writer].append(failure.test)
        tried = streak[-1].again
        again = _joined([f.again for f in streak if not f.retried and f.again is not tried])
        charge = f"it failed {len(streak)} tests in a row, and one of them passes elsewhere"
        trial = Trial(self._seat.name, charge, not self._has_passed, voids, again)
        # The trial takes the place of that test's retry: two verdicts on one try would clash.
        kept = [(each, [u for u in each.units if u not in tried.units]) for each in sequel.last]
        sequel.last = [each.part(units) for each, units in kept if units]
        used = min(tried.retries_used + 1, self._retries)
        sequel.first.insert(0, replace(tried, avoid=avoid, trial=trial, retries_used=used))
        self._patience *= 1 if self._has_passed and self._patience == 1 else PATIENCE
        self._has_passed = False
        return True

    def _rule(
        self, sequel: Sequel, batch: Batch, unit: Unit, results: list[Result], execution: Execution
    ) -> None:
        """On one test, or on several that can only run again together."""
        if any(result.outcome in PASSES for result in results):
            self._has_passed, self._streak = True, []
        failed = [result for result in results if result.failed]
        if not failed:
            return
        if not unit.ordered:
            unit = Unit([failed[0].test], [failed[0].predicted or 0.0])
        again = replace(batch.part([unit]), retry=batch.retry + 1, avoid="", only="")
        own = [result for result in failed if result.test in execution.writers]
        if execution.crowded and (starved := [r for r in own if OUT_OF_MEMORY.search(r.message)]):
            reason = "it ran out of GPU memory beside other tests"
            for test in (result.test for result in starved):
                voided = Voided(tests=[test], reason=reason)
                sequel.entries.append(Entry(execution.writers[test], [voided]))
            sequel.first.append(replace(again, needs=replace(batch.needs, exclusive=True)))
            return
        refused = all(result.test in execution.refused for result in failed)
        retried = batch.retries_used < self._retries and not refused
        if retried:
            sequel.last.append(self._retry(again))
        else:
            sequel.failures += sum(not result.quarantined for result in failed)
        if not (batch.retry or refused):
            self._streak += [
                _Failure(result.test, execution.writers[result.test], again, retried)
                for result in own
                if not result.quarantined
            ]

    def _retry(self, again: Batch) -> Batch:
        """For a process that has run nothing but other retries of the file."""
        return replace(
            again,
            process=digest(again.process, again.retry, list(again.files)),
            retries_used=again.retries_used + 1,
            avoid="" if self._has_passed else _machine(self._seat),
        )


def uphold(trial: Trial, sequel: Sequel) -> None:
    """The suspect was at fault. One that used to pass tests only had a spoiled process."""
    reason = f"worker {trial.suspect} failed tests that pass elsewhere"
    for writer, tests in trial.voids.items():
        sequel.entries.append(Entry(writer, [Voided(tests=tests, reason=reason)]))
    sequel.first += trial.again
    sequel.failures -= sum(len(batch.units) for batch in trial.again)
    if trial.stop:
        sequel.refuse[trial.suspect] = trial.charge


def whom_to_avoid(seat: Seat, peers: Sequence[Seat], *, only_machines: bool = False) -> str | None:
    """Whatever is wrong with a worker may be wrong with its whole machine."""
    if any(not peer.name.startswith(_machine(seat)) for peer in peers):
        return _machine(seat)
    others = any(not peer.name.startswith(seat.name) for peer in peers)
    return seat.name if others and not only_machines else None


def _convicts(trial: Trial, results: Mapping[str, Result]) -> bool:
    tried = [results[test] for tests in trial.voids.values() for test in tests if test in results]
    passed = bool(tried) and all(result.outcome in PASSES for result in tried)
    return passed and not any(result.failed for result in results.values())


def _for_its_source(batch: Batch, unit: Unit) -> Batch:
    return replace(batch.part([unit]), only=batch.files[file_of(unit.tests[0])].process)


def _machine(seat: Seat) -> str:
    return seat.name.partition("/")[0] + "/"


def _joined(batches: Sequence[Batch]) -> list[Batch]:
    """Batches that differ only in their tests of one file, as one."""
    joined: list[Batch] = []
    for batch in batches:
        last = joined[-1] if joined else None
        if last is None or list(last.files) != list(batch.files) or _frame(last) != _frame(batch):
            joined.append(batch)
        elif batch.units[0] not in last.units:
            files = {
                file: replace(source, functions=source.functions | batch.files[file].functions)
                for file, source in last.files.items()
            }
            joined[-1] = replace(last, files=files, units=last.units + batch.units)
    return joined


def _frame(batch: Batch) -> Batch:
    return replace(batch, files={}, units=[])
