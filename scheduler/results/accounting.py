"""Checking that every test that plain pytest collects has an answer."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ...durations.ids import function_of, has_volatile_id
from ...durations.settings.runners import Runner
from .events import Collected, TryResult
from .runlog import Log
from .views import by_function, is_reshuffled


@dataclass
class Account:
    files: set[str] = field(default_factory=set)
    """Every file that was imported."""
    unanswered: list[str] = field(default_factory=list)
    disputed: set[str] = field(default_factory=set)
    """Functions, or whole files, whose tests differed between the processes that held them."""
    changing: set[str] = field(default_factory=set)
    """Files whose ids differ between processes, and do not show that by their looks."""
    split_groups: dict[str, list[int]] = field(default_factory=dict)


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
    """Hold what was collected against what was answered; a lone shard, only its own tests."""
    # Unlike runners may collect different tests, so what each of them saw must be answered.
    holders: dict[tuple[str, Runner | None], list[Collected]] = defaultdict(list)
    groups: dict[str, set[int]] = defaultdict(set)
    for log in logs:
        for collected in log.all(Collected):
            holders[collected.file, log.started.runner].append(collected)
            if log.started.runs_all:  # It holds every group whole, and splits none.
                continue
            for test in collected.tests if collected.needs else ():
                if test in collected.needs and (group := collected.needs[test].group) is not None:
                    groups[group].add(log.started.shard)
    account = Account({file for file, _ in holders})
    account.split_groups = {name: sorted(on) for name, on in groups.items() if len(on) > 1}
    ran = functools.cache(lambda: [{result.test for result in log.all(TryResult)} for log in logs])
    for (file, _), held in holders.items():
        if whole_run:
            first, *others = _whole_views(held)
        else:
            first, *others = (_FileView(each.tests, each.values) for each in held)
        if all(set(v.tests) == set(first.tests) and v.values == first.values for v in others):
            account.unanswered += [test for test in first.tests if test not in answered]
        else:
            _settle(account, file, [first, *others], ran, answered)
    if whole_run and any(log.started.runner for log in logs):
        account.unanswered = _unanswered_on_any_runner(account.unanswered, logs, answered)
    if len({log.started.kind for log in logs if log.started.kind}) > 1:
        missing = _unanswered_on_some_kind(logs, answered)
        account.unanswered = list(dict.fromkeys(account.unanswered + missing))
    return account


def _unanswered_on_some_kind(logs: list[Log], answered: Collection[str]) -> list[str]:
    """A fleet's unlike workers may have other cases of a function. Each kind's must have run."""
    least_missing: dict[tuple[str, str], list[str]] = {}
    for log in logs:
        for collected in log.all(Collected):
            for function, cases in by_function(collected.tests).items():
                missing = [t for t in cases if t not in answered and not has_volatile_id(t)]
                key = log.started.kind, function
                least_missing[key] = min(least_missing.get(key, missing), missing, key=len)
    return [test for missing in least_missing.values() for test in missing]


def _unanswered_on_any_runner(
    unanswered: list[str], logs: list[Log], answered: Collection[str]
) -> list[str]:
    """An id with a UUID in it is another on each runner, so such cases can only be counted."""
    expected: Counter[str] = Counter()
    for collected in (each for log in logs for each in log.all(Collected)):
        expected |= _volatile_cases(collected.tests + collected.elsewhere)
    short = expected - _volatile_cases(answered)
    distinct = dict.fromkeys(unanswered)
    return [test for test in distinct if not has_volatile_id(test) or function_of(test) in short]


def _volatile_cases(tests: Collection[str]) -> Counter[str]:
    return Counter(function_of(test) for test in tests if has_volatile_id(test))


def _whole_views(held: list[Collected]) -> list[_FileView]:
    """Most shards list only their own tests of a file. The first shard's list fills in the rest."""
    views = [_FileView(c.tests + c.elsewhere, c.values) for c in held if c.unlisted is None]
    abridged = [collected for collected in held if collected.unlisted is not None]
    if not views:  # The first shard is missing, which the verdict says in any case.
        return [_FileView(list(dict.fromkeys(t for c in abridged for t in c.tests)), {})]
    listed = max(views, key=lambda view: len(view.tests))
    known = set(listed.tests) if abridged else set()
    for collected in abridged:
        same_count = len(collected.tests) + (collected.unlisted or 0) == len(known)
        same_values = collected.values.items() <= listed.values.items()
        if not (same_count and same_values and known.issuperset(collected.tests)):
            views.append(_filled_in(collected, listed))
    return views


def _filled_in(collected: Collected, listed: _FileView) -> _FileView:
    wholly_own = set(map(function_of, collected.tests)).difference(collected.cut)
    rest = [test for test in listed.tests if function_of(test) not in wholly_own]
    return _FileView(collected.tests + rest, listed.values | collected.values)


def _settle(
    account: Account,
    file: str,
    held: list[_FileView],
    ran: Callable[[], list[set[str]]],
    answered: Collection[str],
) -> None:
    """A function that its holders saw differently is done once the fullest view of it is."""
    views: dict[str, list[_FunctionView]] = defaultdict(list)
    for holder in held:
        for function, members in by_function(holder.tests).items():
            views[function].append(_FunctionView(frozenset(members), holder.values.get(function)))
    for function, seen in views.items():
        size = max(len(view.tests) for view in seen)
        fullest = [view for view in seen if len(view.tests) == size]
        reshuffled = is_reshuffled(view.values for view in seen)
        ids_differ = len({view.tests for view in seen}) > 1
        if reshuffled or ids_differ:
            account.disputed.add(function)
        if ids_differ and not any(map(has_volatile_id, fullest[0].tests)):
            account.changing.add(file)
        if reshuffled:
            # The same id may mean another case in each process, so one must have run them all.
            missing = min((view.tests - tests for view in fullest for tests in ran()), key=len)
        else:
            gaps = ([test for test in view.tests if test not in answered] for view in fullest)
            missing = min(map(frozenset, gaps), key=len)
        if missing and len(seen) < len(held):
            account.disputed.add(file)
        account.unanswered += sorted(missing)


def find_entangled(logs: list[Log]) -> set[str]:
    """The files that came out differently in a process that imported only some of the suite."""
    by_runner: dict[Runner | None, list[Log]] = defaultdict(list)
    for log in logs:
        by_runner[log.started.runner].append(log)
    entangled: set[str] = set()
    for runner, own in by_runner.items():
        others = (log for log in logs if log.started.runner != runner)
        run_by_others = {each.file for log in others for each in log.all(Collected) if each.tests}
        entangled |= _entangled_on_one_runner(own, run_by_others)
    return entangled


def _entangled_on_one_runner(logs: list[Log], run_by_others: set[str]) -> set[str]:
    whole: dict[str, set[str]] = defaultdict(set)
    apart: list[Collected] = []
    for log in logs:
        for collected in log.all(Collected):
            if collected.special:
                continue
            if collected.apart:
                apart.append(collected)
            else:
                whole[collected.file].add(collected.signature)
    if not (whole and apart):
        return set()
    entangled = {each.file for each in apart if each.signature not in whole[each.file]}
    # A hook can make tests for a file that is no test file, and that no shard sets out to import.
    imported = run_by_others | {collected.file for collected in apart}
    for log in logs:
        for collected in log.all(Collected):
            is_made_up = collected.partial and not collected.special
            if is_made_up and collected.elsewhere and collected.file not in imported:
                entangled.add(collected.file)
    return entangled
