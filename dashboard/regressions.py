"""Tests that have slowed down by more than their own noise and their machine explain."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from ..durations.ids import file_of
from ..durations.store.contents import Profile, RunRecord, StoreContents, Timing
from ..durations.trend.updating import LEAST_RATIO, LEAST_SECONDS

SLOW_MACHINE = 1.25

_LEAST_RATIO_FROM_ONE = 1.8
_DEVIATIONS = 4
BASELINE = 6
_CLEAR_OF_EARLIER = 1.1

WITNESS_SECONDS = 0.005
LEAST_WITNESSES = 8
MOST_WITNESSES = 20_000
_LEAST_SLOW_FILES = 3


@dataclass(frozen=True)
class Regression:
    test: str
    before: float
    after: float
    run: RunRecord | None
    """The first slow run, unless the store has forgotten it."""
    samples: int
    """How many slow samples there have been since. One alone may yet be an outlier."""
    last_fast_commit: str | None = None
    """The cause lies after it, and at the latest in the commit of `run`."""


@dataclass
class Pace:
    """How many times longer than usual things took in each run, for the machine's sake."""

    runs: dict[int, float] = field(default_factory=dict)
    files: dict[tuple[int, str], float] = field(default_factory=dict)
    """Where only some of a run's machines were slow, the files that ran on those."""

    def of(self, run: int, file: str) -> float:
        return self.files.get((run, file)) or self.runs.get(run, 1.0)


def find_regressions(
    store: StoreContents, profile: str, *, pace: Pace | None = None
) -> list[Regression]:
    """The slow-downs that last until the newest sample, the dearest first."""
    measured = store.profiles.get(profile, Profile())
    pace = _checked_against_machines(pace or measure_pace(measured), measured, store.runs)
    records = {run.serial: run for run in store.runs}
    found = []
    for test, timing in measured.tests.items():
        if timing.missed or not _has_risen(timing.usual()):
            continue
        passes, file = timing.passes(), file_of(test)
        seconds = [sample for _, sample in passes]
        at = find_onset(seconds, [sample / pace.of(run, file) for run, sample in passes])
        if at is not None:
            before, after = median(seconds[:at][-BASELINE:]), median(seconds[at:])
            last_fast, first = records.get(passes[at - 1][0]), records.get(passes[at][0])
            commit = last_fast.commit if last_fast else None
            found.append(Regression(test, before, after, first, len(passes) - at, commit))
    return sorted(found, key=lambda each: (each.before - each.after, each.test))


def commit_range(last_fast: str | None, first_slow: str | None) -> str | None:
    """In the form that ``git log`` takes."""
    if last_fast and first_slow and last_fast != first_slow:
        return f"{last_fast[:12]}..{first_slow[:12]}"
    return first_slow and first_slow[:12]


def measure_pace(profile: Profile) -> Pace:
    """What most tests of a run have in common is put down to the machine."""
    stride = len(profile.tests) // MOST_WITNESSES + 1
    tests = _ratios(dict(list(profile.tests.items())[::stride]))
    by_run: dict[int, list[float]] = defaultdict(list)
    for (run, _), ratios in tests.items():
        by_run[run] += ratios
    pace = Pace({run: median(r) for run, r in by_run.items() if len(r) >= LEAST_WITNESSES})
    # The store does not say which shard gave a sample. A slow one shows as several files whose
    # imports and tests slowed down together, which a change to the code seldom does.
    slow: dict[int, dict[str, float]] = defaultdict(dict)
    for (run, file), imports in _ratios(profile.files).items():
        own = median(tests.get((run, file), [0.0]))
        if min(own, imports[-1]) > SLOW_MACHINE * pace.runs.get(run, 1.0):
            slow[run][file] = own
    for run, files in slow.items():
        if len(files) >= _LEAST_SLOW_FILES:
            pace.files |= dict.fromkeys(((run, file) for file in files), median(files.values()))
    return pace


def _checked_against_machines(pace: Pace, profile: Profile, runs: list[RunRecord]) -> Pace:
    """Where runs have measured their machines, that settles what the tests can only suggest."""
    serials = {serial for timing in profile.files.values() for serial in timing.runs}
    machines = {run.serial: run.machine for run in runs if run.machine and run.serial in serials}
    usual = median(machine.usual for machine in machines.values()) if machines else 0.0
    if not usual:
        return pace
    checked = Pace(dict(pace.runs))
    for run, machine in machines.items():
        if run not in pace.runs and machine.usual > usual * SLOW_MACHINE:  # Too few tests to ask.
            checked.runs[run] = machine.usual / usual
    for (run, file), ratio in pace.files.items():
        if run not in machines or machines[run].slowest > usual * SLOW_MACHINE:
            checked.files[run, file] = ratio
    return checked


def _ratios(timings: Mapping[str, Timing]) -> dict[tuple[int, str], list[float]]:
    """Each sample over the median of its own history, by run and file."""
    ratios = defaultdict(list)
    for name, timing in timings.items():
        passes = timing.passes()
        seconds = [sample for _, sample in passes]
        if len(seconds) > 1 and min(seconds) >= WITNESS_SECONDS:
            usual, file = median(seconds), file_of(name)
            for run, sample in passes:
                ratios[run, file].append(sample / usual)
    return ratios


def _has_risen(seconds: list[float]) -> bool:
    """A quick look that spares nearly every test the search."""
    least = min(seconds, default=0.0)
    return bool(seconds) and seconds[-1] >= max(least * LEAST_RATIO, least + LEAST_SECONDS)


def find_onset(seconds: list[float], levelled: list[float]) -> int | None:
    """Where the slow samples begin. They must stand out as measured too: on a faster machine,
    a test that sleeps has not slowed down."""
    steps = [at for at in range(1, len(seconds)) if _is_step(seconds, at)]
    steps = [at for at in steps if _is_step(levelled, at)]
    return min(
        steps, key=lambda at: _scatter(levelled[:at]) + _scatter(levelled[at:]), default=None
    )


def _is_step(seconds: list[float], at: int) -> bool:
    before, after = seconds[:at][-BASELINE:], seconds[at:]
    usual, least = median(before), min(after)
    ratio = LEAST_RATIO if len(before) > 1 else _LEAST_RATIO_FROM_ONE
    noise = median(abs(sample - usual) for sample in before)
    # One earlier spike, such as a cold cache, must not hide a rise that has come to stay.
    highest = sorted(before)[-2 if len(before) > 2 and len(after) > 1 else -1]
    return (
        least >= usual + max(LEAST_SECONDS, usual * (ratio - 1), noise * _DEVIATIONS)
        and least >= highest * _CLEAR_OF_EARLIER
    )


def _scatter(seconds: list[float]) -> float:
    logs = [math.log(max(sample, 1e-6)) for sample in seconds]
    centre = median(logs)
    return sum(abs(value - centre) for value in logs)
