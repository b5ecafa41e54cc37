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
from .runlog import Log, events_in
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
    """The tests that a rerun must run. A *scope* is a function, a class, a file or a folder."""

    tests: set[str] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)
    """Scopes of which every test is wanted."""
    unlisted: set[str] = field(default_factory=set)
    """Scopes whose tests the logs do not list. All but the `answered` are wanted."""
    answered: set[str] = field(default_factory=set)
    """The tests that have a result in the run, also under their `lasting_name`."""
    failed: set[str] = field(default_factory=set)
    deselected: set[str] = field(default_factory=set)
    """What the run's own arguments are known to leave out."""
    files: set[str] | None = field(default_factory=set)
    """The files to import. None for all."""

    def __bool__(self) -> bool:
        return bool(self.tests or self.whole or self.unlisted)

    def add(self, other: WantedScopes) -> None:
        """Join what another lane or suite wants of the same pytest command."""
        # `answered` excuses tests of the unlisted scopes, so only a side that has some decides it.
        if self.unlisted and other.unlisted:
            self.answered &= other.answered
        elif other.unlisted:
            self.answered = set(other.answered)
        elif not self.unlisted:
            self.answered = self.answered | other.answered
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
        if not (self.whole or open_scopes):
            return chosen
        for test in tests:
            scopes = list(_enclosing_scopes(test))
            is_open = not open_scopes.isdisjoint(scopes) and not self._is_answered(test)
            if is_open or not self.whole.isdisjoint(scopes):
                chosen.add(test)
        return chosen

    def widen_to_functions(self, unstable_functions: set[str]) -> None:
        """Want the whole function of each test whose id may not mean the same in a new process."""
        for test in list(self.tests):
            function = function_of(test)
            id_may_change = lasting_name(test) != test
            if id_may_change or function in unstable_functions:
                self.tests.remove(test)
                self.whole.add(function)
            if id_may_change and test in self.failed:
                self.failed.add(function)

    def has_failed(self, test: str) -> bool:
        """Whether the test failed in the run that is being repeated."""
        return test in self.failed or function_of(test) in self.failed

    def _is_answered(self, test: str) -> bool:
        return test in self.answered or lasting_name(test) in self.answered


@dataclass(frozen=True)
class Unfinished:
    """Tests to rerun in one pytest command."""

    attempt: Attempt
    """The attempt whose arguments these tests need."""
    log: Log
    """The log that has their seeds, which each process may draw for itself."""
    wanted: WantedScopes


def lasting_name(test: str) -> str:
    """The test's function, if another process would hardly give the test the same id."""
    may_change = has_volatile_id(test) or MASK in test
    return function_of(test) if may_change else test


def has_unfinished(verdict: Verdict) -> bool:
    """Whether a rerun would have anything to run."""
    if verdict.code != ExitCode.INCOMPLETE:
        return verdict.code == ExitCode.FAILED
    lacks_results = verdict.not_run or verdict.files_not_run or verdict.missing_shards
    return bool(lacks_results or verdict.entangled or _unlisted_scopes(verdict))


def find_unfinished(verdict: Verdict, lanes: Sequence[Verdict]) -> list[Unfinished]:
    """What to rerun of one verdict. `lanes` are the verdicts on all lanes of its suite."""
    failures = {result.test for result in verdict.failures}
    parts = []
    for chain in verdict.run.standing():
        parts += _failed_in(chain, failures)

    # All that belongs to no one process is run with the arguments of the last attempt.
    rest = WantedScopes(unlisted=_unlisted_scopes(verdict), failed=set(failures))
    for part in parts:
        rest.failed -= part.wanted.failed
    rest.tests = rest.failed.union(verdict.not_run)
    rest.whole = {error.name for error in verdict.errors} | verdict.entangled
    if _has_failed_as_a_whole(verdict):
        rest.whole.add(WHOLE_SUITE)
    last = verdict.run.attempts[-1]
    parts.append(Unfinished(last, last.logs[-1], rest))

    parts = [part for part in parts if part.wanted]
    if not parts:
        return []
    suite = _LoggedSuite(verdict)
    answered = _answered(lanes)
    for part in parts:
        part.wanted.answered = set(answered)
        part.wanted.deselected = set(suite.deselected)
        part.wanted.widen_to_functions(suite.unstable)
        part.wanted.files = suite.files_for(part.wanted)
    return parts


def _has_failed_as_a_whole(verdict: Verdict) -> bool:
    """What no attempt has failed by, as a coverage gate, is a failure of all tests together."""
    messages_of_attempts: set[str] = set()
    for attempt in verdict.run.latest_attempts():
        # No log has this failure's message either. `_failed_outside_tests` covers it.
        if attempt.died_at_exit:
            return False
        messages_of_attempts.update(problem.message for problem in attempt.all(Problem))
    messages = {problem.message for problem in verdict.problems if problem.failure}
    return not messages <= messages_of_attempts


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
    """Add a gap for the wanted tests and scopes that pytest no longer has."""
    seen = [*repeat.results, *repeat.not_run]
    seen += [entry.name for entry in repeat.uncollected]
    seen += [collected.file for collected in _collections(repeat)]
    present = set(seen)
    for name in seen:
        present.update(_enclosing_scopes(name))
    absent = (wanted.tests | wanted.whole | wanted.unlisted) - present
    # A test in a file that cannot be collected may still be there.
    broken = {error.name for error in repeat.errors}
    gone = sorted(name for name in absent if broken.isdisjoint(_enclosing_scopes(name)))
    if gone:
        repeat.not_run += [name for name in gone if name != WHOLE_SUITE]
        repeat.add_gap(
            f"pytest no longer selects {len(gone):,} of the tests and files to rerun",
            "each is renamed, removed, deselected or in a skipped file; "
            "if it exists only when other files are imported, give --collect all",
        )


def _check_deselected(repeat: Verdict, wanted: WantedScopes) -> None:
    """Where the logs name no tests, only pytest's new listing shows which ones were wanted."""
    listed = []
    for collected in _collections(repeat):
        listed += collected.tests + collected.deselected
    excused = wanted.deselected.union(repeat.results, repeat.not_run)
    deselected = sorted(wanted.choose(listed) - excused)
    if deselected:
        repeat.not_run += deselected
        repeat.add_gap(
            f"pytest has deselected {len(deselected):,} of the tests to rerun",
            "the run may have selected them: rerun without your own -k, -m and the like",
        )


def _check_hidden(repeat: Verdict, wanted: WantedScopes) -> None:
    """A scope is known to be complete only if it lies in a file that was collected in full."""
    whole_files = {collected.file for collected in _collections(repeat) if not collected.partial}
    scopes = (wanted.whole | wanted.unlisted).difference(repeat.not_run)
    doubtful = sorted(scope for scope in scopes if file_of(scope) not in whole_files)
    if doubtful:
        names = ["the whole suite" if scope == WHOLE_SUITE else scope for scope in doubtful]
        repeat.add_gap(
            "your own paths or --ignore may hide tests to rerun, which the logs do not list",
            "\n".join(names),
        )


def _collections(verdict: Verdict) -> Iterator[Collected]:
    return events_in(verdict.run.logs, Collected)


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
    last_failure: dict[str, TryResult] = {}
    for attempt in chain:
        tries = attempt.tries()
        for test in failures.intersection(tries):
            last_try = tries[test][-1]
            if last_try.failed:
                last_failure[test] = last_try

    parts = []
    if last_failure:
        logs = [log for attempt in chain for log in attempt.logs]
        for log in logs:
            results = log.all(TryResult)
            failed = {result.test for result in results if last_failure.get(result.test) is result}
            parts.append(Unfinished(latest, log, WantedScopes(tests=set(failed), failed=failed)))
    parts.append(Unfinished(latest, latest.logs[-1], _failed_outside_tests(latest)))
    return parts


def _failed_outside_tests(latest: Attempt) -> WantedScopes:
    wanted = WantedScopes()
    # What has failed outside the tests shows again only if they all run.
    if latest.died_at_exit or any(problem.failure for problem in latest.all(Problem)):
        own = latest.own_tests()
        if latest.started.shards == 1 and not latest.started.lane:
            wanted.whole.add(WHOLE_SUITE)
        elif own:
            wanted.tests |= own
        else:
            wanted.unlisted.add(WHOLE_SUITE)
    return wanted


def _unlisted_scopes(verdict: Verdict) -> set[str]:
    """The scopes of an incomplete run that may hold tests which no log names."""
    if verdict.complete:
        return set()
    latest = verdict.run.latest_attempts()
    if not _first_shards_have_walked(verdict, latest):
        return {WHOLE_SUITE}
    files = set(verdict.files_not_run)
    listed_in_full = set()
    for attempt in latest:
        for collected in attempt.all(Collected):
            files.add(collected.file)
            if collected.unlisted is None:
                listed_in_full.add(collected.file)
    return files - listed_in_full


def _first_shards_have_walked(verdict: Verdict, latest: list[Attempt]) -> bool:
    """Only a first shard lists the files of all shards, and only if it has come that far."""
    if verdict.run.started.runner and verdict.missing_shards:
        return False  # The missing shard may be the first of its runner.
    first_shards = [
        attempt
        for attempt in latest
        if attempt.started.shard == 1 or attempt.started.first_of_runner
    ]
    return bool(first_shards) and all(any(attempt.all(Walked)) for attempt in first_shards)


def _answered(lanes: Iterable[Verdict]) -> set[str]:
    answered: set[str] = set()
    for verdict in lanes:
        tests = [*verdict.results, *verdict.other_lane]
        answered.update(tests, map(lasting_name, tests))
    return answered


def _enclosing_scopes(name: str) -> Iterator[str]:
    """The scopes that hold a test or another scope. The last is `WHOLE_SUITE`."""
    yield from scopes_of(name)
    yield from map(str, PurePosixPath(file_of(name)).parents)


class _LoggedSuite:
    """What a run's logs say about its files and groups."""

    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self.deselected: set[str] = set()
        self._walked: set[str] = set()
        self.unstable = set(verdict.disputed)
        """Functions and files whose ids may mean other cases in the next process."""
        self._files_by_group: dict[str, set[str]] = defaultdict(set)
        self._group_by_test: dict[str, str] = {}
        for attempt in verdict.run.attempts:
            for walk in attempt.all(Walked):
                self._walked.update(walk.files)
            for collected in attempt.all(Collected):
                self._read(collected)

    def files_for(self, wanted: WantedScopes) -> set[str] | None:
        """The files that hold the wanted tests and the rest of their groups. None for all."""
        files = set(map(file_of, wanted.tests | wanted.whole | wanted.unlisted))
        # A folder is not among the walked files, nor is a file for which a hook has made tests.
        if self._verdict.entangled or not files <= self._walked:
            return None
        for test in wanted.choose(list(self._group_by_test)):
            files |= self._files_by_group[self._group_by_test[test]]
        return files

    def _read(self, collected: Collected) -> None:
        self.deselected.update(collected.deselected)
        self.unstable.update(collected.unordered)
        for test, needs in collected.needs.items():
            if needs.group is not None:
                self._group_by_test[test] = needs.group
                self._files_by_group[needs.group].add(collected.file)
