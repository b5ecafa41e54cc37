"""Changes to the store that a user asks for: dropping tests or a profile, and following a move."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from pathlib import Path

from ..errors import ShardctlError, quote
from ..ids import file_of, function_of, scopes_of, variant_of
from ..store.contents import Profile, StoreContents, Timing
from ..store.matching import match_files, match_tests, with_current_path
from .upkeep import drop_unused


def check_profile(store: StoreContents, name: str | None) -> None:
    if name is not None and name not in store.profiles:
        raise ShardctlError(
            f"the store has no profile {quote(name)}",
            hint=f"it has {', '.join(map(quote, sorted(store.profiles))) or 'none yet'}",
        )


def drop_profile(store: StoreContents, name: str) -> None:
    del store.profiles[name]
    if name == store.default_profile and store.profiles:
        store.default_profile = max(
            store.profiles, key=lambda other: len(store.profiles[other].tests)
        )


def find_gone(
    store: StoreContents,
    profile_name: str,
    tests: Collection[str],
    files: Collection[str],
    root: Path,
    *,
    spare: Callable[[str], bool] = lambda _: False,
) -> dict[str, list[str]]:
    """The tests that no longer exist by profile, given what pytest collects here.

    Other profiles lose only the tests of deleted files: their hardware may collect other ids.
    `spare` tells the tests of another suite, which are not expected here.
    """
    dropped = {}
    recognised = False
    for name, profile in store.profiles.items():
        paths = match_files(map(file_of, profile.tests), {*files, *map(file_of, tests)})
        if paths:
            recognised = True
        unmatched = set(map(file_of, profile.tests)) - paths.keys()
        deleted = deleted_files(unmatched, root)
        gone = {test for test in profile.tests if file_of(test) in deleted}
        if name == profile_name:
            gone |= _uncollected(profile, tests, paths)
        gone = {test for test in gone if not spare(test)}
        if gone:
            dropped[name] = sorted(gone)
    if dropped and not recognised:
        raise ShardctlError(
            "pytest finds none of the store's files here, so nothing was pruned",
            hint="run this in the store's project; after a move, use `shardctl store rename`",
        )
    return dropped


def deleted_files(files: Iterable[str], root: Path) -> set[str]:
    """The Python files among these that the checkout lacks. Other names may be no files at all."""
    return {file for file in files if file.endswith(".py") and not os.path.exists(root / file)}


def drop_tests(store: StoreContents, dropped: Mapping[str, list[str]]) -> None:
    """Drop tests, given by profile. Those that the store does not have are passed over."""
    for name in dropped.keys() & store.profiles.keys():
        _drop(store.profiles[name], dropped[name])
    touched = _all_scopes(chain.from_iterable(dropped.values()))
    emptied = touched - _all_scopes(store.tests())
    store.whole = {key: reason for key, reason in store.whole.items() if key not in emptied}


def _all_scopes(tests: Iterable[str]) -> set[str]:
    return set(chain.from_iterable(map(scopes_of, tests)))


def _uncollected(profile: Profile, tests: Collection[str], paths: dict[str, str]) -> set[str]:
    """The recorded tests that their file no longer holds, given the collected `tests`."""
    matched = set(match_tests(profile.tests, tests).values())
    classes_and_files: set[str] = set()
    variants = set()
    for test in tests:
        classes_and_files.update(scopes_of(test)[1:])
        if variant := variant_of(test):
            variants.add((file_of(test), variant))
    uncollected = set()
    for name in profile.tests.keys() - matched:
        file = paths.get(file_of(name))
        if file not in classes_and_files:
            continue  # A file that yields no test may only be skipped on this machine.
        is_total = with_current_path(name, paths) in classes_and_files
        is_for_other_hardware = (file, variant_of(name)) in variants
        if not is_total and not is_for_other_hardware:
            uncollected.add(name)
    return uncollected


def _drop(profile: Profile, tests: list[str]) -> None:
    emptied = set(map(file_of, tests))
    for test in tests:
        profile.tests.pop(test, None)
    emptied -= set(map(file_of, profile.tests))
    for selection in profile.selections.values():
        selection.files = {
            file: entry for file, entry in selection.files.items() if file not in emptied
        }
    drop_unused(profile, keep=profile.files.keys() - emptied)


def count_renamed(store: StoreContents, old: str, new: str) -> int:
    """How many tests a move would rename. A move that renames none is a mistake."""
    moved = mover(old, new)
    renamed = {test for test in store.tests() if moved(test) != test}
    if not renamed:
        top_folders: Counter[str] = Counter()
        for profile in store.profiles.values():
            top_folders.update(file_of(test).split("/")[0] for test in profile.tests)
        commonest = ", ".join(quote(folder, 60) for folder, _ in top_folders.most_common(3))
        raise ShardctlError(
            f"no test in the store would move from {quote(old)} to {quote(new)}",
            hint="give whole folder or file names; the store's paths begin with "
            + (commonest or "nothing yet"),
        )
    return len(renamed)


def rename(store: StoreContents, moved: Callable[[str], str]) -> None:
    """Give every name in the store the form that `moved` gives it."""
    store.whole = {moved(key): reason for key, reason in store.whole.items()}
    store.entangled = sorted(set(map(moved, store.entangled)))
    for profile in store.profiles.values():
        _rename_in(profile, moved)


def _normalised(text: str) -> str:
    """A path or id that a user has typed, as pytest writes it. The root becomes ""."""
    path, separator, rest = text.partition("::")
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    leading_slash = "/" if path.startswith("/") else ""
    return (leading_slash + "/".join(parts) + separator + rest).removesuffix("::")


def mover(old: str, new: str) -> Callable[[str], str]:
    """What becomes of a name when a folder, file or class moves; ``.`` is the root."""
    old = _normalised(old)
    new = _normalised(new)

    def moved(name: str) -> str:
        if not old:
            is_path = "::" in name or name.endswith(".py")
            return f"{new}/{name}" if new and is_path else name
        if not new:
            return name.removeprefix(f"{old}/")
        is_inside = name == old or name.startswith((f"{old}/", f"{old}::", f"{old}["))
        return new + name[len(old) :] if is_inside else name

    return moved


def move_tests(store: StoreContents, moves: Mapping[str, str]) -> None:
    """Give single tests new ids. Their files follow where no other test stays."""
    if not moves:
        return
    staying = set(map(file_of, store.tests() - moves.keys()))
    files = {
        file_of(old): file_of(new) for old, new in moves.items() if file_of(old) not in staying
    }
    functions = {function_of(old): function_of(new) for old, new in moves.items()}

    def moved(name: str) -> str:
        return moves.get(name) or with_current_path(name, files)

    def moved_in(file: str, listed: frozenset[str]) -> frozenset[str]:
        return frozenset(moved(f"{file}::{name}").partition("::")[2] for name in listed)

    store.whole = {functions.get(key) or moved(key): reason for key, reason in store.whole.items()}
    for profile in store.profiles.values():
        for selection in profile.selections.values():
            for file, entry in selection.files.items():
                if entry.only:
                    entry.only = moved_in(file, entry.only)
                entry.without = moved_in(file, entry.without)
                entry.skipped = moved_in(file, entry.skipped)
        _rename_in(profile, moved)


def _rename_in(profile: Profile, moved: Callable[[str], str]) -> None:
    def moved_key(key: str) -> str:
        scope, _, place = key.partition(":")
        # Libraries and the fixtures of plugins have no place in the checkout.
        if scope == "library" or place.startswith("::"):
            return key
        return f"{scope}:{moved(place)}"

    profile.tests = _rekeyed(profile.tests, moved)
    profile.files = _rekeyed(profile.files, moved)
    profile.shared = _rekeyed(profile.shared, moved_key)
    for timing in (*profile.tests.values(), *profile.files.values()):
        timing.uses = tuple(dict.fromkeys(map(moved_key, timing.uses)))
    for selection in profile.selections.values():
        # Where a run has seen the new path already, what it found there is the later news.
        entries = sorted(selection.files.items(), key=lambda pair: moved(pair[0]) == pair[0])
        selection.files = {moved(file): entry for file, entry in entries}


def _rekeyed(timings: dict[str, Timing], moved: Callable[[str], str]) -> dict[str, Timing]:
    """Timings under their new keys. Where a new key has samples already, they are joined."""
    result = {key: timing for key, timing in timings.items() if moved(key) == key}
    for key, timing in timings.items():
        new_key = moved(key)
        if new_key == key:
            continue
        timing.missed = 0
        present = result.setdefault(new_key, timing)
        if present is not timing:
            for seconds, run, outcome in zip(
                timing.seconds, timing.runs, timing.outcomes, strict=True
            ):
                present.add(seconds, run, outcome)
    return result
