"""Telling a broken worker from failing tests.

A worker that fails test after test is paused, and another tries one of those tests. If it passes
there, the suspect tries them all again in a fresh process. If they pass now, an earlier test had
spoiled them. Only if they fail again is the worker broken. None of these tries is recorded.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec.structs import replace

from ...durations.ids import function_of
from ..results.events import FATAL, PASSES, TryResult
from .tasks import CrossCheck, CrossCheckOutcome, Place, Requirements, Task, Withdrawal
from .workers import WorkerInfo

_STREAK = 8
"""This many failures in a row make a worker a suspect. The streaks are set by judgement: a shorter
one finds a broken worker sooner, and pauses sound workers more often for tests that truly fail."""
_STREAK_WITHOUT_A_PASS = 3
"""Fewer are enough if nothing shows that the worker can pass a test at all."""
_PATIENCE = 4
"""After a false alarm, this many times more failures are needed for the next. A change that
breaks many tests then causes only a few pauses."""

_PAUSE_SECONDS = 60.0
"""The longest wait for an answer. The others may be in long tests, and most suspects are sound."""

# How many deaths in a row end a worker. The more a test could be to blame, the more are allowed:
# one function's cases may all crash on a sound worker. Higher limits waste more process starts on
# a broken worker, and lower ones give up on more sound workers.
_DEATHS_OUTSIDE_TESTS = 3
_FUNCTIONS_CRASHED = 10
_TESTS_CRASHED = 50


@dataclass
class _StreakFailure:
    """One failure of a streak."""

    test: str
    again: Task
    """The task that repeats the test."""
    log: str
    """The id of the log that holds the failure."""
    stands: bool
    """No retry follows."""


@dataclass
class Health:
    """What speaks for and against one worker."""

    worker: WorkerInfo
    has_passed: bool = False
    _streak: list[_StreakFailure] = field(default_factory=list)
    _checked: dict[str, _StreakFailure] = field(default_factory=dict)
    """The streak that is being checked, by test."""
    _answer: Task | None = None
    """How one of those went on another worker, once that is known."""
    _paused_until: float = 0.0
    _patience: int = 1
    _deaths: list[str | None] = field(default_factory=list)
    """The function that each of its last processes died in, since a test last ended normally."""

    def note_result(self, result: TryResult) -> None:
        if result.outcome in FATAL:
            self._deaths.append(function_of(result.test))
        else:
            self._deaths.clear()

    def note_death_outside_tests(self) -> None:
        self._deaths.append(None)

    def note_pass(self) -> None:
        self.has_passed = True
        self._streak.clear()

    def note_failure(self, task: Task, test: str, log: str, *, stands: bool) -> None:
        self._streak.append(_StreakFailure(test, task.to_repeat([test]), log, stands))

    @property
    def deaths_in_a_row(self) -> int:
        return len(self._deaths)

    def dies_too_often(self) -> bool:
        """Whether it is no use to start another process."""
        return (
            self._deaths.count(None) >= _DEATHS_OUTSIDE_TESTS
            or len(set(self._deaths)) >= _FUNCTIONS_CRASHED
            or len(self._deaths) >= _TESTS_CRASHED
        )

    def is_paused(self, now: float) -> bool:
        return now < self._paused_until

    def looks_broken(self) -> bool:
        needed = _STREAK if self.has_passed else _STREAK_WITHOUT_A_PASS
        return not self._checked and len(self._streak) >= needed * self._patience

    def open_check(self, now: float) -> Task:
        """Pause the worker. Returns the task with which another is to try one of its failures."""
        self._checked = {failure.test: failure for failure in self._streak}
        self._streak = []
        self._answer = None
        self._paused_until = now + _PAUSE_SECONDS
        self._patience *= _PATIENCE
        shortest = min(self._checked.values(), key=lambda failure: failure.again.seconds)
        requirements = replace(self._on_another_worker(shortest.again), is_check=True)
        check = CrossCheck(self.worker.name, self.worker.place, shortest.test)
        return replace(shortest.again, requirements=requirements, check=check)

    def take_finding(self, answer: Task) -> list[Task]:
        """End the pause. Returns what the worker must now try again in a fresh process."""
        assert answer.check is not None
        self._paused_until = 0.0
        if answer.check.finding is CrossCheckOutcome.NOT_PASSED:
            self._checked = {}
            return []
        self._answer = answer
        return _second_tries(list(self._checked.values()), answer) + self.add_to_check()

    def add_to_check(self) -> list[Task]:
        """Second tries of what has failed since the check began, as the test that was next then."""
        if self._answer is None or not self._checked:
            return []
        late = self._streak
        self._streak = []
        self._checked.update((failure.test, failure) for failure in late)
        return _second_tries(late, self._answer)

    def failed_again(self, results: list[TryResult]) -> list[_StreakFailure]:
        """End the check of these tests. Returns those that failed in the fresh process too."""
        repeated = []
        for result in results:
            failure = self._checked.pop(result.test, None)
            if failure is not None and result.failed:
                repeated.append(failure)
        return repeated

    def to_run_elsewhere(self, failures: list[_StreakFailure]) -> list[Task]:
        """One task's failures on a broken worker. Each counts until its test has another result."""
        standing = [failure for failure in failures if failure.stands]
        if not standing:
            return []
        worker = self.worker
        reason = (
            f"worker {worker.name} is broken: it fails in a fresh process what passes elsewhere"
        )
        withdraws = {
            failure.test: Withdrawal(failure.log, reason, worker.place) for failure in standing
        }
        task = standing[0].again
        return [replace(task, requirements=self._on_another_worker(task), withdraws=withdraws)]

    def _on_another_worker(self, task: Task) -> Requirements:
        return replace(task.requirements, avoid=self.worker.name, avoid_place=self.worker.place)


def _second_tries(failures: list[_StreakFailure], answer: Task) -> list[Task]:
    """The failures as tasks for a fresh process. Those of one sequence share a task."""
    repeats = {failure.again.tests[0]: failure.again for failure in failures}
    return [
        replace(task, check=answer.check, process=f"{task.process} check", job=answer.job)
        for task in repeats.values()
    ]


def answer_to(task: Task, result: TryResult | None, tried_by: str, place: Place) -> Task:
    """A task without tests, which tells a suspect how its test went on another worker."""
    check = task.check
    assert check is not None
    if result is None or result.outcome not in PASSES or tried_by == check.suspect:
        finding = CrossCheckOutcome.NOT_PASSED
    elif place.is_like_but_not(check.place):
        finding = CrossCheckOutcome.PASSED_ELSEWHERE
    else:
        finding = CrossCheckOutcome.PASSED_NEARBY
    for_suspect = Requirements(only=check.suspect, is_check=True)
    return Task(
        [], [], task.source, requirements=for_suspect, check=replace(check, finding=finding)
    )
