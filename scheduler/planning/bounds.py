"""What no plan can beat, and why."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from dataclasses import dataclass

from ...durations.ids import file_of
from ...durations.units import show_count, show_seconds
from .pieces import MICROSECONDS, Layout, Piece


@dataclass(frozen=True)
class Bound:
    load: int
    """In microseconds, without start-up."""
    reason: str
    enough: int | None = None
    """If one test or the like limits the plan: the number of shards beyond which none gains."""


def total_work(layout: Layout) -> int:
    """All tests, and each import and fixture once."""
    return layout.before[-1] + layout.cost({key for piece in layout.pieces for key in piece.keys})


def lower_bound(layout: Layout, count: int) -> Bound:
    total = total_work(layout)
    common = _common_cost(layout) if count > 1 else 0
    even = common - (common - total) // count
    reason = f"{_show(total - common)} of work, shared evenly by {show_count(count, 'shard')}"
    bound = Bound(even, f"{reason}, and {_show(common)} of imports in each" if common else reason)
    atoms = list(layout.long_atoms(even // 4))
    if not atoms:
        return bound
    longest = max(atoms, key=lambda atom: (atom.own + layout.cost(atom.keys), atom.ranges))
    alone = longest.own + layout.cost(longest.keys)
    if alone >= bound.load and count > 1:
        room = alone - common
        enough = max(math.ceil((total - common) / room), _shards_to_hold(atoms, room))
        gain = f"more than {show_count(enough, 'shard')} {'gains' if enough == 1 else 'gain'}"
        kind, name = _describe(layout, longest)
        takes = _time_of(layout, longest, alone)
        bound = Bound(alone, f"one {kind} takes {takes}: {gain} nothing ({name})", enough)
    # Of the k * count + 1 longest, some shard gets k + 1: at best the shortest of them.
    owns = sorted((atom.own for atom in atoms), reverse=True)
    for k in range(1, (len(owns) - 1) // count + 1):
        crowded = sum(owns[k * count - k : k * count + 1])
        if crowded > bound.load:
            reason = f"some shard must run {k + 1} of the {k * count + 1} longest tests"
            bound = Bound(crowded, reason, bound.enough)
    return bound


def _shards_to_hold(atoms: list[Piece], room: int) -> int:
    """By best fit. Long tests leave gaps, so they can need more shards than their sum does."""
    gaps: list[int] = []
    for own in sorted((atom.own for atom in atoms if atom.own > room // 4), reverse=True):
        at = bisect_left(gaps, own)
        gap = gaps.pop(at) if at < len(gaps) else room
        insort(gaps, gap - own)
    return len(gaps)


def _common_cost(layout: Layout) -> int:
    """What every file needs, which no shard can avoid."""
    needs = [set(layout.suite.uses.get(file_of(layout.tests[at]), ())) for at, _ in layout.files]
    return layout.cost(set.intersection(*needs)) if needs else 0


def _time_of(layout: Layout, atom: Piece, alone: int) -> str:
    """A slow import or fixture must not pass for a slow test."""
    if layout.is_whole_suite(atom) or _show(atom.own) == _show(alone):
        return _show(alone)
    return f"{_show(atom.own)}, and its imports and fixtures {_show(alone - atom.own)}"


def _describe(layout: Layout, atom: Piece) -> tuple[str, str]:
    start, end = atom.ranges[0]
    first = layout.tests[start]
    if layout.is_whole_suite(atom):
        return "import of all files", "the first shard checks the others by it"
    if atom.tied:
        members = (test for low, high in atom.ranges for test in layout.tests[low:high])
        return "group", next(filter(None, map(layout.suite.groups.get, members)), first)
    if first in layout.stand_ins or (layout.keep == "file" and end - start > 1):
        return "file", file_of(first)
    if end - start == 1:
        return "test", first
    return "class" if layout.keep == "class" else "function that cannot be cut", f"from {first}"


def _show(microseconds: int) -> str:
    return show_seconds(microseconds / MICROSECONDS)
