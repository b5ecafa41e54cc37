"""Which runners the planner may give each test to.

Declared needs are binding. What earlier runs have shown narrows the choice further, so that the
verdict will have no reason to doubt a result, but it never leaves a test without a runner.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ...durations.errors import ShardctlError
from ...durations.estimates.history import History
from ...durations.estimates.suite import EstimatedSuite
from ...durations.ids import file_of, has_volatile_id
from ...durations.settings.runners import Runner, largest, show_gpus
from ...durations.store.contents import FLAKY, PASSED, SKIPPED, Unserved
from ...durations.units import show_count
from ..results.events import Needs
from ..results.needs import able_runners, show_needs
from .units import Keep, units_of

_FEW_NEW = 0.1
"""Up to this share of a suite, new tests can be tried on the largest runner at little cost."""


@dataclass
class MixedSuite:
    """The same tests as each runner would run them, and what is known of where they can run."""

    suites: dict[Runner, EstimatedSuite]
    histories: dict[Runner, History]
    needs: dict[str, Needs] = field(default_factory=dict)
    excused: set[str] = field(default_factory=set)
    """See `Collected.excused`; as the planning machine saw it."""
    unserved: Mapping[str, Unserved] = field(default_factory=dict)
    """By runner, what the last merge of a mixed plan has found."""


@dataclass(frozen=True)
class Unit:
    """Tests that stay together, and the runners that may have them."""

    tests: list[str]
    runners: tuple[Runner, ...]


def eligible_units(mixed: MixedSuite, keep: Keep | None) -> list[Unit]:
    """The suite's units with their runners. Raises `ShardctlError` if one has no runner."""
    suites = list(mixed.suites.values())
    groups = {test: group for suite in suites for test, group in suite.groups.items()}
    whole = {name for suite in suites for name in suite.whole}
    evidence = _RunnerEvidence(mixed)
    units = []
    unservable = []
    for tests in units_of(sorted(suites[0].seconds), groups=groups, whole=whole, keep=keep):
        declared = [mixed.needs[test] for test in tests if test in mixed.needs]
        able = able_runners(mixed.suites, declared)
        if able:
            units.append(Unit(tests, tuple(evidence.narrow(able, tests))))
        else:
            unservable.append(tests)
    if unservable:
        raise _unservable(mixed, unservable)
    return units


def _unservable(mixed: MixedSuite, units: list[list[str]]) -> ShardctlError:
    declared = {test: mixed.needs[test] for test in units[0] if test in mixed.needs}
    culprits = [test for test in declared if not able_runners(mixed.suites, [declared[test]])]
    if culprits:
        culprits = culprits[:1]
    else:  # Each has a runner, but none has all that they need together.
        by_gpus = max(declared, key=lambda test: declared[test].gpus)
        by_memory = max(declared, key=lambda test: declared[test].gpu_memory)
        culprits = list(dict.fromkeys([by_gpus, by_memory]))
    wants = [f"{test}, which needs {show_needs(declared[test])}" for test in culprits]
    more = f"; nor {show_count(len(units) - 1, 'other test')}" if len(units) > 1 else ""
    offers = [
        f"{runner.name} has {show_gpus(runner.gpus, runner.gpu_memory)}" for runner in mixed.suites
    ]
    return ShardctlError(
        f"no runner can serve {', together with '.join(wants)}{more}",
        hint=f"{', '.join(offers)}. Add a runner to --runners, or leave the test out with -k or -m",
    )


class _RunnerEvidence:
    """What the store says about where each test will give a result that counts."""

    def __init__(self, mixed: MixedSuite) -> None:
        self._mixed = mixed
        records = {runner: mixed.unserved.get(runner.name, Unserved()) for runner in mixed.suites}
        self._lacks = {runner: set(record.lacks) for runner, record in records.items()}
        self._skips = {runner: set(record.skips) for runner, record in records.items()}
        largest_runner = largest(mixed.suites)[0]
        self._files_the_largest_lacks = set(map(file_of, self._lacks[largest_runner]))
        self._new = set.intersection(*(suite.guessed for suite in mixed.suites.values()))
        """The tests that have a history on no runner."""
        self._tries_new = len(self._new) <= _FEW_NEW * len(mixed.suites[largest_runner].seconds)

    def narrow(self, able: list[Runner], tests: list[str]) -> list[Runner]:
        """The best of the `able` runners for a unit. The firmest evidence is applied first."""
        able = _prefer(able, lambda runner: self._lacks[runner].isdisjoint(tests))
        memory = max(map(self._recorded_memory, tests))
        if memory:
            able = self._with_memory(able, tests, memory)
        if any(self._may_be_skipped(test, able) or has_volatile_id(test) for test in tests):
            return largest(able)
        new = [test for test in tests if test in self._new] if self._tries_new else []
        if not new:
            return able
        if file_of(new[0]) in self._files_the_largest_lacks:
            # Ids depend on the hardware here, and plans are mostly made on the smallest machine.
            smallest = min(runner.size for runner in able)
            return [runner for runner in able if runner.size == smallest]
        # A test that skips itself on a smaller runner would make its first run incomplete.
        return largest(able)

    def _with_memory(self, able: list[Runner], tests: list[str], memory: int) -> list[Runner]:
        """A test that has used a GPU keeps one, unless it is known to pass without."""
        on_gpu = [test for test in tests if self._recorded_memory(test)]

        def suits(runner: Runner) -> bool:
            if runner.gpus:
                return runner.holds(memory)
            return all(self._last_outcome(test, runner) in (PASSED, FLAKY) for test in on_gpu)

        suited = list(filter(suits, able))
        if suited:
            return suited
        # A recorded peak is only an upper bound, so the test may well fit the most memory there is.
        most = max(runner.gpu_memory for runner in able)
        return [runner for runner in able if runner.gpu_memory == most]

    def _recorded_memory(self, test: str) -> int:
        mixed = self._mixed
        own = [suite.gpu_memory.get(test, 0) for suite in mixed.suites.values()]
        borrowed = [history.borrowed_memory.get(test, 0) for history in mixed.histories.values()]
        return max(*own, *borrowed)

    def _may_be_skipped(self, test: str, able: list[Runner]) -> bool:
        # Once a merge has compared the runners, its record says more than the planning machine.
        if test in self._mixed.excused and (test in self._new or not self._mixed.unserved):
            return True
        for runner in able:
            has_skipped = test in self._skips[runner] or self._last_outcome(test, runner) == SKIPPED
            if has_skipped and not runner.trust_skips:
                return True
        return False

    def _last_outcome(self, test: str, runner: Runner) -> str:
        timing = self._mixed.histories[runner].profile.tests.get(test)
        return timing.outcomes[-1:] if timing else ""


def _prefer(runners: list[Runner], is_suited: Callable[[Runner], bool]) -> list[Runner]:
    """The runners that suit, or all of them if none does."""
    return list(filter(is_suited, runners)) or runners
