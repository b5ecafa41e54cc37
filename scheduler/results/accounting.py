"""Checking that every test that plain pytest collects has a result.

A *view* is the tests that one process found in a file or a function. Views of the same file can
differ, as when ids are random or depend on the machine.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ...durations.ids import function_of, has_volatile_id, without_clock_readings
from ...durations.settings.runners import Runner
from .events import Collected, TryResult
from .runlog import Log, events_in
from .views import by_function, is_reshuffled


@dataclass
class Account:
    """What `account_for` has found."""

    files: set[str] = field(default_factory=set)
    """Every file that was imported."""
    unanswered: list[str] = field(default_factory=list)
    """Tests that some process collected, and that have no result."""
    disputed: set[str] = field(default_factory=set)
    """Functions, or whole files, whose tests differed between the processes that imported them."""
    files_with_unstable_ids: set[str] = field(default_factory=set)
    """Files whose ids differ between processes, though no id has a UUID or a time in it."""
    split_groups: dict[str, list[int]] = field(default_factory=dict)
    """Each group whose tests ran on several shards, with those shards."""


@dataclass(frozen=True)
class _FileView:
    """The tests that one process expects of one file."""

    tests: list[str]
    values: dict[str, str]


@dataclass(frozen=True)
class _FunctionView:
    """One function as one process saw it."""

    tests: frozenset[str]
    values: str | None


def account_for(logs: list[Log], answered: Collection[str], *, whole_run: bool) -> Account:
    """Compare the tests that were collected with those that have a result.

    Without `whole_run`, only the own tests of the shards in `logs` are expected.
    """
    # Unlike runners may collect different tests, so what each of them saw must be answered.
    imports: dict[tuple[str, Runner | None], list[Collected]] = defaultdict(list)
    for log in logs:
        for collected in log.all(Collected):
            imports[collected.file, log.started.runner].append(collected)
    account = Account(files={file for file, _ in imports}, split_groups=_split_groups(logs))

    @functools.cache  # Few runs need it, and it goes through every result.
    def tests_by_process() -> list[set[str]]:
        return [_tests_run_in(log) for log in logs]

    for (file, _), collections in imports.items():
        if whole_run:
            views = _whole_views(collections)
        else:
            views = [_FileView(collected.tests, collected.values) for collected in collections]
        if _all_agree(views):
            account.unanswered += [test for test in views[0].tests if test not in answered]
        else:
            _account_for_differing_views(account, file, views, tests_by_process, answered)

    if whole_run and any(log.started.runner for log in logs):
        account.unanswered = _unanswered_on_any_runner(account.unanswered, logs, answered)
    kinds_of_worker = {log.started.kind for log in logs if log.started.kind}
    if len(kinds_of_worker) > 1:
        missing = _unanswered_on_some_kind(logs, answered)
        account.unanswered = list(dict.fromkeys(account.unanswered + missing))
    return account


def _tests_run_in(log: Log) -> set[str]:
    return {result.test for result in log.all(TryResult)}


def _split_groups(logs: list[Log]) -> dict[str, list[int]]:
    shards_by_group: dict[str, set[int]] = defaultdict(set)
    for log in logs:
        if log.started.runs_all:  # Such a shard holds every group whole, and splits none.
            continue
        for collected in log.all(Collected):
            if not collected.needs:
                continue
            for test in collected.tests:
                needs = collected.needs.get(test)
                if needs is not None and needs.group is not None:
                    shards_by_group[needs.group].add(log.started.shard)
    return {group: sorted(shards) for group, shards in shards_by_group.items() if len(shards) > 1}


def _all_agree(views: list[_FileView]) -> bool:
    first, *others = views
    return all(
        set(view.tests) == set(first.tests) and view.values == first.values for view in others
    )


def _unanswered_on_some_kind(logs: list[Log], answered: Collection[str]) -> list[str]:
    """A fleet's unlike workers may have other cases of a function. Each kind's must have run."""
    least_missing: dict[tuple[str, str], list[str]] = {}
    for log in logs:
        for collected in log.all(Collected):
            for function, cases in by_function(collected.tests).items():
                missing = [
                    test for test in cases if test not in answered and not has_volatile_id(test)
                ]
                key = log.started.kind, function
                if key not in least_missing or len(missing) < len(least_missing[key]):
                    least_missing[key] = missing
    return list(itertools.chain.from_iterable(least_missing.values()))


def _unanswered_on_any_runner(
    unanswered: list[str], logs: list[Log], answered: Collection[str]
) -> list[str]:
    """An id with a UUID in it is another on each runner, so such cases can only be counted."""
    expected: Counter[str] = Counter()
    for log in logs:
        for collected in log.all(Collected):
            # The union of two counters keeps the larger count of each function.
            expected |= _count_volatile_cases(collected.tests + collected.elsewhere)
    short_of_results = expected - _count_volatile_cases(answered)
    return [
        test
        for test in dict.fromkeys(unanswered)
        if not has_volatile_id(test) or function_of(test) in short_of_results
    ]


def _count_volatile_cases(tests: Collection[str]) -> Counter[str]:
    return Counter(function_of(test) for test in tests if has_volatile_id(test))


def _whole_views(collections: list[Collected]) -> list[_FileView]:
    """Most shards list only their own tests of a file. The first shard's list fills in the rest."""
    views = []
    abridged = []
    for collected in collections:
        if collected.unlisted is None:
            views.append(_FileView(collected.tests + collected.elsewhere, collected.values))
        else:
            abridged.append(collected)
    if not views:  # The first shard is missing, which the verdict says in any case.
        own_tests = itertools.chain.from_iterable(collected.tests for collected in abridged)
        return [_FileView(list(dict.fromkeys(own_tests)), {})]
    if not abridged:
        return views

    fullest = max(views, key=lambda view: len(view.tests))
    known = set(fullest.tests)
    for collected in abridged:
        same_count = len(collected.tests) + (collected.unlisted or 0) == len(known)
        same_values = collected.values.items() <= fullest.values.items()
        if not (same_count and same_values and known.issuperset(collected.tests)):
            views.append(_filled_in(collected, fullest))
    return views


def _filled_in(abridged: Collected, fullest: _FileView) -> _FileView:
    """A shard's own tests, and from `fullest` the functions that the shard has not listed whole."""
    listed_whole = set(map(function_of, abridged.tests)).difference(abridged.cut)
    rest = [test for test in fullest.tests if function_of(test) not in listed_whole]
    return _FileView(abridged.tests + rest, fullest.values | abridged.values)


def _account_for_differing_views(
    account: Account,
    file: str,
    file_views: list[_FileView],
    tests_by_process: Callable[[], list[set[str]]],
    answered: Collection[str],
) -> None:
    """A function that processes saw differently is done once one of its fullest views is."""
    for function, views in _views_by_function(file_views).items():
        most_cases = max(len(view.tests) for view in views)
        fullest = [view for view in views if len(view.tests) == most_cases]
        reshuffled = is_reshuffled(view.values for view in views)
        ids_differ = len({view.tests for view in views}) > 1
        if reshuffled or ids_differ:
            account.disputed.add(function)
        if ids_differ and not any(map(has_volatile_id, fullest[0].tests)):
            lasting_ids = {frozenset(map(without_clock_readings, view.tests)) for view in views}
            if len(lasting_ids) > 1:
                account.files_with_unstable_ids.add(file)

        # Reshuffled ids mean other cases in each process, so one process must have run them all.
        result_sets = tests_by_process() if reshuffled else [answered]
        missing = _fewest_missing(fullest, result_sets)
        is_unknown_to_some_process = len(views) < len(file_views)
        if missing and is_unknown_to_some_process:
            account.disputed.add(file)
        account.unanswered += sorted(missing)


def _views_by_function(file_views: list[_FileView]) -> dict[str, list[_FunctionView]]:
    views: dict[str, list[_FunctionView]] = defaultdict(list)
    for file_view in file_views:
        for function, cases in by_function(file_view.tests).items():
            views[function].append(_FunctionView(frozenset(cases), file_view.values.get(function)))
    return views


def _fewest_missing(
    views: list[_FunctionView], result_sets: Sequence[Collection[str]]
) -> list[str]:
    """The tests without a result, for the view and the set of results that fit each other best."""
    candidates = []
    for view, answered in itertools.product(views, result_sets):
        candidates.append([test for test in view.tests if test not in answered])
    return min(candidates, key=len)


def find_entangled(logs: list[Log]) -> set[str]:
    """The files that came out differently in a process that imported only some of the suite."""
    by_runner: dict[Runner | None, list[Log]] = defaultdict(list)
    for log in logs:
        by_runner[log.started.runner].append(log)
    entangled: set[str] = set()
    for runner, own_logs in by_runner.items():
        other_logs = [log for log in logs if log.started.runner != runner]
        run_by_others = {
            collected.file for collected in events_in(other_logs, Collected) if collected.tests
        }
        entangled |= _entangled_on_one_runner(own_logs, run_by_others)
    return entangled


def _entangled_on_one_runner(logs: list[Log], run_by_others: set[str]) -> set[str]:
    comparable = [collected for collected in events_in(logs, Collected) if not collected.special]
    signatures_in_whole_suite: dict[str, set[str]] = defaultdict(set)
    imported_apart: list[Collected] = []
    for collected in comparable:
        if collected.apart:
            imported_apart.append(collected)
        else:
            signatures_in_whole_suite[collected.file].add(collected.signature)
    if not (signatures_in_whole_suite and imported_apart):
        return set()

    entangled = set()
    for collected in imported_apart:
        if collected.signature not in signatures_in_whole_suite[collected.file]:
            entangled.add(collected.file)
    # A hook can make tests for a file that is no test file, and that no shard sets out to import.
    imported = run_by_others | {collected.file for collected in imported_apart}
    for collected in comparable:
        if collected.partial and collected.elsewhere and collected.file not in imported:
            entangled.add(collected.file)
    return entangled
