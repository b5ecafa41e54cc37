"""Carrying a test's history over to the name that it has since its operator was renamed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..ids import file_of
from ..store.contents import StoreContents
from ..store.matching import match_tests, move
from ..updates.maintenance import move_tests
from ..updates.upkeep import Seen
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

    def follow_checkout(self, store: StoreContents) -> None:
        if self.names.renames:
            move_tests(store, self.moves_in_checkout(store.tests()))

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

    def moves_in_run(self, recorded: Collection[str], seen: Mapping[str, Seen]) -> Moves:
        """By what a run has shown, also of tests whose names are generated."""
        if not self.names.renames:
            return {}
        new = [test for file in seen.values() for test in file.selected if test not in recorded]
        if not new:
            return {}
        unseen = set(map(file_of, recorded)) - seen.keys()
        deleted = {f for f in unseen if f.endswith(".py") and not os.path.exists(self.root / f)}
        gone = (
            test
            for test in recorded
            if (file := file_of(test)) in deleted or (file in seen and not seen[file].holds(test))
        )
        respell = Respeller(self.names).test
        pairs = pair_renamed(gone, new, self.names).items()
        return {old: test for old, test in pairs if respell(old) == respell(test)}
