"""Carrying a test's history over to the name that it has since its operator was renamed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..ids import file_of, function_of
from ..maintenance import rename_in
from ..matching import match_tests, move
from ..store import Store
from ..upkeep import Seen
from .names import OperatorNames, load_names
from .respelling import Respeller, words_of

Moves = dict[str, str]
"""From the id that a test was recorded by to today's."""


def pair_renamed(gone: Iterable[str], new: Iterable[str], names: OperatorNames) -> Moves:
    """Pair ids that are no longer found with ids that have no history."""
    if not names.renames:
        return {}
    respell = Respeller(names).test
    recorded = {respell(test): test for test in sorted(gone)}
    wanted = {respell(test): test for test in sorted(new)}
    return {recorded[old]: wanted[key] for key, old in match_tests(recorded, wanted).items()}


@dataclass(frozen=True)
class Renames:
    """A project's operator names, and its checkout, which shows the tests that go by them."""

    names: OperatorNames = field(default_factory=OperatorNames)
    root: Path = Path()

    @classmethod
    def load(cls, root: Path) -> Renames:
        return cls(load_names(root), root)

    def follow_checkout(self, store: Store) -> None:
        if self.names.renames:
            _apply_moves(store, self.moves_in_checkout(store.tests()))

    def moves_in_checkout(self, tests: Iterable[str]) -> Moves:
        """What the files' names and text show, since a shard plans before it imports any."""
        if not self.names.renames:
            return {}
        respeller = Respeller(self.names)
        candidates = defaultdict(list)
        recorded = set(tests)
        for test in recorded:
            if respeller.test(test) != test:
                candidates[file_of(test)].append(test)
        moves = {}
        for old, held in candidates.items():
            file = old if os.path.isfile(self.root / old) else respeller.file(old)
            try:
                source = words_of((self.root / file).read_text(encoding="utf-8", errors="replace"))
            except (OSError, ValueError):
                continue
            for test in held:
                if (new := respeller.test(move(test, {old: file}), source)) not in recorded:
                    moves[test] = new
        return dict(sorted(moves.items()))

    def follow_run(self, store: Store, recorded: Collection[str], seen: Mapping[str, Seen]) -> None:
        """By what a run has shown, also of tests whose names are generated."""
        if not self.names.renames:
            return
        new = [test for file in seen.values() for test in file.selected if test not in recorded]
        if not new:
            return
        unseen = set(map(file_of, recorded)) - seen.keys()
        deleted = {f for f in unseen if f.endswith(".py") and not os.path.exists(self.root / f)}
        gone = (
            test
            for test in recorded
            if (file := file_of(test)) in deleted or (file in seen and not seen[file].holds(test))
        )
        respell = Respeller(self.names).test
        pairs = pair_renamed(gone, new, self.names).items()
        _apply_moves(store, {old: test for old, test in pairs if respell(old) == respell(test)})


def _apply_moves(store: Store, moves: Moves) -> None:
    if not moves:
        return
    staying = set(map(file_of, store.tests() - moves.keys()))
    files = {
        file_of(old): file_of(new) for old, new in moves.items() if file_of(old) not in staying
    }
    functions = {function_of(old): function_of(new) for old, new in moves.items()}

    def moved(name: str) -> str:
        return moves.get(name) or move(name, files)

    def moved_in(file: str, listed: frozenset[str]) -> frozenset[str]:
        return frozenset(moved(f"{file}::{name}").partition("::")[2] for name in listed)

    store.whole = {functions.get(key) or moved(key): why for key, why in store.whole.items()}
    for profile in store.profiles.values():
        for selection in profile.selections.values():
            for file, entry in selection.files.items():
                entry.only = entry.only and moved_in(file, entry.only)
                entry.without = moved_in(file, entry.without)
                entry.skipped = moved_in(file, entry.skipped)
        rename_in(profile, moved)
