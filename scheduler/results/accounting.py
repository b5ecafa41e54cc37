"""Checking that every test that some process saw has an answer."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from .events import Collected, Result
from .runlog import Log
from .views import by_function, is_reshuffled


@dataclass
class Account:
    files: set[str] = field(default_factory=set)
    """Every file that was imported."""
    unanswered: list[str] = field(default_factory=list)
    disputed: set[str] = field(default_factory=set)
    """Functions, or whole files, whose tests differed between the processes that held them."""
    split_groups: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class _FunctionView:
    """One function as one process saw it."""

    tests: frozenset[str]
    values: str | None


def account_for(logs: list[Log], answered: Collection[str], *, whole_run: bool) -> Account:
    """Hold what was collected against what was answered; a lone shard, only its own tests."""
    holders: dict[str, list[tuple[Collected, list[str]]]] = defaultdict(list)
    groups: dict[str, set[int]] = defaultdict(set)
    for log in logs:
        for collected in log.all(Collected):
            tests = collected.tests + collected.elsewhere if whole_run else collected.tests
            holders[collected.file].append((collected, tests))
            for test in collected.tests if collected.needs else ():
                if test in collected.needs and (group := collected.needs[test].group) is not None:
                    groups[group].add(log.started.shard)
    account = Account(set(holders))
    account.split_groups = {name: sorted(on) for name, on in groups.items() if len(on) > 1}
    ran = functools.cache(lambda: [{result.test for result in log.all(Result)} for log in logs])
    for file, held in holders.items():
        first, tests = held[0]
        if all(set(theirs) == set(tests) and c.values == first.values for c, theirs in held[1:]):
            account.unanswered += [test for test in tests if test not in answered]
        else:
            _settle(account, file, held, ran, answered)
    return account


def _settle(
    account: Account,
    file: str,
    held: list[tuple[Collected, list[str]]],
    ran: Callable[[], list[set[str]]],
    answered: Collection[str],
) -> None:
    """A function that its holders saw differently is done once the fullest view of it is."""
    views: dict[str, list[_FunctionView]] = defaultdict(list)
    for collected, tests in held:
        for function, members in by_function(tests).items():
            views[function].append(
                _FunctionView(frozenset(members), collected.values.get(function))
            )
    for function, seen in views.items():
        size = max(len(view.tests) for view in seen)
        fullest = [view for view in seen if len(view.tests) == size]
        reshuffled = is_reshuffled(view.values for view in seen)
        if reshuffled or len({view.tests for view in seen}) > 1:
            account.disputed.add(function)
        if reshuffled:
            # The same id may mean another case in each process, so one must have run them all.
            missing = min((view.tests - tests for view in fullest for tests in ran()), key=len)
        else:
            gaps = ([test for test in view.tests if test not in answered] for view in fullest)
            missing = min(map(frozenset, gaps), key=len)
        if missing and len(seen) < len(held):
            account.disputed.add(file)
        account.unanswered += sorted(missing)
