"""Joining two stores that have grown apart, so that a sample which both hold counts once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ..errors import ShardctlError
from ..files import read_utf8
from ..store.contents import MAX_RUNS, Profile, RunRecord, StoreContents, Timing
from ..store.store_file import as_store, parse_durations

_FORGOTTEN = 0
"""The serial of samples whose run has left `StoreContents.runs`."""

_MARKER = re.compile(rb"([<|=>])\1{6,}(?:\s|$)")
_MAY_FOLLOW = {b">": b"<", b"<": b"|=", b"|": b"=", b"=": b">"}

_Sample = tuple[int, float, str]
_Serials = Mapping[int, int]


def has_conflict(data: bytes) -> bool:
    return data.startswith(b"<<<<<<<") or b"\n<<<<<<<" in data


def read_joined(path: Path) -> StoreContents:
    """The store in a file; if git has left a conflict in it, both sides joined."""
    data = read_utf8(path)
    if not has_conflict(data):
        return _parse(data, path)
    ours, theirs = (_parse(side, path) for side in _sides(data, path))
    return join(ours, theirs, conflict=True)


def join(ours: StoreContents, theirs: StoreContents, *, conflict: bool = False) -> StoreContents:
    """`conflict` says that both come from one file, in which git has merged what it could."""
    runs, serials = _join_runs(ours, theirs)
    joiner = _Joiner(serials, conflict)
    dropped = [run.time for run in runs[:-MAX_RUNS] if run.source is None]
    empty = not any(profile.tests for profile in ours.profiles.values())
    return StoreContents(
        default_profile=(theirs if empty else ours).default_profile,
        horizon=max(ours.horizon, theirs.horizon, *dropped),
        runs=runs[-MAX_RUNS:],
        whole={**theirs.whole, **ours.whole},
        entangled=sorted({*ours.entangled, *theirs.entangled}),
        unserved={**theirs.unserved, **ours.unserved},
        suites={**theirs.suites, **ours.suites},
        profiles={
            name: joiner.profile(*(side.profiles.get(name, Profile()) for side in (ours, theirs)))
            for name in sorted({*ours.profiles, *theirs.profiles})
        },
    )


def _parse(data: bytes, path: Path) -> StoreContents:
    return as_store(parse_durations(data, path), path)


def _sides(data: bytes, path: Path) -> tuple[bytes, bytes]:
    ours, theirs = [], []
    section = b">"
    for number, line in enumerate(data.splitlines(keepends=True), 1):
        if marker := _MARKER.match(line):
            if marker[1] not in _MAY_FOLLOW[section]:
                raise _bad_markers(f"{path}: line {number}")
            section = marker[1]
        # Blank lines in place of the others keep the line numbers in errors true.
        ours.append(line if not marker and section in b"<>" else b"\n")
        theirs.append(line if not marker and section in b"=>" else b"\n")
    if section != b">":
        raise _bad_markers(str(path))
    return b"".join(ours), b"".join(theirs)


def _bad_markers(place: str) -> ShardctlError:
    return ShardctlError(
        f"{place}: the conflict markers are incomplete",
        hint="bring them back with `git checkout --merge FILE`",
    )


@dataclass
class _Run:
    """One run, as each side has recorded it."""

    record: RunRecord
    order: float
    serials: list[tuple[int, int]] = field(default_factory=list)
    """``(side, serial)``"""

    def is_same(self, other: RunRecord) -> bool:
        mine = self.record
        if mine.writers or other.writers:
            return not mine.writers.keys().isdisjoint(other.writers)
        return (mine.id, mine.time, mine.source) == (other.id, other.time, other.source)

    def absorb(self, other: _Run) -> None:
        writers = self.record.writers
        for writer, count in other.record.writers.items():
            writers[writer] = max(count, writers.get(writer, 0))
        self.order = min(self.order, other.order)
        self.serials += other.serials


def _join_runs(*stores: StoreContents) -> tuple[list[RunRecord], list[_Serials]]:
    """The runs of all sides in order of time, and each side's new serials by its old ones."""
    runs: list[_Run] = []
    for side, store in enumerate(stores):
        order = 0.0
        for record in store.runs:
            order = max(order, record.time)  # Whatever the clocks said, a side keeps its order.
            run = _Run(
                replace(record, writers=dict(record.writers)), order, [(side, record.serial)]
            )
            same = [other for other in runs if other.is_same(record)]
            for other in [*same, run][1:]:
                same[0].absorb(other)
            runs = [r for r in runs if r not in same[1:]] if same else [*runs, run]
    runs.sort(key=lambda run: run.order)
    # Starting where the first side does leaves most lines of its file as they were.
    first = next((max(store.runs[0].serial, 1) for store in stores if store.runs), 1)
    serials: list[dict[int, int]] = [{} for _ in stores]
    for serial, run in enumerate(runs, first):
        run.record.serial = serial
        for side, old in run.serials:
            serials[side][old] = serial
    return [run.record for run in runs], list(serials)


@dataclass
class _Joiner:
    serials: list[_Serials]
    conflict: bool

    def profile(self, ours: Profile, theirs: Profile) -> Profile:
        selections = [
            (key, replace(selection, run=serials.get(selection.run, _FORGOTTEN)))
            for side, serials in zip((ours, theirs), self.serials, strict=True)
            for key, selection in side.selections.items()
        ]
        started = ours.startup or theirs.startup
        return Profile(
            startup=self._timing(ours.startup, theirs.startup) if started else None,
            files=self._timings(ours.files, theirs.files),
            shared=self._timings(ours.shared, theirs.shared),
            selections=dict(sorted(selections, key=lambda pair: pair[1].run)),
            tests=self._timings(ours.tests, theirs.tests),
        )

    def _timings(self, ours: dict[str, Timing], theirs: dict[str, Timing]) -> dict[str, Timing]:
        return {key: self._timing(ours.get(key), theirs.get(key)) for key in {**ours, **theirs}}

    def _timing(self, ours: Timing | None, theirs: Timing | None) -> Timing:
        sides = [
            (timing, _samples(timing, serials))
            for timing, serials in zip((ours, theirs), self.serials, strict=True)
            if timing is not None
        ]
        if self.conflict and ours == theirs:
            # git took this line from one side, and only that side's serials apply to it.
            sides = [min(sides, key=lambda side: sum(s[0] == _FORGOTTEN for s in side[1]))]
        newest, _ = max(sides, key=lambda side: max((s[0] for s in side[1]), default=0))
        joined = Timing(uses=newest.uses, group=newest.group, gpu_memory=newest.gpu_memory)
        joined.memory = newest.memory
        joined.compile_seconds = newest.compile_seconds
        for serial, seconds, outcome in _union(sides[0][1], sides[-1][1]):
            joined.add(seconds, serial, outcome)
        joined.missed = min(timing.missed for timing, _ in sides)
        return joined


def _samples(timing: Timing, serials: _Serials) -> list[_Sample]:
    runs = (serials.get(run, _FORGOTTEN) for run in timing.runs)
    return list(zip(runs, timing.seconds, timing.outcomes, strict=True))


def _union(ours: list[_Sample], theirs: list[_Sample]) -> list[_Sample]:
    """All samples, oldest first. One whose run a side has forgotten is recognised by its value."""
    if ours == theirs:
        return ours
    unpaired = list((Counter(ours) - Counter(theirs)).elements())
    joined = list(ours)
    for sample in (Counter(theirs) - Counter(ours)).elements():
        twins = (s for s in unpaired if s[1:] == sample[1:] and _FORGOTTEN in (s[0], sample[0]))
        if twin := next(twins, None):
            unpaired.remove(twin)
            joined[joined.index(twin)] = max(twin, sample)
        else:
            joined.append(sample)
    return sorted(joined, key=lambda sample: sample[0])
