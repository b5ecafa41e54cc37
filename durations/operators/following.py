"""Carrying a test's history over to the name that it has since its operator was renamed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..ids import file_of
from ..store.contents import StoreContents
from ..store.matching import match_tests, with_current_path
from ..updates.maintenance import deleted_files, move_tests
from ..updates.upkeep import FoundTests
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
    matches = match_tests(recorded, wanted)
    return {recorded[old_key]: wanted[new_key] for new_key, old_key in matches.items()}


@dataclass(frozen=True)
class Renames:
    """A project's operator names, and its checkout, which shows the tests that go by them."""

    names: OperatorNames = field(default_factory=OperatorNames)
    root: Path = Path()

    @classmethod
    def load(cls, root: Path) -> Renames:
        return cls(load_names(root), root)

    def follow_checkout(self, store: StoreContents) -> None:
        """Give the store's tests the ids that they have in the checkout."""
        if self.names.renames:
            move_tests(store, self.moves_in_checkout(store.tests()))

    def moves_in_checkout(self, tests: Iterable[str]) -> Moves:
        """The moves that the files' names and text show. A shard plans before it imports any."""
        if not self.names.renames:
            return {}
        respeller = Respeller(self.names)
        candidates = defaultdict(list)
        recorded = set(tests)
        for test in recorded:
            if respeller.test(test) != test:
                candidates[file_of(test)].append(test)
        moves = {}
        for old_file, tests_of_file in candidates.items():
            file = old_file if os.path.isfile(self.root / old_file) else respeller.file(old_file)
            try:
                words = words_of((self.root / file).read_text(encoding="utf-8", errors="replace"))
            except (OSError, ValueError):
                continue
            for test in tests_of_file:
                new = respeller.test(with_current_path(test, {old_file: file}), words)
                if new not in recorded:
                    moves[test] = new
        return dict(sorted(moves.items()))

    def moves_in_run(self, recorded: Collection[str], seen: Mapping[str, FoundTests]) -> Moves:
        """The moves that a run has shown, also of tests whose names are generated."""
        if not self.names.renames:
            return {}
        new = []
        for found in seen.values():
            new += [test for test in found.selected if test not in recorded]
        if not new:
            return {}
        pairs = pair_renamed(self._gone(recorded, seen), new, self.names)
        # These moves are saved, so a match by a moved root or a bare name is not enough.
        respell = Respeller(self.names).test
        return {old: test for old, test in pairs.items() if respell(old) == respell(test)}

    def _gone(self, recorded: Collection[str], seen: Mapping[str, FoundTests]) -> list[str]:
        """The recorded tests whose file is deleted, or was imported and no longer holds them."""
        unseen = set(map(file_of, recorded)) - seen.keys()
        deleted = deleted_files(unseen, self.root)
        gone = []
        for test in recorded:
            file = file_of(test)
            if file in deleted or (file in seen and not seen[file].holds(test)):
                gone.append(test)
        return gone
