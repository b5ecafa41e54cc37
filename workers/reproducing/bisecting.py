"""Explaining why a test ends differently in a run than alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from ...durations.errors import Warn, quote
from ...durations.ids import file_of
from ...durations.units import show_count
from ...scheduler.results.events import PASSES
from ...scheduler.results.unfinished import lasting_name
from ..clock import now
from .commands import PytestCommand
from .culprits import Confirmed, CulpritFinder, SuspectQuery
from .experiments import Experiments, error_with_output
from .logged_test import LoggedTest
from .probe_protocol import TargetEnded
from .probes import Observation
from .suspects import Suspect

_FIRST_TRIES_ALONE = 2
"""These tries decide which case is looked into: a failure alone, or one only in the run."""
_TRIES_OF_ORDER = 3
"""How often the log's order is repeated, since it need not fail every time."""
_TRIES_FOR_FLAKINESS = 10
"""Ten tries catch a test that fails one time in five with a probability of nine in ten."""
_TRIES_OF_FAILING = 5
"""A test must fail alone this often in a row before the search for a test that it needs."""

# Before a test is said to fail alone, it gets further tries while they are cheap. A test that
# passes one time in four fails 20 in a row once in 300 times, and 40 in a row once in 100,000.
_MOST_TRIES_OF_FAILING = 20
_SECONDS_FOR_TRIES = 30.0
_MORE_IF_KNOWN_AS_FLAKY = 2

_MOST_PREFIXES = 16
"""How many prefixes of the log's order are tried. A test that is simply broken goes through all."""


class Finding(StrEnum):
    """Why the test ended as it did. The values appear in the JSON report."""

    POLLUTED = "polluted"
    """Earlier tests or imports make the test fail."""
    NEEDS_OTHERS = "needs_others"
    """The test passes only after certain other tests or imports."""
    FAILS_ALONE = "fails_alone"
    FLAKY = "flaky"
    LASTING = "lasting"
    """The test's outcome alone has changed for good, so the cause lies outside the processes."""
    TOO_MANY = "too_many"
    """The effect takes more culprits than the search looks for."""
    NOT_REPRODUCED = "not_reproduced"


@dataclass(frozen=True)
class Explanation:
    """The result of a bisection, with its evidence."""

    finding: Finding
    culprits: Sequence[Suspect] = ()
    failure: TargetEnded | None = None
    command: PytestCommand | None = None
    """A command with which the test was seen to fail."""
    passing_command: PytestCommand | None = None
    failure_alone: TargetEnded | None = None
    """How a polluted test fails alone, if it also needs another test."""
    tries_alone: int = 0
    failures_alone: int = 0


@dataclass(frozen=True, kw_only=True)
class BisectListener:
    """The callbacks that show a bisection's progress and warnings."""

    step: Callable[[str], None]
    warn: Warn


class _TooManyCulprits(Exception):
    """The search has given up, even with one probe at a time."""


class Bisection:
    """Decides which probes to run for one logged test, and draws a `Finding` from them."""

    def __init__(
        self,
        logged: LoggedTest,
        experiments: Experiments,
        *,
        workers: int,
        may_import: Callable[[str], bool],
        is_known_as_flaky: Callable[[], bool],
        listener: BisectListener,
    ) -> None:
        """`may_import` is False for a file that rules keep out of the test's process."""
        self._logged = logged
        self._experiments = experiments
        self._workers = workers
        self._may_import = may_import
        self._is_known_as_flaky = is_known_as_flaky
        self._listener = listener
        self._finder = CulpritFinder(experiments, listener.step)
        self._tries_alone: list[Observation] = []

    def explain(self) -> Explanation:
        explanation = self._explain()
        failures = sum(observation.has_failed for observation in self._tries_alone)
        return replace(explanation, tries_alone=len(self._tries_alone), failures_alone=failures)

    def _explain(self) -> Explanation:
        self._listener.step("running the test alone")
        self._run_alone(_FIRST_TRIES_ALONE)
        try:
            if any(observation.has_failed for observation in self._tries_alone):
                return self._explain_failure_alone()
            return self._explain_failure_in_run()
        except _TooManyCulprits:
            # A flaky test also keeps a search from ending.
            self._run_alone(_TRIES_FOR_FLAKINESS)
            return self._explain_mixed_outcomes() or Explanation(Finding.TOO_MANY)

    def _explain_failure_in_run(self) -> Explanation:
        """Explain a test that has not failed alone so far."""
        suspects = self._suspects_in_log()
        self._listener.step(f"running it as in the log, after {_show_suspects(suspects)}")
        failed_probe = self._try_for_a_failure(suspects)
        if failed_probe is not None:
            polluted = self._explain_pollution(suspects, failed_probe, needed=[])
            if polluted is not None:
                return polluted
        self._listener.step("running it alone some more")
        self._run_alone(_TRIES_FOR_FLAKINESS)
        return self._explain_mixed_outcomes() or Explanation(Finding.NOT_REPRODUCED)

    def _try_for_a_failure(self, suspects: list[Suspect]) -> Observation | None:
        """Run the test after the suspects a few times, and return the first probe that fails."""
        if not suspects:
            return None
        for _ in range(_TRIES_OF_ORDER):
            observation = self._run_after(suspects)
            if observation.has_failed:
                return observation
        return None

    def _explain_failure_alone(self) -> Explanation:
        """Explain a test that has failed alone: it is flaky, broken, or needs another test."""
        self._run_alone(_TRIES_OF_FAILING - len(self._tries_alone))
        if mixed := self._explain_mixed_outcomes():
            return mixed
        failure = self._tries_alone[0].ended
        assert failure is not None

        suspects = self._suspects_in_log() if self._logged.result.failed else []
        if suspects:
            self._listener.step(f"running it as in the log, after {_show_suspects(suspects)}")
            in_order = self._run_after(suspects)
        else:
            in_order = self._tries_alone[0]

        if self._is_another_failure(in_order, failure):
            polluted = self._explain_pollution(suspects, in_order, needed=[])
            if polluted is not None:
                passing = self._command_that_passes(polluted.culprits, in_order)
                return replace(polluted, passing_command=passing, failure_alone=failure)
        elif self._logged.result.failed:
            self._compare_with_log(failure)
        return self._explain_missing_tests(suspects, in_order, failure)

    def _explain_missing_tests(
        self, suspects: list[Suspect], in_order: Observation, failure: TargetEnded
    ) -> Explanation:
        """Look for tests after which the test passes, although it ends in `failure` alone.

        `in_order` is the probe that ran it after the `suspects` of the log.
        """
        alone = SuspectQuery([], partial(_ends_as, failure=failure), is_reordered=False)
        command = self._finder.command(alone, [], tries=1)
        self._listener.step("it fails alone; looking for a test that it needs")
        query = self._find_passing_order() or self._find_passing_prefix(suspects)
        if query is not None:
            needed = self._find_culprits(query)
            if needed is not None:
                # If the test had all that it needs in the run, another test made it fail there.
                if in_order.has_failed and set(needed.culprits) < set(suspects):
                    polluted = self._explain_pollution(suspects, in_order, needed.culprits)
                    if polluted is not None:
                        return replace(
                            polluted, passing_command=needed.command, failure_alone=failure
                        )
                return Explanation(
                    Finding.NEEDS_OTHERS, needed.culprits, failure, command, needed.command
                )
            # The test has passed once, and no other test explains that.
            self._run_alone(_TRIES_FOR_FLAKINESS)
        self._try_for_a_pass(has_passed=query is not None)
        return self._explain_mixed_outcomes() or Explanation(
            Finding.FAILS_ALONE, (), failure, command
        )

    def _is_another_failure(self, in_order: Observation, alone: TargetEnded) -> bool:
        """Whether the log's order brings about the log's failure, which the test alone does not."""
        if in_order.ended is None or not in_order.has_failed or _ends_as(in_order, alone):
            return False
        message = self._logged.result.message
        return in_order.ended.message == message or alone.message != message

    def _explain_pollution(
        self, suspects: list[Suspect], failed_probe: Observation, needed: list[Suspect]
    ) -> Explanation | None:
        """Find the suspects that make the test fail as it did in `failed_probe`, after them all.

        Every probe includes the `needed` suspects, without which the test cannot pass.
        """
        failure = failed_probe.ended
        assert failure is not None
        self._compare_with_log(failure)
        fails_alike = partial(_ends_as, failure=failure)
        query = SuspectQuery(suspects, fails_alike, _is_reordered(failed_probe), given=needed)
        found = self._find_culprits(query)
        if found is None:
            return None
        return Explanation(Finding.POLLUTED, found.culprits, failure, found.command)

    def _command_that_passes(
        self, culprits: Sequence[Suspect], in_order: Observation
    ) -> PytestCommand | None:
        """A command that drops one culprit and passes. It shows which culprit does the harm."""
        query = SuspectQuery(list(culprits), _has_passed, _is_reordered(in_order))
        needed = self._finder.smaller_with_effect(query, query.suspects)
        return self._finder.command(query, needed, tries=1) if needed else None

    def _try_for_a_pass(self, *, has_passed: bool) -> None:
        """Run the test alone some more, since a flaky test can fail several times in a row."""
        if self._explain_mixed_outcomes():
            return
        self._listener.step("running it alone some more")
        factor = _MORE_IF_KNOWN_AS_FLAKY if has_passed or self._is_known_as_flaky() else 1
        deadline = now() + factor * _SECONDS_FOR_TRIES
        while len(self._tries_alone) < factor * _MOST_TRIES_OF_FAILING and now() < deadline:
            self._run_alone(1)
            if not self._tries_alone[-1].has_failed:
                break
        # Only another failure tells chance from a lasting change.
        for _ in range(_TRIES_FOR_FLAKINESS):
            if self._tries_alone[-1].has_failed:
                break
            self._run_alone(1)

    def _explain_mixed_outcomes(self) -> Explanation | None:
        """Explain a test that has both passed and failed alone. None if it has not."""
        has_failed = [observation.has_failed for observation in self._tries_alone]
        if len(set(has_failed)) == 1:
            return None
        first_failed = self._tries_alone[has_failed.index(True)]
        streaks = [len(list(streak)) for _, streak in itertools.groupby(has_failed)]
        # An outcome that changed once and then held for many tries is not due to chance.
        is_lasting = len(streaks) == 2 and streaks[1] >= _TRIES_FOR_FLAKINESS
        finding = Finding.LASTING if is_lasting else Finding.FLAKY
        return Explanation(finding, failure=first_failed.ended)

    def _find_passing_order(self) -> SuspectQuery | None:
        """Find an order of tests after which the test passes, and return the query for it."""
        tried: list[list[Suspect]] = []
        for suspects in self._likely_passing_orders():
            if not suspects or suspects in tried:
                continue
            tried.append(suspects)
            self._listener.step(f"running it after {_show_suspects(suspects)}")
            observation = self._run_after(suspects)
            if _has_passed(observation):
                return SuspectQuery(suspects, _has_passed, _is_reordered(observation))
        return None

    def _likely_passing_orders(self) -> Iterator[list[Suspect]]:
        """Yield the cheapest order first. Listing the tests of an order costs a probe."""
        if self._logged.result.outcome in PASSES:
            yield self._suspects_in_log()
        own_file = file_of(self._experiments.target)
        yield self._suspects_in_pytest_order([own_file])
        all_files = list(filter(self._may_import, self._experiments.files.paths))
        yield self._suspects_in_pytest_order(all_files)

    def _find_passing_prefix(self, suspects: list[Suspect]) -> SuspectQuery | None:
        """Find a prefix of the log's order after which the test passes.

        Such a prefix has the test that is needed, but not yet a later one that undoes its work.
        """
        own_file = file_of(self._experiments.target)
        lengths = range(1, len(suspects))
        ending_in_file = [length for length in lengths if suspects[length - 1].file == own_file]
        ending_elsewhere = [length for length in lengths if suspects[length - 1].file != own_file]
        chosen = _evenly_spaced(ending_in_file, _MOST_PREFIXES)
        chosen += _evenly_spaced(ending_elsewhere, _MOST_PREFIXES - len(chosen))
        prefixes = [suspects[:length] for length in sorted(chosen)]
        for first in range(0, len(prefixes), self._workers):
            batch = prefixes[first : first + self._workers]
            longest = _show_suspects(batch[-1])
            self._listener.step(f"running it after the first {longest} of the log")
            for prefix, observation in zip(batch, self._experiments.after(batch), strict=True):
                if _has_passed(observation):
                    return SuspectQuery(prefix, _has_passed, _is_reordered(observation))
        return None

    def _suspects_in_log(self) -> list[Suspect]:
        """What the test's process had imported and run before the test."""
        files = self._experiments.files
        earlier = self._logged.earlier_tests
        missing = [test for test in earlier if file_of(test) not in files.paths]
        if missing:
            self._warn_of_missing(missing)
        imported = list(filter(self._may_import, self._logged.imported_files))
        return files.suspects_for(imported, earlier)

    def _suspects_in_pytest_order(self, files: list[str]) -> list[Suspect]:
        """What plain pytest would import and run before the test, given these files."""
        target = self._experiments.target
        names = map(lasting_name, self._experiments.list_tests(files))
        tests = list(dict.fromkeys(names))
        earlier = tests[: tests.index(target)] if target in tests else tests
        return self._experiments.files.suspects_for(files, earlier)

    def _find_culprits(self, query: SuspectQuery) -> Confirmed | None:
        """Search for the culprits and confirm them. None if no result holds up."""
        # Probes that run side by side can disturb each other through files or ports, so a search
        # that leads nowhere is repeated with one probe at a time.
        widths = [1] if self._workers == 1 else [self._workers, 1]
        for width in widths:
            culprits = self._finder.search(query, width)
            if culprits is not None:
                confirmed = self._finder.confirm(query, culprits)
                if confirmed is not None:
                    return confirmed
            elif width == 1:
                raise _TooManyCulprits
            self._run_alone(1)
            if self._explain_mixed_outcomes():
                break
        return None

    def _run_alone(self, times: int) -> None:
        for _ in range(times):
            observation = self._experiments.after_one([])
            # A test that exists only if other files are imported is found by the search.
            if observation.listed is None:
                raise error_with_output(
                    f"pytest does not get to {quote(self._experiments.target)}", observation
                )
            self._tries_alone.append(observation)

    def _run_after(self, suspects: list[Suspect]) -> Observation:
        observation = self._experiments.after_one(suspects)
        missing = observation.listed.missing if observation.listed else []
        if self._experiments.target in missing:
            raise error_with_output(
                f"pytest has no test {quote(self._experiments.target)} here", observation
            )
        if missing:
            self._warn_of_missing(missing)
        return observation

    def _warn_of_missing(self, tests: list[str]) -> None:
        self._listener.warn(
            f"this checkout lacks {len(tests):,} of the earlier tests, such as {quote(tests[0])}"
        )

    def _compare_with_log(self, failure: TargetEnded) -> None:
        """Warn if the test fails here in another way than in the log."""
        result = self._logged.result
        is_same_kind = _exception_class(result.message) == _exception_class(failure.message)
        if result.failed and (result.outcome != failure.outcome or not is_same_kind):
            self._listener.warn(
                f"it fails here with {quote(failure.message)}, "
                f"and in the log with {quote(result.message)}"
            )


def _evenly_spaced(numbers: list[int], most: int) -> list[int]:
    count = min(most, len(numbers))
    return [numbers[len(numbers) * place // count] for place in range(count)]


def _exception_class(message: str) -> str:
    """The class that a failure's message begins with, or "" for a failed assert.

    pytest does not always name AssertionError, so that name counts as none.
    """
    name, colon, _ = message.partition(":")
    is_class = bool(colon) and name.replace(".", "_").isidentifier()
    return name if is_class and name != "AssertionError" else ""


def _ends_as(observation: Observation, failure: TargetEnded) -> bool:
    ended = observation.ended
    return ended is not None and (ended.outcome, ended.cause) == (failure.outcome, failure.cause)


def _has_passed(observation: Observation) -> bool:
    return observation.ended is not None and observation.ended.outcome in PASSES


def _is_reordered(observation: Observation) -> bool:
    return observation.listed is not None and observation.listed.is_reordered


def _show_suspects(suspects: Sequence[Suspect]) -> str:
    imports = sum(suspect.is_import for suspect in suspects)
    tests = show_count(len(suspects) - imports, "test")
    if not imports:
        return tests
    return f"{tests} and {show_count(imports, 'further import')}"
