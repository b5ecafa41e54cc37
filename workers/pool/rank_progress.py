"""How far each rank has come in the running test, and the one result that they have together.

The ranks wait for each other twice in a test: before its teardown, and after it. Each tells of its
arrival with a `RankStep`, and goes on when it gets `AllRanks`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...scheduler.results.events import Outcome, TryResult
from ..clock import now
from ..protocol import AllRanks, RankStep
from ..text import section, shorten


class _Arrival(NamedTuple):
    rank: int
    is_torn_down: bool


class RankProgress:
    """The progress of one test on all ranks."""

    def __init__(self, test: str, ranks: Sequence[int]) -> None:
        self.test = test
        self._ranks = ranks
        self._began = now()
        self._steps: dict[_Arrival, RankStep] = {}
        self._waiting: set[_Arrival] = set()
        """The arrivals that have had no answer yet."""
        self._decided_at: float | None = None
        """When one rank settled the result, while the others had not come as far."""

    @property
    def waiting_ranks(self) -> set[int]:
        return {arrival.rank for arrival in self._waiting}

    def has_torn_down(self, rank: int) -> bool:
        return _Arrival(rank, is_torn_down=True) in self._steps

    def has_been_decided_for(self, seconds: float) -> bool:
        return self._decided_at is not None and now() - self._decided_at > seconds

    def add_step(self, rank: int, step: RankStep, *, decides_result: bool) -> None:
        arrival = _Arrival(rank, step.is_torn_down)
        # A plugin that tries a test again comes here again, and must not undo the first failure.
        self._steps.setdefault(arrival, step)
        self._waiting.add(arrival)
        if decides_result and self._decided_at is None:
            self._decided_at = now()

    def add_death(self, rank: int, crash: TryResult) -> None:
        """The death replaces what the rank has said. It comes first, and so gives the message."""
        steps = {_Arrival(rank, False): RankStep(False, "failed", crash.message, crash.detail)}
        for arrival, step in self._steps.items():
            if arrival.rank != rank:
                steps[arrival] = step
        self._steps = steps

    def release_waiting(self) -> list[tuple[int, AllRanks]]:
        """Each rank that may go on, since all have come as far, with the answer for it."""
        answers = []
        for arrival in sorted(self._waiting):
            steps = self._steps_at(is_torn_down=arrival.is_torn_down)
            if len(steps) < len(self._ranks):
                continue
            self._waiting.remove(arrival)
            self._decided_at = None
            answer = _combine(steps)
            if arrival.rank != 0:  # Only rank 0 reports the result.
                answer = AllRanks(is_last=answer.is_last)
            answers.append((arrival.rank, answer))
        return answers

    def broken_off_result(self, outcome: Outcome, stuck_sections: list[str]) -> TryResult:
        """The result of a test whose ranks were ended in the middle of it."""
        result = TryResult(test=self.test, outcome=outcome, time=self._began)
        result.seconds = round(now() - self._began, 6)
        failures = [
            (arrival.rank, step)
            for arrival, step in self._steps.items()
            if step.outcome == "failed"
        ]
        if failures:
            rank, step = failures[0]
            result.message = f"on rank {rank}, {step.message}"
        else:  # The only other reason to break a test off is a failure that all ranks expect.
            result.outcome = "xfailed"
        sections = [section(f"Rank {rank}", step.detail or step.message) for rank, step in failures]
        result.detail = shorten("\n".join([result.message, *sections, *stuck_sections]))
        return result

    def detail_sections(self) -> list[str]:
        """What the ranks have reported so far, with a heading for each."""
        return [
            section(f"Rank {arrival.rank}", step.detail)
            for arrival, step in self._steps.items()
            if step.detail
        ]

    def _steps_at(self, *, is_torn_down: bool) -> dict[int, RankStep]:
        """The steps of the ranks that have arrived at one of the two meeting points."""
        steps = {}
        for rank in self._ranks:
            step = self._steps.get(_Arrival(rank, is_torn_down))
            if step is not None:
                steps[rank] = step
        return steps


def _combine(steps: dict[int, RankStep]) -> AllRanks:
    """One rank's failure is the test's. So is one rank's expected failure, unless another fails."""
    outcomes = {step.outcome for step in steps.values()}
    if "failed" not in outcomes and "xfailed" in outcomes:
        reason = next(step.message for step in steps.values() if step.outcome == "xfailed")
        return AllRanks("xfailed", reason, is_last=True)
    combined = AllRanks(is_last="failed" in outcomes)
    # Rank 0 reports its own outcome. A further rank's strict xpass counts as a failure.
    failures = [
        (rank, step)
        for rank, step in steps.items()
        if rank != 0 and step.outcome not in ("passed", "xfailed")
    ]
    if failures:
        rank, step = failures[0]
        combined.outcome = "failed"
        combined.message = f"on rank {rank}, {step.message}"
        sections = [section(f"Rank {rank}", step.detail) for rank, step in failures]
        combined.detail = "\n".join(sections)
    return combined
