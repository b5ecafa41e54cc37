"""One worker serving one run: taking job after job, with its pytest process kept warm."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from ...durations.ids import file_of
from ...scheduler.engine.batches import Batch, Trial, choose
from ...scheduler.results.events import Event, Problem, Result, Uncollected, is_failure
from .execution import Execution
from .fitness import Unfit
from .ledger import Claim, Sequel
from .planning import plan_batches
from .process import Halted, LostClaim, Process
from .records import Entry, Unreadable
from .rulings import Arbiter, uphold, whom_to_avoid
from .session import Session

_MOST_LOSSES = 5
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


class Shift:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._station, self._ledger, self._seat = session.station, session.ledger, session.seat
        self._arbiter = Arbiter(session.seat, session.spec.order.retries)
        self._trial: str | None = None

    def serve(self, needed_elsewhere: Callable[[bool], bool]) -> None:
        """Until the run is over, or `needed_elsewhere`, told whether this worker is idle."""
        session, pause = self._session, _SHORTEST_PAUSE
        # Before any claim, so that no job waits for a start, or goes to a worker that is unfit.
        session.ready_for(Batch())
        while not self._station.stopping.is_set():
            claim = self._claim()
            if claim.refusal is not None:
                raise Unfit(claim.refusal)
            if claim.job:
                self._perform(claim)
                pause = _SHORTEST_PAUSE
            if claim.phase != "running" or needed_elsewhere(not claim.job):
                session.stop()
                return
            if not claim.job:
                self._station.stopping.wait(pause)
                pause = min(pause * 1.1, _LONGEST_PAUSE)

    def _claim(self) -> Claim:
        ledger, seat = self._ledger, self._seat
        if self._trial and not ledger.has_job(self._trial):
            self._trial = None
        on_trial = self._trial is not None
        claim = ledger.claim(seat.name, picky=on_trial)
        if not claim.offers:
            return claim
        wanted = choose(claim.offers, seat, self._station.peers(seat, ledger), on_trial=on_trial)
        if wanted and not seat.suits(claim.offers[wanted]):  # Is there really nobody else?
            peers = self._station.peers(seat, ledger, fresh=True)
            wanted = choose(claim.offers, seat, peers, on_trial=on_trial)
        return ledger.claim(seat.name, wanted=wanted) if wanted else claim

    def _perform(self, claim: Claim) -> None:
        self._session.job = claim.job
        try:
            self._ledger.queue.perform(
                claim.job, claim.data, lambda batch: self._finish(self._run(claim, batch))
            )
        except Unreadable as error:
            self._station.note(f"worker {self._seat.name} dropped a job: {error.message}")
            self._finish(Sequel(entries=[self._gap(f"a job was not run: {error.message}")]))
        except Halted:
            self._finish(Sequel())

    def _finish(self, sequel: Sequel) -> None:
        session = self._session
        assert session.job
        session.sync()  # The results are stored before the job counts as done.
        sequel.halt = session.halted
        first = self._ledger.finish(self._seat.name, session.job, sequel)
        if first is None:
            raise LostClaim
        session.job = ""
        if sequel.first and sequel.first[0].trial is not None:
            self._trial = first[0]
            session.stop()  # It may be only the process that is spoiled.

    def _run(self, claim: Claim, batch: Batch) -> Sequel:
        session = self._session
        if claim.lost >= _MOST_LOSSES:
            return self._give_up(claim, batch)
        if not batch.files:
            workers = 1 + len(self._station.peers(self._seat, self._ledger, fresh=True))
            return plan_batches(self._ledger, workers)
        process, events = session.load(batch)
        errors = _new_errors(batch, events)
        if errors and batch.trial is None and (doubt := self._doubt(batch, errors)):
            return doubt
        process.write(*events)
        sequel = self._run_tests(claim, batch) if batch.units else Sequel()
        if batch.trial and batch.trial.errors and not errors:
            self._judge_imports(batch, batch.trial, process, sequel)
        return sequel

    def _judge_imports(self, batch: Batch, trial: Trial, process: Process, sequel: Sequel) -> None:
        """What failed on the suspect has not failed here. If it was skipped, that is no proof."""
        if not batch.units and all(file_of(e.name) in process.skipped for e in trial.errors):
            process.write(*trial.errors)
        elif trial.suspect != self._seat.name:
            uphold(trial, sequel)

    def _run_tests(self, claim: Claim, batch: Batch) -> Sequel:
        if batch.trial and batch.trial.errors:  # The imports were in doubt, not these tests.
            batch = replace(batch, trial=None, avoid="")
        execution = Execution(self._session, batch, self._earlier(claim))
        execution.run()
        sequel = self._arbiter.sequel(batch, execution)
        if self._arbiter.looks_broken and self._trial is None:
            self._arbiter.accuse(sequel, self._station.peers(self._seat, self._ledger, fresh=True))
        return sequel

    def _doubt(self, batch: Batch, errors: list[Uncollected]) -> Sequel | None:
        """A file that fails to import may only lack a package here, so another machine tries."""
        peers = self._station.peers(self._seat, self._ledger, fresh=True)
        avoid = whom_to_avoid(self._seat, peers, only_machines=True)
        if avoid is None:
            return None
        self._session.discard()
        charge = f"it cannot import {errors[0].name}, which others can: {errors[0].message}"
        trial = Trial(self._seat.name, charge, errors=errors)
        return Sequel([replace(batch, avoid=avoid, trial=trial)])

    def _earlier(self, claim: Claim) -> dict[str, Result]:
        entries = self._ledger.entries(f"{claim.since * 1000 - 1}-0") if claim.since else ()
        events = (e for _, entry in entries if entry.job == claim.job for e in entry.events)
        return {event.test: event for event in events if isinstance(event, Result)}

    def _give_up(self, claim: Claim, batch: Batch) -> Sequel:
        """A test that takes its whole machine down must not do so with every one of them."""
        earlier = self._earlier(claim)
        units = [unit for unit in batch.units if not all(test in earlier for test in unit.tests)]
        what = units[0].tests[0] if units else ", ".join(batch.files) or "the planning"
        gap = self._gap(f"gave up on {what}: {claim.lost} workers died over it")
        return Sequel(batch.pieces(units[1:], 1), entries=[gap])

    def _gap(self, message: str) -> Entry:
        return Entry(self._ledger.attempt, [Problem(message=message, failure=False)])


def _new_errors(batch: Batch, events: list[Event]) -> list[Uncollected]:
    known = {file for file, source in batch.files.items() if source.broken}
    errors = (event for event in events if isinstance(event, Uncollected) and is_failure(event))
    return [error for error in errors if file_of(error.name) not in known]
