"""Why a test ends differently on several workers, found by running it again in other ways."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from ...durations.ids import file_of, function_of
from ...scheduler.results.events import PLAIN, Needs, TryResult
from ...scheduler.results.unfinished import lasting_name
from ..clock import now
from ..reproducing.search import Search
from .results import ABSENT, Difference, PlainResult, SessionResult, WorkersResult
from .sharing import ResourceSharing, SharedResource

_FIRST_TRIES_ALONE = 3
_MOST_TRIES_ALONE = 20
"""For a test that nothing else explains. If it fails one time in five, these show it 99 in 100."""
_TRIES_OF_ORDER = 2
"""An order counts as the cause only if it has its effect this many times in a row."""

_BUSY_PORT = re.compile(r"address already in use|EADDRINUSE", re.IGNORECASE)


class CauseKind(StrEnum):
    SHARED_FILE = "shared_file"
    SHARED_PORT = "shared_port"
    SHARED_SERVER = "shared_server"
    NEEDS_EARLIER = "needs_earlier"
    """It has plain pytest's outcome only after tests that plain pytest runs before it."""
    SPOILED_BY_EARLIER = "spoiled_by_earlier"
    """It has the workers' outcome after tests that its worker ran before it."""
    CHANCE = "chance"
    LEFT_BEHIND = "left_behind"
    """Plain pytest no longer gives its first outcome, so its first run has changed something."""
    WORKER = "worker"
    """It has the workers' outcome even as a worker's only test."""
    RULE = "rule"
    COLLECTION = "collection"
    """Only one of the two runs has it."""
    OVERLAP = "overlap"
    """Only tests that run at the same time are left as a cause, and nothing shared was seen."""
    NOT_EXAMINED = "not_examined"


_KIND_BY_RESOURCE = {
    "file": CauseKind.SHARED_FILE,
    "port": CauseKind.SHARED_PORT,
    "server": CauseKind.SHARED_SERVER,
}


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    shared: SharedResource | None = None
    earlier: tuple[str, ...] = ()
    """For the two causes of order: the tests, or whole files, that have the effect."""
    busy_port: bool = False
    """The failure speaks of a port, though no test was seen to open one."""


@dataclass(frozen=True, kw_only=True)
class Experimenter:
    """Each runs the given tests, in the given order."""

    run_plain: Callable[[list[str]], SessionResult]
    run_on_workers: Callable[[list[str]], SessionResult]
    announce: Callable[[str], None]


class _OutOfTime(Exception):
    pass


class CauseFinder:
    def __init__(
        self,
        plain: PlainResult,
        workers: WorkersResult,
        sharing: ResourceSharing,
        experimenter: Experimenter,
        seconds: float,
    ) -> None:
        """No experiment starts after `seconds`."""
        self._plain = plain
        self._workers = workers
        self._sharing = sharing
        self._experimenter = experimenter
        self._deadline = now() + seconds

    def find_all(self, differences: Sequence[Difference]) -> dict[str, Cause]:
        causes: dict[str, Cause] = {}
        examined: dict[tuple[str, str, str], Cause] = {}
        for difference in _most_telling_first(differences):
            test = difference.test
            # The cases of a function that differ in the same way are taken to have one cause.
            likeness = function_of(test), difference.plain.outcome, difference.workers.outcome
            cause = self._evident_cause(difference, list(examined.values()))
            if cause is None:
                cause = examined.get(likeness) or self._examine(difference)
                examined[likeness] = cause
            causes[test] = cause
        return causes

    def _evident_cause(self, difference: Difference, known: list[Cause]) -> Cause | None:
        """One that needs no experiment."""
        test = difference.test
        if self._sharing.needs.get(test, Needs()).environment != PLAIN:
            return Cause(CauseKind.RULE)
        is_test_of_both = test in self._plain.test_seconds and test in self._workers.verdict.results
        if not is_test_of_both:
            return Cause(CauseKind.COLLECTION)
        for shared in self._sharing.contested_by(test)[:1]:
            for cause in known:
                if cause.shared is shared:  # It has already made another test differ.
                    return cause
        return None

    def _examine(self, difference: Difference) -> Cause:
        self._experimenter.announce(difference.test)
        try:
            return self._experiment_with(difference)
        except _OutOfTime:
            return self._shared_resource(difference.test) or Cause(CauseKind.NOT_EXAMINED)

    def _experiment_with(self, difference: Difference) -> Cause:
        test = difference.test
        alone = self._steady_outcome_alone(test, _FIRST_TRIES_ALONE)
        if alone is None:
            return Cause(CauseKind.CHANCE)
        if alone != difference.plain.outcome:
            return self._explain_plain_outcome(difference, alone)
        # Alone, the test ends as under plain pytest. So something in the workers' run changed it.
        shared = self._shared_resource(test)
        if shared and shared.shared and shared.shared.writers:
            return shared
        earlier = self._earlier_on_its_worker(test)
        if culprits := self._culprits(earlier, test, difference.workers.outcome):
            return Cause(CauseKind.SPOILED_BY_EARLIER, earlier=culprits)
        if self._differs_as_only_test_of_worker(difference):
            return Cause(CauseKind.WORKER)
        if self._is_left_to_chance(test, alone):
            return Cause(CauseKind.CHANCE)
        busy_port = _BUSY_PORT.search(difference.workers.message) is not None
        return shared or Cause(CauseKind.OVERLAP, busy_port=busy_port)

    def _explain_plain_outcome(self, difference: Difference, alone: str) -> Cause:
        """For a test that does not end alone as it did under plain pytest."""
        test = difference.test
        order = list(self._plain.test_seconds)
        earlier = order[: order.index(test)]
        # Most tests that need another need one of their own file, and that is quick to try.
        in_its_file = [other for other in earlier if file_of(other) == file_of(test)]
        suspect_lists = [in_its_file] if in_its_file == earlier else [in_its_file, earlier]
        for suspects in suspect_lists:
            if culprits := self._culprits(suspects, test, difference.plain.outcome):
                return Cause(CauseKind.NEEDS_EARLIER, earlier=culprits)
        if self._is_left_to_chance(test, alone):
            return Cause(CauseKind.CHANCE)
        return Cause(CauseKind.LEFT_BEHIND)

    def _shared_resource(self, test: str) -> Cause | None:
        contested = self._sharing.contested_by(test)
        if not contested:
            return None
        return Cause(_KIND_BY_RESOURCE[contested[0].resource.kind], shared=contested[0])

    def _culprits(self, suspects: list[str], test: str, outcome: str) -> tuple[str, ...]:
        """The few `suspects` after which the test has this outcome. Empty if all do not suffice."""

        def have_effect(choices: list[list[str]]) -> list[bool]:
            return [self._outcome_after(choice, test) == outcome for choice in choices]

        def is_reliable(choice: list[str]) -> bool:
            return all(self._outcome_after(choice, test) == outcome for _ in range(_TRIES_OF_ORDER))

        if not suspects or not is_reliable(suspects):
            return ()
        try:
            culprits = Search(have_effect, width=1).culprits(suspects)
            if culprits is not None and (culprits == suspects or is_reliable(culprits)):
                return tuple(culprits)
        except _OutOfTime:
            pass  # The order is known to be the cause, and all the suspects cure it too.
        return tuple(suspects)

    def _steady_outcome_alone(self, test: str, tries: int) -> str | None:
        """None if the outcome changes from try to try."""
        first = self._outcome_after([], test)
        for _ in range(tries - 1):
            if self._outcome_after([], test) != first:
                return None
        return first

    def _is_left_to_chance(self, test: str, usual_outcome: str) -> bool:
        try:
            for _ in range(_MOST_TRIES_ALONE - _FIRST_TRIES_ALONE):
                if self._outcome_after([], test) != usual_outcome:
                    return True
        except _OutOfTime:
            pass  # The tries so far have all ended alike.
        return False

    def _differs_as_only_test_of_worker(self, difference: Difference) -> bool:
        test = difference.test
        for _ in range(_TRIES_OF_ORDER):
            self._check_time()
            result = self._experimenter.run_on_workers([lasting_name(test)])
            if result.outcomes.get(test, ABSENT).outcome != difference.workers.outcome:
                return False
        return True

    def _outcome_after(self, earlier: list[str], test: str) -> str:
        self._check_time()
        result = self._experimenter.run_plain([lasting_name(name) for name in (*earlier, test)])
        return result.outcomes.get(test, ABSENT).outcome

    def _earlier_on_its_worker(self, test: str) -> list[str]:
        """In the process that gave the test its outcome."""
        last_try = self._workers.verdict.results[test]
        for log in self._workers.verdict.run.logs:
            earlier: list[str] = []
            for result in log.all(TryResult):
                if result is last_try:
                    return earlier
                earlier.append(result.test)
        return []

    def _check_time(self) -> None:
        if now() > self._deadline:
            raise _OutOfTime


def _most_telling_first(differences: Sequence[Difference]) -> list[Difference]:
    """The time may not suffice for all. Hidden failures matter most, then one test of each file."""
    seen_files: set[str] = set()
    ranks = {}
    for difference in differences:
        file = file_of(difference.test)
        ranks[difference.test] = not difference.hides_failure, file in seen_files
        seen_files.add(file)
    return sorted(differences, key=lambda difference: ranks[difference.test])
