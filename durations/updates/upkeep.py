"""Keeping the store true to the suite: what a selection runs, and what no longer exists."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ..ids import file_of, function_of, scopes_of
from ..store.contents import MAX_SELECTIONS, FileSelection, Profile, Selection, StoreContents

MAX_MISSED = 20
"""A test is dropped once this many complete runs in a row have looked for it in vain."""

CHANGING_IDS = "its ids change from run to run"


@dataclass
class Seen:
    """The tests that a run found in one file."""

    selected: set[str] = field(default_factory=set)
    deselected: set[str] = field(default_factory=set)
    partial: bool = False
    """The file may hold more."""

    def holds(self, test: str) -> bool:
        return self.partial or test in self.selected or test in self.deselected


def forget_replaced(store: StoreContents, profile: Profile, seen: Mapping[str, Seen]) -> None:
    """Drop ids that were used once (a UUID, a time) and have made way for others like them."""
    measured = {run.serial for run in store.runs if run.source is None}
    gone = defaultdict(list)
    for test, timing in profile.tests.items():
        file = seen.get(file_of(test)) if test.endswith("]") else None
        if file and not file.holds(test) and len(set(timing.runs)) <= 1:
            gone[function_of(test)].append(test)
    fresh: dict[str, list[str]] = defaultdict(list)
    for file in seen.values():
        for test in file.selected:
            fresh[function_of(test)] += [] if test in profile.tests else [test]
    for function, new in fresh.items():
        known = function in store.whole
        if new and gone[function]:
            store.whole.setdefault(function, CHANGING_IDS)
            for test in gone[function]:
                if known or (
                    len(new) == len(gone[function])
                    and measured.issuperset(profile.tests[test].runs)
                ):
                    del profile.tests[test]
        elif not new and store.whole.get(function) == CHANGING_IDS:
            del store.whole[function]


def forget_totals(profile: Profile, seen: Mapping[str, Seen]) -> None:
    """Drop the imported total of a file or class once all tests in it have samples of their own."""
    for file in (file for file in seen.values() if not file.partial):
        if all(test in profile.tests for test in file.selected | file.deselected):
            for scope in {scope for test in file.selected for scope in scopes_of(test)[1:]}:
                profile.tests.pop(scope, None)


def remember_selection(
    store: StoreContents,
    profile_name: str,
    key: str,
    arguments: list[str],
    seen: Mapping[str, Seen],
    skipped: Collection[str],
    serial: int,
) -> None:
    """Note what a complete run ran and skipped, unless a later run has done so."""
    selections = store.profile(profile_name).selections
    if key in selections and selections[key].run > serial:
        return
    known = defaultdict(set)
    for profile in store.profiles.values():
        for test in profile.tests:
            known[file_of(test)].add(test)
    files = {}
    for file, found in seen.items():
        left_out = (known[file] | found.deselected) - found.selected
        entry = files[file] = FileSelection(
            skipped=_names(t for t in found.selected if t in skipped)
        )
        if len(left_out) <= len(found.selected):
            entry.without = _names(left_out)
        else:
            entry.only = _names(found.selected)
    selections[key] = Selection(serial, arguments, files)
    newest = sorted(selections, key=lambda name: -selections[name].run)
    for rank, name in enumerate(newest):
        if rank >= MAX_SELECTIONS or selections[name].run < store.runs[0].serial:
            del selections[name]


def age(profile: Profile, seen: Mapping[str, Seen], roots: Collection[str]) -> None:
    """After a complete run, count a miss for what it would have found, and drop the long gone."""
    prefixes = tuple(f"{root}/" if root else "" for root in roots)
    for test, timing in list(profile.tests.items()):
        file = file_of(test)
        if seen[file].holds(test) if file in seen else not file.startswith(prefixes):
            timing.missed = 0 if file in seen else timing.missed
            continue
        timing.missed = min(timing.missed + 1, MAX_MISSED)
        selections = profile.selections.values()
        if timing.missed == MAX_MISSED and not any(s.selects(test) for s in selections):
            del profile.tests[test]
    drop_unused(profile, keep=seen)


def drop_unused(profile: Profile, *, keep: Iterable[str] = ()) -> None:
    """Drop the imports and fixtures that no test in the profile needs."""
    files = {*keep, *map(file_of, profile.tests)}
    profile.files = {file: timing for file, timing in profile.files.items() if file in files}
    users = (*profile.tests.values(), *profile.files.values())
    used = {key for timing in users for key in timing.uses}
    profile.shared = {key: timing for key, timing in profile.shared.items() if key in used}


def _names(tests: Iterable[str]) -> frozenset[str]:
    return frozenset(test.partition("::")[2] for test in tests)
