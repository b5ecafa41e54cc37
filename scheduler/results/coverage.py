"""Joining the shards' coverage, and holding it against the suite's gate."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .events import Covered, FileCoverage


@dataclass(frozen=True)
class JoinedCoverage:
    """The coverage of all shards together, with the strictest gate that any of them has."""

    percent: float
    fail_under: float
    precision: int
    missed: dict[str, int]
    """For each file with any, how many statements and branches no shard has run."""

    @property
    def is_too_low(self) -> bool:
        """As coverage.py decides it: the total is rounded, but never up to 100."""
        if self.fail_under == 100:
            return self.percent < 100
        return round(self.percent, self.precision) < self.fail_under


def join_coverage(parts: Iterable[Covered]) -> JoinedCoverage | None:
    """A statement or branch is missed if every shard that has measured its file has missed it."""
    parts = list(parts)
    if not parts:
        return None
    measured: dict[str, list[FileCoverage]] = {}
    for part in parts:
        for file, coverage in part.files.items():
            measured.setdefault(file, []).append(coverage)

    total = 0
    missed = {}
    for file, coverages in measured.items():
        total += max(coverage.total for coverage in coverages)
        missed_count = _missed_by_all(coverages)
        if missed_count:
            missed[file] = missed_count
    if total:
        percent = 100 * (total - sum(missed.values())) / total
    elif measured:  # As in pytest-cov, empty files are covered in full.
        percent = 100.0
    else:
        percent = 0.0
    strictest = max(parts, key=lambda part: part.fail_under)
    return JoinedCoverage(percent, strictest.fail_under, strictest.precision, missed)


def line_set(lines: Iterable[int]) -> bytes:
    """Line numbers as one bit each. That keeps logs small, as each shard misses most lines."""
    bits = sum(1 << line for line in set(lines))
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


def _missed_by_all(measured: list[FileCoverage]) -> int:
    lines = -1  # Every bit is set.
    branches = set(measured[0].missed_branches)
    for coverage in measured:
        lines &= int.from_bytes(coverage.missed_lines, "little")
        branches.intersection_update(coverage.missed_branches)
    return lines.bit_count() + len(branches)
