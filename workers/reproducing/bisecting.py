"""Explaining why a test ends differently in a run than alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ...durations.errors import Warn, quote
from ...durations.ids import file_of
from ...durations.units import show_count
from ...scheduler.results.events import PASSES
from ...scheduler.results.unfinished import lasting_name
from ..clock import now
from .commands import Command
from .experiments import Experiments, not_started
from .inquiry import Inquiry, SuspectQuery
from .logged_test import LoggedTest
from .probe_protocol import TargetEnded
from .probes import Observation
from .suspects import Suspect

_FIRST_TRIES_ALONE = 2
_TRIES_OF_ORDER = 3
_TRIES_FOR_FLAKINESS = 10
"""These find a test that fails one time in five, nine times in ten."""
_TRIES_OF_FAILING = 5

# Before it is said to fail alone, a test gets further tries while they are cheap. One that passes
# one time in four fails 20 in a row once in 300 times, and 40 in a row once in 100,000.
_MOST_TRIES_OF_FAILING = 20
_SECONDS_FOR_TRIES = 30.0
_MORE_IF_KNOWN_AS_FLAKY = 2

_MOST_SHORTER_ORDERS = 16
"""Each costs a probe, for every test that is simply broken."""


class Finding(StrEnum):
    POLLUTED = "polluted"
    NEEDS_OTHERS = "needs_others"
    FAILS_ALONE = "fails_alone"
    FLAKY = "flaky"
    LASTING = "lasting"
    """Its outcome alone has changed for good, so something has changed outside the processes."""
    TOO_MANY = "too_many"
    NOT_REPRODUCED = "not_reproduced"


@dataclass(frozen=True)
class Explanation:
    finding: Finding
    culprits: Sequence[Suspect] = ()
    failure: TargetEnded | None = None
    command: Command | None = None
    """One with which the test was seen to fail."""
    passing_command: Command | None = None
    failure_alone: TargetEnded | None = None
    """Of a polluted test that also needs another."""
    tries_alone: int = 0
    failures_alone: int = 0


@dataclass(frozen=True, kw_only=True)
class Listener:
    step: Callable[[str], None]
    warn: Warn


class _TooMany(Exception):
    pass


class Bisection:
    def __init__(
        self,
        logged: LoggedTest,
        experiments: Experiments,
        *,
        workers: int,
        may_import: Callable[[str], bool],
        is_known_as_flaky: Callable[[], bool],
        listener: Listener,
    ) -> None:
        """`may_import` is False for a file that rules keep out of the test's process."""
        self._logged, self._experiments, self._workers = logged, experiments, workers
        self._may_import, self._listener = may_import, listener
        self._inquiry = Inquiry(experiments, listener.step)
        self._is_known_as_flaky = is_known_as_flaky
        self._alone: list[Observation] = []

    def explain(self) -> Explanation:
        explanation = self._explain()
        failures = sum(seen.has_failed for seen in self._alone)
        return replace(explanation, tries_alone=len(self._alone), failures_alone=failures)

    def _explain(self) -> Explanation:
        self._listener.step("running the test alone")
        self._run_alone(_FIRST_TRIES_ALONE)
        try:
            if any(seen.has_failed for seen in self._alone):
                return self._explain_failure_alone()
            return self._explain_failure_in_run()
        except _TooMany:
            self._run_alone(_TRIES_FOR_FLAKINESS)  # Chance, too, keeps a search from ending.
            return self._unsteady_alone() or Explanation(Finding.TOO_MANY)

    def _explain_failure_in_run(self) -> Explanation:
        suspects = self._as_logged()
        self._listener.step(f"running it as in the log, after {_counted(suspects)}")
        tries = (self._run_all(suspects) for _ in range(_TRIES_OF_ORDER if suspects else 0))
        first = next((seen for seen in tries if seen.has_failed), None)
        if first is not None and (polluted := self._pollution(suspects, first, needed=[])):
            return polluted
        self._listener.step("running it alone some more")
        self._run_alone(_TRIES_FOR_FLAKINESS)
        return self._unsteady_alone() or Explanation(Finding.NOT_REPRODUCED)

    def _explain_failure_alone(self) -> Explanation:
        self._run_alone(_TRIES_OF_FAILING - len(self._alone))
        if unsteady := self._unsteady_alone():
            return unsteady
        failure = self._alone[0].ended
        assert failure is not None
        suspects = self._as_logged() if self._logged.result.failed else []
        if suspects:
            self._listener.step(f"running it as in the log, after {_counted(suspects)}")
        in_order = self._run_all(suspects) if suspects else self._alone[0]
        if self._is_another_failure(in_order, failure):
            if polluted := self._pollution(suspects, in_order, needed=[]):
                passing = self._passing_without_one(polluted.culprits, in_order)
                return replace(polluted, passing_command=passing, failure_alone=failure)
        elif self._logged.result.failed:
            self._compare_with_log(failure)
        alone = SuspectQuery([], lambda seen: _ends_as(seen, failure), is_reordered=False)
        command = self._inquiry.command(alone, [], tries=1)
        self._listener.step("it fails alone; looking for a test that it needs")
        question = self._passing_order() or self._passing_start(suspects)
        if question is not None and (answer := self._answer(question)):
            needed, passing = answer
            # If it had all that it needs in the run, then another test has made it fail there.
            is_spoiled = in_order.has_failed and set(needed) < set(suspects)
            if is_spoiled and (polluted := self._pollution(suspects, in_order, needed)):
                return replace(polluted, passing_command=passing, failure_alone=failure)
            return Explanation(Finding.NEEDS_OTHERS, needed, failure, command, passing)
        if question is not None:  # It has passed once, and nothing explains that.
            self._run_alone(_TRIES_FOR_FLAKINESS)
        self._try_for_a_pass(has_passed=question is not None)
        return self._unsteady_alone() or Explanation(Finding.FAILS_ALONE, (), failure, command)

    def _is_another_failure(self, in_order: Observation, alone: TargetEnded) -> bool:
        """Whether the log's order brings about the log's failure, which the test alone does not."""
        if in_order.ended is None or not in_order.has_failed or _ends_as(in_order, alone):
            return False
        message = self._logged.result.message
        return in_order.ended.message == message or alone.message != message

    def _pollution(
        self, suspects: list[Suspect], first: Observation, needed: list[Suspect]
    ) -> Explanation | None:
        """`first` has seen the test fail after all `suspects`."""
        failure = first.ended
        assert failure is not None
        self._compare_with_log(failure)
        question = SuspectQuery(
            suspects, lambda seen: _ends_as(seen, failure), _is_reordered(first), given=needed
        )
        if answer := self._answer(question):
            culprits, command = answer
            return Explanation(Finding.POLLUTED, culprits, failure, command)
        return None

    def _passing_without_one(
        self, culprits: Sequence[Suspect], in_order: Observation
    ) -> Command | None:
        """It shows which of the culprits the test needs, and so which one does the harm."""
        question = SuspectQuery(list(culprits), _has_passed, _is_reordered(in_order))
        needed = self._inquiry.weaker_with_effect(question, question.suspects)
        return self._inquiry.command(question, needed, tries=1) if needed else None

    def _try_for_a_pass(self, *, has_passed: bool) -> None:
        """A test that passes now and then can fail several times in a row."""
        if self._unsteady_alone():
            return
        self._listener.step("running it alone some more")
        factor = _MORE_IF_KNOWN_AS_FLAKY if has_passed or self._is_known_as_flaky() else 1
        deadline = now() + factor * _SECONDS_FOR_TRIES
        while len(self._alone) < factor * _MOST_TRIES_OF_FAILING and now() < deadline:
            self._run_alone(1)
            if not self._alone[-1].has_failed:
                break
        # Only another failure tells chance from a lasting change.
        for _ in range(_TRIES_FOR_FLAKINESS):
            if self._alone[-1].has_failed:
                break
            self._run_alone(1)

    def _unsteady_alone(self) -> Explanation | None:
        """If the test does not always end the same by itself."""
        failed = [seen.has_failed for seen in self._alone]
        if len(set(failed)) == 1:
            return None
        failure = next(seen.ended for seen in self._alone if seen.has_failed)
        streaks = [len(list(streak)) for _, streak in itertools.groupby(failed)]
        is_lasting = len(streaks) == 2 and streaks[1] >= _TRIES_FOR_FLAKINESS
        return Explanation(Finding.LASTING if is_lasting else Finding.FLAKY, failure=failure)

    def _passing_order(self) -> SuspectQuery | None:
        """The log's if the test passed there. Otherwise pytest's: in its file, then in all."""
        target, files = self._experiments.target, self._experiments.files
        orders: list[Callable[[], list[Suspect]]] = [
            lambda: self._in_pytest_order([file_of(target)]),
            lambda: self._in_pytest_order(list(filter(self._may_import, files.paths))),
        ]
        if self._logged.result.outcome in PASSES:
            orders.insert(0, self._as_logged)
        tried: list[list[Suspect]] = [[]]
        for make_order in orders:
            suspects = make_order()
            if suspects in tried:
                continue
            tried.append(suspects)
            self._listener.step(f"running it after {_counted(suspects)}")
            seen = self._run_all(suspects)
            if _has_passed(seen):
                return SuspectQuery(suspects, _has_passed, _is_reordered(seen))
        return None

    def _passing_start(self, suspects: list[Suspect]) -> SuspectQuery | None:
        """A start of the log's order has the test that it needs, and not yet one that spoils it."""
        own_file = file_of(self._experiments.target)
        ends = range(1, len(suspects))
        in_file = [end for end in ends if suspects[end - 1].file == own_file]
        elsewhere = [end for end in ends if suspects[end - 1].file != own_file]
        chosen = _spread(in_file, _MOST_SHORTER_ORDERS)
        chosen += _spread(elsewhere, _MOST_SHORTER_ORDERS - len(chosen))
        starts = [suspects[:end] for end in sorted(chosen)]
        for first in range(0, len(starts), self._workers):
            batch = starts[first : first + self._workers]
            self._listener.step(f"running it after the first {_counted(batch[-1])} of the log")
            for start, seen in zip(batch, self._experiments.after(batch), strict=True):
                if _has_passed(seen):
                    return SuspectQuery(start, _has_passed, _is_reordered(seen))
        return None

    def _as_logged(self) -> list[Suspect]:
        files, logged = self._experiments.files, self._logged
        earlier = logged.earlier_tests
        if gone := [test for test in earlier if file_of(test) not in files.paths]:
            self._warn_of_missing(gone)
        return files.line_up(list(filter(self._may_import, logged.imported_files)), earlier)

    def _in_pytest_order(self, files: list[str]) -> list[Suspect]:
        target = self._experiments.target
        tests = list(dict.fromkeys(map(lasting_name, self._experiments.list_tests(files))))
        earlier = tests[: tests.index(target)] if target in tests else tests
        return self._experiments.files.line_up(files, earlier)

    def _answer(self, question: SuspectQuery) -> tuple[list[Suspect], Command | None] | None:
        # Probes that run side by side can disturb each other, through files or ports.
        for width in dict.fromkeys([self._workers, 1]):
            question.answers.clear()
            culprits = self._inquiry.search(question, width)
            if culprits is None and width == 1:
                raise _TooMany
            if culprits is not None and (answer := self._inquiry.confirm(question, culprits)):
                return answer
            self._run_alone(1)
            if self._unsteady_alone():
                break
        return None

    def _run_alone(self, times: int) -> None:
        for _ in range(times):
            seen = self._experiments.alone()
            # A test that exists only if other files are imported is found by the search.
            if seen.listed is None:
                raise not_started(f"pytest does not get to {quote(self._experiments.target)}", seen)
            self._alone.append(seen)

    def _run_all(self, suspects: list[Suspect]) -> Observation:
        (seen,) = self._experiments.after([suspects])
        missing = seen.listed.missing if seen.listed else []
        if self._experiments.target in missing:
            raise not_started(f"pytest has no test {quote(self._experiments.target)} here", seen)
        if missing:
            self._warn_of_missing(missing)
        return seen

    def _warn_of_missing(self, tests: list[str]) -> None:
        self._listener.warn(
            f"this checkout lacks {len(tests):,} of the earlier tests, such as {quote(tests[0])}"
        )

    def _compare_with_log(self, failure: TargetEnded) -> None:
        result = self._logged.result
        is_same_kind = _exception(result.message) == _exception(failure.message)
        if result.failed and (result.outcome != failure.outcome or not is_same_kind):
            self._listener.warn(
                f"it fails here with {quote(failure.message)}, "
                f"and in the log with {quote(result.message)}"
            )


def _spread(numbers: list[int], most: int) -> list[int]:
    count = min(most, len(numbers))
    return [numbers[len(numbers) * place // count] for place in range(count)]


def _exception(message: str) -> str:
    """The class that a failure's message begins with. pytest leaves out an assert's."""
    name, colon, _ = message.partition(":")
    is_class = bool(colon) and name.replace(".", "_").isidentifier()
    return name if is_class and name != "AssertionError" else ""


def _ends_as(seen: Observation, failure: TargetEnded) -> bool:
    ended = seen.ended
    return ended is not None and (ended.outcome, ended.cause) == (failure.outcome, failure.cause)


def _has_passed(seen: Observation) -> bool:
    return seen.ended is not None and seen.ended.outcome in PASSES


def _is_reordered(seen: Observation) -> bool:
    return seen.listed is not None and seen.listed.is_reordered


def _counted(suspects: Sequence[Suspect]) -> str:
    imports = sum(suspect.is_import for suspect in suspects)
    tests = show_count(len(suspects) - imports, "test")
    return f"{tests} and {show_count(imports, 'further import')}" if imports else tests
