"""What no plan can beat, and why."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from dataclasses import dataclass

from ...durations.ids import file_of
from ...durations.units import show_count
from .pieces import Layout, Piece, show_microseconds


@dataclass(frozen=True)
class Bound:
    """A load that the slowest shard of any plan has at least, and the reason in words."""

    load: int
    """In microseconds, without start-up."""
    reason: str
    enough: int | None = None
    """If one test or the like limits the plan: the number of shards beyond which none gains."""


def total_work(layout: Layout) -> int:
    """All tests, and each import and fixture once."""
    keys = {key for piece in layout.pieces for key in piece.keys}
    return layout.total + layout.cost(keys)


def lower_bound(layout: Layout, count: int) -> Bound:
    """The highest of three bounds: an even share, the longest atom, and long atoms that meet.

    An *atom* is a piece that cannot be cut.
    """
    common = _common_cost(layout) if count > 1 else 0
    divisible = total_work(layout) - common
    bound = _even_share(divisible, common, count)
    atoms = list(layout.long_atoms(bound.load // 4))
    if not atoms:
        return bound

    longest = max(atoms, key=lambda atom: (layout.load_alone(atom), atom.ranges))
    alone = layout.load_alone(longest)
    if alone >= bound.load and count > 1:
        room = alone - common
        enough = max(math.ceil(divisible / room), _shards_to_hold(atoms, room))
        bound = Bound(alone, _reason_for_atom(layout, longest, enough), enough)

    # Of the k * count + 1 longest, some shard gets k + 1: at best the shortest of them.
    times = sorted((atom.own for atom in atoms), reverse=True)
    for k in range(1, (len(times) - 1) // count + 1):
        crowded = sum(times[k * count - k : k * count + 1])
        if crowded > bound.load:
            reason = f"some shard must run {k + 1} of the {k * count + 1} longest tests"
            bound = Bound(crowded, reason, bound.enough)
    return bound


def _even_share(divisible: int, common: int, count: int) -> Bound:
    share = (divisible + count - 1) // count  # Rounded up.
    reason = (
        f"{show_microseconds(divisible)} of work, shared evenly by {show_count(count, 'shard')}"
    )
    if common:
        reason += f", and {show_microseconds(common)} of imports in each"
    return Bound(common + share, reason)


def _shards_to_hold(atoms: list[Piece], room: int) -> int:
    """Count shards by best fit. Long tests leave gaps, so they can need more than their sum."""
    long_times = [atom.own for atom in atoms if atom.own > room // 4]
    gaps: list[int] = []  # The room that is left in each shard, the smallest first.
    for time in sorted(long_times, reverse=True):
        index = bisect_left(gaps, time)
        gap = gaps.pop(index) if index < len(gaps) else room
        insort(gaps, gap - time)
    return len(gaps)


def _common_cost(layout: Layout) -> int:
    """What every file needs, which no shard can avoid."""
    if not layout.files:
        return 0
    files = [file_of(layout.tests[start]) for start, _ in layout.files]
    keys_of_files = [set(layout.suite.uses.get(file, ())) for file in files]
    return layout.cost(set.intersection(*keys_of_files))


def _reason_for_atom(layout: Layout, atom: Piece, enough: int) -> str:
    kind, name = _describe(layout, atom)
    verb = "gains" if enough == 1 else "gain"
    shards = show_count(enough, "shard")
    return f"one {kind} takes {_time_of(layout, atom)}: more than {shards} {verb} nothing ({name})"


def _time_of(layout: Layout, atom: Piece) -> str:
    """A slow import or fixture must not pass for a slow test."""
    own = show_microseconds(atom.own)
    alone = show_microseconds(layout.load_alone(atom))
    if layout.is_whole_suite(atom) or own == alone:
        return alone
    return f"{own}, and its imports and fixtures {show_microseconds(layout.cost(atom.keys))}"


def _describe(layout: Layout, atom: Piece) -> tuple[str, str]:
    """What kind of thing an atom is, and its name."""
    start, end = atom.ranges[0]
    first = layout.tests[start]
    if layout.is_whole_suite(atom):
        return "import of all files", "the first shard checks the others by it"
    if atom.tied:
        groups = map(layout.suite.groups.get, layout.tests_of(atom))
        return "group", next(filter(None, groups), first)
    if first in layout.stand_ins or (layout.keep == "file" and end - start > 1):
        return "file", file_of(first)
    if end - start == 1:
        return "test", first
    kind = "class" if layout.keep == "class" else "function that cannot be cut"
    return kind, f"from {first}"
