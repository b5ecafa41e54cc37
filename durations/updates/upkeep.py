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
class FoundTests:
    """The tests that a run found in one file."""

    selected: set[str] = field(default_factory=set)
    deselected: set[str] = field(default_factory=set)
    partial: bool = False
    """The file may hold more."""

    def holds(self, test: str) -> bool:
        return self.partial or test in self.selected or test in self.deselected


def forget_replaced(store: StoreContents, profile: Profile, seen: Mapping[str, FoundTests]) -> None:
    """Drop ids that were used once (a UUID, a time) and have made way for others like them."""
    measured_runs = {run.serial for run in store.runs if run.source is None}
    gone_by_function = _gone_after_one_run(profile, seen)
    for function, new in _new_by_function(profile, seen).items():
        gone = gone_by_function.get(function)
        if new and gone:
            was_whole = function in store.whole
            store.whole.setdefault(function, CHANGING_IDS)
            # The first time, the cause may be an edit, or an import of another machine's ids.
            is_one_for_one = len(new) == len(gone)
            for test in gone:
                was_measured = measured_runs.issuperset(profile.tests[test].runs)
                if was_whole or (is_one_for_one and was_measured):
                    del profile.tests[test]
        elif not new and store.whole.get(function) == CHANGING_IDS:
            del store.whole[function]


def _gone_after_one_run(profile: Profile, seen: Mapping[str, FoundTests]) -> dict[str, list[str]]:
    """By function, the parametrized tests that have samples of one run and were not found now."""
    gone = defaultdict(list)
    for test, timing in profile.tests.items():
        found = seen.get(file_of(test)) if test.endswith("]") else None
        if found and not found.holds(test) and len(set(timing.runs)) <= 1:
            gone[function_of(test)].append(test)
    return gone


def _new_by_function(profile: Profile, seen: Mapping[str, FoundTests]) -> dict[str, list[str]]:
    """For every function that the run has selected, its tests that the profile does not have."""
    new: dict[str, list[str]] = {}
    for found in seen.values():
        for test in found.selected:
            of_function = new.setdefault(function_of(test), [])
            if test not in profile.tests:
                of_function.append(test)
    return new


def forget_totals(profile: Profile, seen: Mapping[str, FoundTests]) -> None:
    """Drop the imported total of a file or class once all tests in it have samples of their own."""
    for found in seen.values():
        if found.partial:
            continue
        if any(test not in profile.tests for test in found.selected | found.deselected):
            continue
        for test in found.selected:
            for scope in scopes_of(test)[1:]:
                profile.tests.pop(scope, None)


def remember_selection(
    store: StoreContents,
    profile_name: str,
    key: str,
    arguments: list[str],
    seen: Mapping[str, FoundTests],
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
        entry = FileSelection(
            skipped=_names_within_file(test for test in found.selected if test in skipped)
        )
        if len(left_out) <= len(found.selected):
            entry.without = _names_within_file(left_out)
        else:
            entry.only = _names_within_file(found.selected)
        files[file] = entry
    selections[key] = Selection(serial, arguments, files)
    newest_first = sorted(selections, key=lambda name: -selections[name].run)
    for rank, name in enumerate(newest_first):
        if rank >= MAX_SELECTIONS or selections[name].run < store.runs[0].serial:
            del selections[name]


def count_misses(profile: Profile, seen: Mapping[str, FoundTests], roots: Collection[str]) -> None:
    """After a complete run, count a miss for each test that it has looked for in vain.

    A test is dropped at `MAX_MISSED`, unless another selection still runs it.
    """
    searched = folder_prefixes(roots)
    for test, timing in list(profile.tests.items()):
        file = file_of(test)
        if file in seen:
            if seen[file].holds(test):
                timing.missed = 0
                continue
        elif not file.startswith(searched):
            continue
        timing.missed = min(timing.missed + 1, MAX_MISSED)
        if timing.missed < MAX_MISSED:
            continue
        if not any(selection.selects(test) for selection in profile.selections.values()):
            del profile.tests[test]
    drop_unused(profile, keep=seen)


def folder_prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    """What the paths in these folders begin with. The folder "" is the root."""
    return tuple(f"{folder}/" if folder else "" for folder in folders)


def drop_unused(profile: Profile, *, keep: Iterable[str] = ()) -> None:
    """Drop the imports and fixtures that no test in the profile needs."""
    files = {*keep, *map(file_of, profile.tests)}
    profile.files = {file: timing for file, timing in profile.files.items() if file in files}
    used: set[str] = set()
    for timing in (*profile.tests.values(), *profile.files.values()):
        used.update(timing.uses)
    profile.shared = {key: timing for key, timing in profile.shared.items() if key in used}


def _names_within_file(tests: Iterable[str]) -> frozenset[str]:
    return frozenset(test.partition("::")[2] for test in tests)
