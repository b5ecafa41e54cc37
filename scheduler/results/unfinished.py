"""What a run has left failed or without a result, and so is for ``rerun`` to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import PurePosixPath

from ...durations.ids import file_of, function_of, has_volatile_id, scopes_of
from ...durations.secrets import MASK
from ...durations.units import show_count
from .events import NO_VERDICT, Collected, Problem, TryResult, Walked
from .runlog import Log
from .runs import Attempt
from .verdict import ExitCode, Verdict

WHOLE_SUITE = "."
"""The scope that holds every test."""


class Narrowing(Enum):
    """What the arguments that a rerun adds to the run's may do to its tests."""

    NONE = auto()
    DESELECTING = auto()
    HIDING = auto()
    """pytest may never collect some, as with a path or ``--ignore``, so that no log names them."""


@dataclass
class WantedScopes:
    """A *scope* is a function, a class, a file or a folder."""

    tests: set[str] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)
    """Scopes of which every test is wanted."""
    unlisted: set[str] = field(default_factory=set)
    """Scopes whose tests the logs do not list. All but the `answered` are wanted."""
    answered: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    deselected: set[str] = field(default_factory=set)
    """What the run's own arguments are known to leave out."""
    files: set[str] | None = field(default_factory=set)
    """Those to import. None for all."""

    def __bool__(self) -> bool:
        return bool(self.tests or self.whole or self.unlisted)

    def add(self, other: WantedScopes) -> None:
        """Join what another lane or suite wants of the same pytest command."""
        if self.unlisted and other.unlisted:
            self.answered &= other.answered
        elif other.unlisted:
            self.answered = set(other.answered)
        else:
            self.answered = self.answered if self.unlisted else self.answered | other.answered
        self.tests |= other.tests
        self.whole |= other.whole
        self.unlisted |= other.unlisted
        self.failed |= other.failed
        self.deselected |= other.deselected
        if self.files is None or other.files is None:
            self.files = None
        else:
            self.files |= other.files

    def choose(self, tests: Sequence[str]) -> set[str]:
        """The wanted among the tests that pytest has now."""
        # An id that has gone may have come back as another, so its function's new cases run.
        changed = set(map(function_of, self.tests.difference(tests)))
        open_scopes = self.unlisted | changed
        chosen = self.tests.intersection(tests)
        for test in tests if self.whole or open_scopes else ():
            scopes = list(_around(test))
            is_open = not open_scopes.isdisjoint(scopes) and not self._is_answered(test)
            if is_open or not self.whole.isdisjoint(scopes):
                chosen.add(test)
        return chosen

    def has_failed(self, test: str) -> bool:
        """In the run."""
        return test in self.failed or function_of(test) in self.failed

    def _is_answered(self, test: str) -> bool:
        return test in self.answered or lasting_name(test) in self.answered


@dataclass(frozen=True)
class Unfinished:
    attempt: Attempt
    """It has the arguments that these tests need."""
    log: Log
    """It has their seeds, which each process may draw for itself."""
    wanted: WantedScopes


def lasting_name(test: str) -> str:
    """The test's function, if another process would hardly give the test the same id."""
    may_change = has_volatile_id(test) or MASK in test
    return function_of(test) if may_change else test


def has_unfinished(verdict: Verdict) -> bool:
    has_failed = verdict.failures or verdict.errors or any(p.failure for p in verdict.problems)
    lacks_results = verdict.not_run or verdict.files_not_run or verdict.missing_shards
    return bool(has_failed or lacks_results or verdict.entangled or _unlisted_scopes(verdict))


def find_unfinished(verdict: Verdict, lanes: Sequence[Verdict]) -> list[Unfinished]:
    """`lanes` are all of the same suite."""
    chains = verdict.run.standing()
    failures = {result.test for result in verdict.failures}
    parts = [part for chain in chains for part in _failed_in(chain, failures)]
    rest = WantedScopes(unlisted=_unlisted_scopes(verdict))
    rest.failed = failures.difference(*(part.wanted.failed for part in parts))
    rest.tests = rest.failed.union(verdict.not_run)
    rest.whole = {error.name for error in verdict.errors} | verdict.entangled
    # What no attempt has failed by, as a coverage gate, is a failure of all tests together.
    of_attempts = {p.message for chain in chains for p in chain[-1].all(Problem)}
    has_died = any(chain[-1].died_at_exit for chain in chains)
    if not has_died and any(p.failure and p.message not in of_attempts for p in verdict.problems):
        rest.whole.add(WHOLE_SUITE)
    last = verdict.run.attempts[-1]
    parts.append(Unfinished(last, last.logs[-1], rest))
    parts = [part for part in parts if part.wanted]
    listing = _Listing(verdict)
    answered = _answered(lanes) if parts else set()
    for wanted in (part.wanted for part in parts):
        wanted.answered = set(answered)
        wanted.deselected = set(listing.deselected)
        listing.widen_to_functions(wanted)
        wanted.files = listing.files_for(wanted)
    return parts


def check_repeat(repeat: Verdict, wanted: WantedScopes, narrowing: Narrowing) -> None:
    """Keep a rerun from being green for what it has not run."""
    has_walked = any(any(attempt.all(Walked)) for attempt in repeat.run.attempts)
    if not has_walked and repeat.code != ExitCode.PASSED:
        # As with a broken conftest.py. The verdict has the cause, and no test is known to be gone.
        repeat.not_run += sorted(wanted.tests)
        return
    _check_gone(repeat, wanted)
    if narrowing != Narrowing.NONE:
        _check_deselected(repeat, wanted)
    if narrowing == Narrowing.HIDING:
        _check_hidden(repeat, wanted)
    _check_skipped(repeat, wanted)


def _check_gone(repeat: Verdict, wanted: WantedScopes) -> None:
    seen = [*repeat.results, *repeat.not_run, *(entry.name for entry in repeat.uncollected)]
    imported = {collected.file for collected in _collections(repeat)}
    present = {scope for name in seen for scope in (name, *_around(name))}
    present.update(scope for file in imported for scope in (file, *_around(file)))
    broken = {error.name for error in repeat.errors}
    absent = (wanted.tests | wanted.whole | wanted.unlisted) - present
    if gone := sorted(name for name in absent if broken.isdisjoint(_around(name))):
        repeat.not_run += [name for name in gone if name != WHOLE_SUITE]
        repeat.add_gap(
            f"pytest no longer selects {len(gone):,} of the tests and files to rerun",
            "each is renamed, removed, deselected or in a skipped file; "
            "if it exists only when other files are imported, give --collect all",
        )


def _check_deselected(repeat: Verdict, wanted: WantedScopes) -> None:
    """Where the logs name no tests, only pytest's new listing shows which ones were wanted."""
    collections = _collections(repeat)
    listed = [test for each in collections for test in (*each.tests, *each.deselected)]
    excused = wanted.deselected.union(repeat.results, repeat.not_run)
    if deselected := sorted(wanted.choose(listed) - excused):
        repeat.not_run += deselected
        repeat.add_gap(
            f"pytest has deselected {len(deselected):,} of the tests to rerun",
            "the run may have selected them: rerun without your own -k, -m and the like",
        )


def _check_hidden(repeat: Verdict, wanted: WantedScopes) -> None:
    """A scope is known to be complete only if it lies in a file that was collected in full."""
    collections = _collections(repeat)
    whole_files = {each.file for each in collections if not each.partial}
    scopes = (wanted.whole | wanted.unlisted).difference(repeat.not_run)
    if doubtful := sorted(scope for scope in scopes if file_of(scope) not in whole_files):
        names = ["the whole suite" if scope == WHOLE_SUITE else scope for scope in doubtful]
        repeat.add_gap(
            "your own paths or --ignore may hide tests to rerun, which the logs do not list",
            "\n".join(names),
        )


def _collections(verdict: Verdict) -> list[Collected]:
    return [collected for attempt in verdict.run.attempts for collected in attempt.all(Collected)]


def _check_skipped(repeat: Verdict, wanted: WantedScopes) -> None:
    skipped = [
        test
        for test, result in repeat.results.items()
        if result.outcome in NO_VERDICT and wanted.has_failed(test)
    ]
    skipped += [
        entry.name
        for entry in repeat.uncollected
        if entry.outcome == "skipped" and entry.name in wanted.whole
    ]
    if skipped:
        repeat.add_gap(
            f"{show_count(len(skipped), 'failure')} of the run came out skipped or xfailed here, "
            "which shows nothing",
            "\n".join(skipped),
        )


def _failed_in(chain: list[Attempt], failures: set[str]) -> list[Unfinished]:
    """A part for each process with failures, and one for a failure outside the tests."""
    latest = chain[-1]
    counting: dict[str, TryResult] = {}
    for attempt in chain:
        tries = attempt.tries()
        counting |= {t: tries[t][-1] for t in failures.intersection(tries) if tries[t][-1].failed}
    parts = []
    for log in (log for attempt in chain for log in attempt.logs if counting):
        failed = {each.test for each in log.all(TryResult) if counting.get(each.test) is each}
        parts.append(Unfinished(latest, log, WantedScopes(tests=set(failed), failed=failed)))
    return [*parts, Unfinished(latest, latest.logs[-1], _failed_outside_tests(latest))]


def _failed_outside_tests(latest: Attempt) -> WantedScopes:
    wanted = WantedScopes()
    # What has failed outside the tests shows again only if they all run.
    if latest.died_at_exit or any(problem.failure for problem in latest.all(Problem)):
        own = {test for collected in latest.all(Collected) for test in collected.tests}
        if latest.started.shards == 1 and not latest.started.lane:
            wanted.whole.add(WHOLE_SUITE)
        elif own:
            wanted.tests |= own
        else:
            wanted.unlisted.add(WHOLE_SUITE)
    return wanted


def _unlisted_scopes(verdict: Verdict) -> set[str]:
    """Only a first shard lists the tests of all, and only if it has come that far."""
    latest = [chain[-1] for chain in verdict.run.standing()]
    if verdict.complete:
        return set()
    firsts = [each for each in latest if each.started.shard == 1 or each.started.first_of_runner]
    may_lack_a_first = bool(verdict.run.started.runner and verdict.missing_shards)
    if may_lack_a_first or not firsts or not all(any(each.all(Walked)) for each in firsts):
        return {WHOLE_SUITE}
    collections = [collected for attempt in latest for collected in attempt.all(Collected)]
    listed = {collected.file for collected in collections if collected.unlisted is None}
    return {collected.file for collected in collections}.union(verdict.files_not_run) - listed


def _answered(lanes: Iterable[Verdict]) -> set[str]:
    answered: set[str] = set()
    for verdict in lanes:
        tests = [*verdict.results, *verdict.other_lane]
        answered.update(tests, map(lasting_name, tests))
    return answered


def _around(name: str) -> Iterator[str]:
    """The scopes that hold a test or another scope. The last is `WHOLE_SUITE`."""
    yield from scopes_of(name)
    yield from map(str, PurePosixPath(file_of(name)).parents)


class _Listing:
    """What a run's logs say about its files and groups."""

    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self.deselected: set[str] = set()
        self._walked: set[str] = set()
        self._unstable = set(verdict.disputed)
        """Functions and files whose ids may mean other cases in the next process."""
        self._groups: dict[str, set[str]] = defaultdict(set)
        """The files of each."""
        self._group_by_test: dict[str, str] = {}
        for attempt in verdict.run.attempts:
            self._walked.update(file for walk in attempt.all(Walked) for file in walk.files)
            for collected in attempt.all(Collected):
                self._read(collected)

    def widen_to_functions(self, wanted: WantedScopes) -> None:
        for test in list(wanted.tests):
            function = function_of(test)
            if lasting_name(test) != test or function in self._unstable:
                wanted.tests.remove(test)
                wanted.whole.add(function)
                if test in wanted.failed and lasting_name(test) != test:
                    wanted.failed.add(function)

    def files_for(self, wanted: WantedScopes) -> set[str] | None:
        files = set(map(file_of, wanted.tests | wanted.whole | wanted.unlisted))
        # A folder is not among the walked files, nor is a file for which a hook has made tests.
        if self._verdict.entangled or not files <= self._walked:
            return None
        for test in wanted.choose(list(self._group_by_test)):
            files |= self._groups[self._group_by_test[test]]
        return files

    def _read(self, collected: Collected) -> None:
        self.deselected.update(collected.deselected)
        self._unstable.update(collected.unordered)
        for test, needs in collected.needs.items():
            if needs.group is not None:
                self._group_by_test[test] = needs.group
                self._groups[needs.group].add(collected.file)
