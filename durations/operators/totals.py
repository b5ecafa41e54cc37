"""Benchmarks summed by model or operator, and two of them side by side."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from .names import OperatorNames
from .records import OpRow

Row = dict[str, Any]

FIGURES = ("forward_ms", "backward_ms", "memory_bytes")

_KEYWORD = re.compile(r", (?='\w+': )")


def by_model(rows: Sequence[OpRow]) -> list[Row]:
    """Add up each model's calls. Each counts as often as the model makes it."""
    groups = defaultdict(list)
    for row in rows:
        for model, count in row.models.items():
            groups[model].append((row, count))
    return _totals("model", groups)


def by_operator(rows: Sequence[OpRow], names: OperatorNames) -> list[Row]:
    """Add up each operator's rows. The time of a gradient is its operator's backward time."""
    groups = defaultdict(list)
    for row in rows:
        if forward := names.forward_of(row.operator):
            gradient = OpRow(forward, row.inputs, None, row.forward_ms, row.memory_bytes)
            groups[forward].append((gradient, 1))
        else:
            groups[names.renamed(row.operator)].append((row, 1))
    return _totals("operator", groups)


def side_by_side(first: Sequence[Row], second: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """The first's figures, the second's as ``other_...``, and each ``..._ratio`` of the two."""
    ours = _keyed(first, keys)
    theirs = _keyed(second, keys)
    pairs = []
    for key, either in (theirs | ours).items():
        pair = {name: either[name] for name in keys}
        for figure in FIGURES:
            own = ours.get(key, {}).get(figure)
            other = theirs.get(key, {}).get(figure)
            ratio = other / own if own and other is not None else None
            quantity, _unit = figure.split("_")
            pair[figure] = own
            pair[f"other_{figure}"] = other
            pair[f"{quantity}_ratio"] = ratio
        pairs.append(pair)
    return sorted(pairs, key=lambda pair: -(pair["forward_ratio"] or 0))


def _keyed(rows: Sequence[Row], keys: Sequence[str]) -> dict[object, Row]:
    """Index rows by their `keys`, and by a number, since opperf may list the same inputs twice."""
    seen: Counter[object] = Counter()
    keyed: dict[object, Row] = {}
    for row in rows:
        key = tuple(_in_one_order(row[name]) for name in keys)
        seen[key] += 1
        keyed[key, seen[key]] = row
    return keyed


def _in_one_order(text: str) -> str:
    """Sort the keywords of a row's inputs, which opperf lists in any order."""
    return str(sorted(_KEYWORD.split(text[1:-1]))) if text.startswith("{") else text


def _totals(key: str, groups: dict[str, list[tuple[OpRow, int]]]) -> list[Row]:
    """One row for each group of rows and their counts, the slowest first."""
    totals: list[Row] = []
    for name, members in sorted(groups.items()):
        memories = [row.memory_bytes for row, _ in members if row.memory_bytes is not None]
        total = {
            key: name,
            "calls": sum(count for _, count in members),
            "forward_ms": _sum((row.forward_ms, count) for row, count in members),
            "backward_ms": _sum((row.backward_ms, count) for row, count in members),
            "memory_bytes": max(memories, default=None),
        }
        totals.append(total)
    return sorted(totals, key=lambda total: -(total["forward_ms"] or 0))


def _sum(terms: Iterable[tuple[float | None, int]]) -> float | None:
    """The sum of the values times their counts; None if no value is known."""
    known = [value * count for value, count in terms if value is not None]
    return math.fsum(known) if known else None
