"""Joining two stores that have grown apart, so that a sample which both hold counts once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ..files import read_utf8
from ..store.conflicts import conflict_sides, has_conflict
from ..store.contents import MAX_RUNS, Profile, RunRecord, StoreContents, Timing
from ..store.store_file import as_store, parse_durations

_FORGOTTEN = 0
"""The serial of samples whose run has left `StoreContents.runs`."""

_Serials = Mapping[int, int]
"""From the serials of one side's runs to those in the joined store."""

_Sample = tuple[int, float, str]
"""The serial, the seconds and the outcome. It is a plain tuple, since a store has millions."""


def read_joined(path: Path) -> StoreContents:
    """The store in a file; if git has left a conflict in it, both sides joined."""
    data = read_utf8(path)
    if not has_conflict(data):
        return _parse(data, path)
    ours, theirs = conflict_sides(data, path)
    return join(_parse(ours, path), _parse(theirs, path), conflict=True)


def join(ours: StoreContents, theirs: StoreContents, *, conflict: bool = False) -> StoreContents:
    """A new store with the runs and samples of both.

    `conflict` says that both come from one file, in which git has merged what it could.
    """
    runs, serials = _join_runs(ours, theirs)
    joiner = _ProfileJoiner(serials, conflict)
    dropped = [run.time for run in runs[:-MAX_RUNS] if run.source is None]
    is_ours_empty = not any(profile.tests for profile in ours.profiles.values())
    profiles = {}
    for name in sorted({*ours.profiles, *theirs.profiles}):
        our_profile = ours.profiles.get(name, Profile())
        their_profile = theirs.profiles.get(name, Profile())
        profiles[name] = joiner.profile(our_profile, their_profile)
    return StoreContents(
        default_profile=(theirs if is_ours_empty else ours).default_profile,
        horizon=max(ours.horizon, theirs.horizon, *dropped),
        runs=runs[-MAX_RUNS:],
        whole={**theirs.whole, **ours.whole},
        entangled=sorted({*ours.entangled, *theirs.entangled}),
        unserved={**theirs.unserved, **ours.unserved},
        suites={**theirs.suites, **ours.suites},
        profiles=profiles,
    )


def _parse(data: bytes, path: Path) -> StoreContents:
    return as_store(parse_durations(data, path), path)


@dataclass
class _JoinedRun:
    """One run, as each side has recorded it."""

    record: RunRecord
    order: float
    """The time by which the joined runs are sorted."""
    serials: list[tuple[int, int]] = field(default_factory=list)
    """For each side that has the run: the side's index, and the run's serial there."""

    def is_same(self, other: RunRecord) -> bool:
        mine = self.record
        if mine.writers or other.writers:
            return not mine.writers.keys().isdisjoint(other.writers)
        return (mine.id, mine.time, mine.source) == (other.id, other.time, other.source)

    def absorb(self, other: _JoinedRun) -> None:
        writers = self.record.writers
        for writer, count in other.record.writers.items():
            writers[writer] = max(count, writers.get(writer, 0))
        self.order = min(self.order, other.order)
        self.serials += other.serials


def _join_runs(*stores: StoreContents) -> tuple[list[RunRecord], list[_Serials]]:
    """The runs of all sides in order of time, and each side's new serials by its old ones."""
    runs: list[_JoinedRun] = []
    for side, store in enumerate(stores):
        order = 0.0
        for record in store.runs:
            order = max(order, record.time)  # Whatever the clocks said, a side keeps its order.
            copy = replace(record, writers=dict(record.writers))
            _add_run(runs, _JoinedRun(copy, order, [(side, record.serial)]))
    runs.sort(key=lambda run: run.order)
    # Starting where the first side does leaves most lines of its file as they were.
    first_serials = [store.runs[0].serial for store in stores if store.runs]
    first = max(first_serials[0], 1) if first_serials else 1
    serials: list[dict[int, int]] = [{} for _ in stores]
    for serial, run in enumerate(runs, first):
        run.record.serial = serial
        for side, old in run.serials:
            serials[side][old] = serial
    return [run.record for run in runs], list(serials)


def _add_run(runs: list[_JoinedRun], new: _JoinedRun) -> None:
    """One side may have merged in one step the logs that the other has merged in several."""
    same = [run for run in runs if run.is_same(new.record)]
    if not same:
        runs.append(new)
        return
    first, *others = same
    for other in others:
        first.absorb(other)
        runs.remove(other)
    first.absorb(new)


@dataclass
class _ProfileJoiner:
    """Joins what two sides have of a profile, under the new serials of their runs."""

    serials: list[_Serials]
    conflict: bool

    def profile(self, ours: Profile, theirs: Profile) -> Profile:
        selections = []
        for side, serials in zip((ours, theirs), self.serials, strict=True):
            for key, selection in side.selections.items():
                serial = serials.get(selection.run, _FORGOTTEN)
                selections.append((key, replace(selection, run=serial)))
        selections.sort(key=lambda pair: pair[1].run)  # Of two with one key, the newer stays.
        has_startup = ours.startup or theirs.startup
        return Profile(
            startup=self._timing(ours.startup, theirs.startup) if has_startup else None,
            files=self._timings(ours.files, theirs.files),
            shared=self._timings(ours.shared, theirs.shared),
            selections=dict(selections),
            tests=self._timings(ours.tests, theirs.tests),
        )

    def _timings(self, ours: dict[str, Timing], theirs: dict[str, Timing]) -> dict[str, Timing]:
        return {key: self._timing(ours.get(key), theirs.get(key)) for key in {**ours, **theirs}}

    def _timing(self, ours: Timing | None, theirs: Timing | None) -> Timing:
        sides = []
        for timing, serials in zip((ours, theirs), self.serials, strict=True):
            if timing is not None:
                sides.append(_JoinSide(timing, _samples(timing, serials)))
        if self.conflict and ours == theirs:
            # git took this line from one side, and only that side's serials apply to it.
            sides = [min(sides, key=_JoinSide.count_forgotten)]
        newest = max(sides, key=_JoinSide.newest_serial).timing
        joined = Timing(
            uses=newest.uses,
            group=newest.group,
            gpu_memory=newest.gpu_memory,
            memory=newest.memory,
            compile_seconds=newest.compile_seconds,
        )
        for serial, seconds, outcome in _union(sides[0].samples, sides[-1].samples):
            joined.add(seconds, serial, outcome)
        joined.missed = min(side.timing.missed for side in sides)
        return joined


@dataclass(slots=True)
class _JoinSide:
    """One side's timing, and its samples under the new serials."""

    timing: Timing
    samples: list[_Sample]

    def count_forgotten(self) -> int:
        return sum(serial == _FORGOTTEN for serial, _, _ in self.samples)

    def newest_serial(self) -> int:
        return max((serial for serial, _, _ in self.samples), default=0)


def _samples(timing: Timing, serials: _Serials) -> list[_Sample]:
    runs = (serials.get(run, _FORGOTTEN) for run in timing.runs)
    return list(zip(runs, timing.seconds, timing.outcomes, strict=True))


def _union(ours: list[_Sample], theirs: list[_Sample]) -> list[_Sample]:
    """All samples, oldest first. One whose run a side has forgotten is recognised by its value."""
    if ours == theirs:
        return ours
    only_ours = list((Counter(ours) - Counter(theirs)).elements())
    only_theirs = (Counter(theirs) - Counter(ours)).elements()
    joined = list(ours)
    for sample in only_theirs:
        twin = next((other for other in only_ours if _are_twins(other, sample)), None)
        if twin is None:
            joined.append(sample)
        else:
            only_ours.remove(twin)
            joined[joined.index(twin)] = max(twin, sample)  # The one that still knows its run.
    return sorted(joined, key=lambda sample: sample[0])


def _are_twins(first: _Sample, second: _Sample) -> bool:
    """Whether these are one sample, whose run one of the sides has forgotten."""
    first_serial, *first_value = first
    second_serial, *second_value = second
    return first_value == second_value and _FORGOTTEN in (first_serial, second_serial)
