"""The cost model for unlike runners: each piece of a suite has a time on each runner.

Runners are numbered in the order of `MixedLayout.runners`. Times are whole microseconds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...durations.ids import file_of
from .eligibility import MixedSuite, Unit
from .pieces import MICROSECONDS, WORTH_A_COST, Piece

_MOST_PIECES = 3000
"""Finer pieces balance no better, and `--target` packs them dozens of times."""
_LEAST_PIECES_A_SHARD = 8
"""Even a file that is expensive to import is cut this fine, or nothing could even the shards."""

_Kind = tuple[str, tuple[int, ...]]
"""A file and some runners. Only atoms of one kind are joined."""


@dataclass(frozen=True, eq=False)
class MixedPiece:
    """Tests that the packing moves as one, on any of several runners."""

    tests: list[str]
    on: dict[int, Piece]
    """For each runner that may have it: its time, shared by the workers, and what it needs."""
    floor: dict[int, int]
    """For those runners, the least time of any shard that has it. One worker runs a unit."""


class MixedLayout:
    """A suite's atoms, and its fixed costs as lists with an entry for each runner."""

    def __init__(self, mixed: MixedSuite, units: list[Unit]) -> None:
        self.runners = list(mixed.suites)
        self.suites = list(mixed.suites.values())
        self.costs = [_in_microseconds(suite.costs) for suite in self.suites]
        self.startup = [round(suite.startup * MICROSECONDS) for suite in self.suites]
        self.imports = [frozenset(suite.all_imports()) for suite in self.suites]
        """The keys of the imports that each runner's first shard loads."""
        self.atoms = [self._atom(unit) for unit in units]
        """The pieces that cannot be cut."""

    def cost(self, runner: int, keys: frozenset[str]) -> int:
        return sum(self.costs[runner][key] for key in keys)

    def cost_of_all_imports(self, runner: int) -> int:
        return self.cost(runner, self.imports[runner])

    def cuttings(self, shards: int, weights: Sequence[float]) -> list[list[MixedPiece]]:
        """The ways to cut the suite that are worth packing.

        Parting a file's tests by their best runner saves test time, and keeping neighbours together
        saves imports and fixtures. Only a packing shows which saves more.
        """

        def by_file(atom: MixedPiece) -> _Kind:
            return file_of(atom.tests[0]), tuple(atom.on)

        def by_best_runner(atom: MixedPiece) -> _Kind:
            best = min(atom.on, key=lambda runner: weights[runner] * atom.on[runner].own)
            return file_of(atom.tests[0]), (*atom.on, best)

        together = _stretches(self.atoms, by_file)
        parted = _stretches(self.atoms, by_best_runner)
        ways = [together] if len(parted) == len(together) else [together, parted]
        return [self._pieces(stretches, shards) for stretches in ways]

    def _pieces(self, stretches: list[list[MixedPiece]], shards: int) -> list[MixedPiece]:
        """The atoms, joined within a stretch until they are worth their file's import."""
        total = sum(map(least_time, self.atoms))
        finest = total // max(_MOST_PIECES, _LEAST_PIECES_A_SHARD * shards)
        coarsest = total // (_LEAST_PIECES_A_SHARD * shards)
        # A stretch's costs are judged by its first atom, on that atom's first runner.
        users: Counter[str] = Counter()
        for atoms in stretches:
            _, first = _on_first_runner(atoms[0])
            users.update(first.keys)
        pieces = []
        for atoms in stretches:
            runner, first = _on_first_runner(atoms[0])
            # What many files need, every shard loads anyway.
            private_keys = frozenset(key for key in first.keys if users[key] <= shards)
            private = self.cost(runner, private_keys)
            private += round(self.suites[runner].assumed_import * MICROSECONDS)
            size = max(finest, min(private * WORTH_A_COST, coarsest))
            pieces += _in_parts(atoms, size)
        return pieces

    def _atom(self, unit: Unit) -> MixedPiece:
        on = {}
        floor = {}
        for index, runner in enumerate(self.runners):
            if runner not in unit.runners:
                continue
            suite = self.suites[index]
            own = sum(round(suite.seconds[test] * MICROSECONDS) for test in unit.tests)
            keys = frozenset(key for test in unit.tests for key in suite.costs_of(test))
            # At least a microsecond, so that tests of no measurable length are spread as well.
            on[index] = Piece((), own // runner.workers or 1, keys)
            floor[index] = self.startup[index] + self.cost(index, keys) + own
        return MixedPiece(unit.tests, on, floor)


def _in_microseconds(seconds: dict[str, float]) -> dict[str, int]:
    return {key: round(value * MICROSECONDS) for key, value in seconds.items()}


def least_time(piece: MixedPiece) -> int:
    """The piece's own time on the runner where that is shortest."""
    return min(on_runner.own for on_runner in piece.on.values())


def _on_first_runner(piece: MixedPiece) -> tuple[int, Piece]:
    return next(iter(piece.on.items()))


def _stretches(
    atoms: list[MixedPiece], kind: Callable[[MixedPiece], _Kind]
) -> list[list[MixedPiece]]:
    """The atoms of each kind, in their order."""
    stretches: dict[_Kind, list[MixedPiece]] = {}
    for atom in atoms:
        stretches.setdefault(kind(atom), []).append(atom)
    return list(stretches.values())


def _in_parts(atoms: list[MixedPiece], size: int) -> list[MixedPiece]:
    """Join neighbouring atoms into pieces of up to `size`."""
    parts: list[list[MixedPiece]] = []
    filled = 0
    for atom in atoms:
        if not parts or filled + least_time(atom) > size:
            parts.append([])
            filled = 0
        parts[-1].append(atom)
        filled += least_time(atom)
    return list(map(_joined, parts))


def _joined(atoms: list[MixedPiece]) -> MixedPiece:
    if len(atoms) == 1:
        return atoms[0]
    on = {}
    floor = {}
    for runner in atoms[0].on:
        keys = frozenset(key for atom in atoms for key in atom.on[runner].keys)
        on[runner] = Piece((), sum(atom.on[runner].own for atom in atoms), keys)
        floor[runner] = max(atom.floor[runner] for atom in atoms)
    return MixedPiece([test for atom in atoms for test in atom.tests], on, floor)
