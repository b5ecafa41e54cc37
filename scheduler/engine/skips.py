"""Where workers differ, a test counts as skipped only once each kind of worker has skipped it.

An expected failure is like a skip here: it too may hold only for one kind.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...durations.ids import function_of
from ..results.events import NO_VERDICT, TryResult
from .tasks import Task
from .workers import WorkerInfo


@dataclass
class _LastTry:
    """What is known of a test's highest try."""

    retry: int = 0
    kinds: set[str] = field(default_factory=set)
    """The kinds of worker that have been offered this try."""
    was_skipped: bool = False
    has_run: bool = False


class SkipRecord:
    """Which kinds of worker have skipped each test, and so which must still try it."""

    def __init__(self) -> None:
        self._tries: dict[str, _LastTry] = {}

    def add_result(self, kind: str, result: TryResult) -> None:
        last = self._note(kind, result.test, result.retry)
        if last is None:
            return
        if result.outcome in NO_VERDICT:
            last.was_skipped = True
        else:
            last.has_run = True

    def add_offer(self, kind: str, test: str, retry: int) -> None:
        """A kind that lacks the test gives no result, and must not be asked for ever."""
        self._note(kind, test, retry)

    def tasks_by_kind(
        self, tasks: Sequence[Task], kinds: Mapping[str, WorkerInfo], workers: Mapping[str, int]
    ) -> dict[str, list[Task]]:
        """The next round of tries. `tasks` are the run's, and `workers` counts each kind's."""
        skipped = self._skipped_tests(tasks)
        assigned: dict[str, list[Task]] = defaultdict(list)
        seconds: dict[str, float] = defaultdict(float)

        def load(kind: str) -> tuple[bool, float]:
            """The seconds for each worker. A kind that has no worker just now comes last."""
            count = workers.get(kind, 0)
            return count == 0, seconds[kind] / max(count, 1)

        for task in tasks:
            own = {test: skipped[test] for test in task.tests if test in skipped}
            able = [
                kind
                for kind, worker in sorted(kinds.items())
                if worker.has_hardware(task.requirements)
            ]
            untried = [kind for kind in able if _tests_not_offered_to(kind, own)]
            # One kind at a time, so that a test that can run does so once. But what two kinds have
            # skipped is mostly skipped everywhere, and each round costs a start of pytest.
            if untried and all(len(last.kinds) == 1 for last in own.values()):
                untried = [min(untried, key=load)]
            for kind in untried:
                again = _for_kind(task, kind, own)
                assigned[kind].append(again)
                seconds[kind] += again.seconds
        return assigned

    def _note(self, kind: str, test: str, retry: int) -> _LastTry | None:
        """Note that a kind has had a try. Returns None if the test has had a later try."""
        if test not in self._tries or self._tries[test].retry < retry:
            self._tries[test] = _LastTry(retry)
        last = self._tries[test]
        if last.retry > retry:
            return None
        last.kinds.add(kind)
        return last

    def _skipped_tests(self, tasks: Sequence[Task]) -> dict[str, _LastTry]:
        planned = {test for task in tasks for test in task.tests}
        skipped = {
            test: last
            for test, last in self._tries.items()
            if last.was_skipped and not last.has_run
        }
        # Where ids differ between processes, nobody can tell which case is which.
        renamed = {function_of(test): _LastTry() for test in skipped.keys() - planned}
        if not renamed:
            return skipped
        for test, last in self._tries.items():
            function = function_of(test)
            if function in renamed:
                renamed[function].kinds |= last.kinds
        for test in planned:
            function = function_of(test)
            if function in renamed:
                skipped[test] = renamed[function]
        return skipped


def _tests_not_offered_to(kind: str, skipped: Mapping[str, _LastTry]) -> list[str]:
    return [test for test, last in skipped.items() if kind not in last.kinds]


def _for_kind(task: Task, kind: str, skipped: Mapping[str, _LastTry]) -> Task:
    """A task with which one kind of worker tries what the other kinds have skipped."""
    tests = _tests_not_offered_to(kind, skipped)
    retry = max(skipped[test].retry for test in tests)
    again = task.to_repeat(tests)
    return replace(
        again, requirements=replace(again.requirements, kind=kind), retry=retry, retries_used=retry
    )
