"""Finding a change that has slowed the whole suite down.

The tests' times alone cannot tell such a change from a slow machine. `RunRecord.machine` can: it
is the time of a fixed piece of work, in which none of the project's code runs.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from ..durations.store.contents import Profile, RunRecord, StoreContents
from ..durations.trend.updating import LEAST_SECONDS
from .onset import baseline, find_onset
from .pace import LEAST_REFERENCE_TESTS, reference_tests
from .regressions import Regression

WHOLE_SUITE = "the whole suite"
"""Takes the place of a test's name in the suite's `Regression`."""

_LEAST_ADDED_SHARE = 0.1
"""The suite's time must grow by this share. The median test may be too short to matter."""


@dataclass
class _RunTimes:
    """The passes of one run, compared with each test's usual time, which is its median."""

    ratios: list[float] = field(default_factory=list)
    seconds: float = 0.0
    usual_seconds: float = 0.0


def find_suite_slowdown(store: StoreContents, profile: str) -> Regression | None:
    """Return a slow-down of all tests together, if there is one that lasts until the newest run."""
    if not any(run.machine for run in store.runs):  # The store may be one large import.
        return None
    timings = store.profiles.get(profile, Profile())
    times_by_run = _times_by_run(timings)
    runs = _comparable([run for run in store.runs if run.serial in times_by_run])
    run_times = [times_by_run[run.serial] for run in runs]
    usual_total = sum(median(timing.usual()) for timing in timings.tests.values() if timing.seconds)
    # Go by the median test, so that one much slower test does not count as the whole suite.
    typical = [usual_total * median(times.ratios) for times in run_times]
    machine_seconds = [run.machine.usual for run in runs if run.machine]
    onset = _onset_beyond_machines(typical, machine_seconds)
    if onset is None:
        return None
    slow_runs = len(runs) - onset
    if slow_runs < runs_to_confirm(store, profile):
        return None
    totals = [usual_total * times.seconds / times.usual_seconds for times in run_times]
    before = median(baseline(totals, onset))
    after = median(totals[onset:])
    if after - before < max(LEAST_SECONDS, before * _LEAST_ADDED_SHARE):
        return None
    return Regression(WHOLE_SUITE, before, after, runs[onset], slow_runs, runs[onset - 1].commit)


def _onset_beyond_machines(seconds: list[float], machine_seconds: list[float]) -> int | None:
    """Return the index of the first slow run, unless slower machines explain the slow runs.

    Only the slow runs are adjusted for their machines. Adjusting the earlier ones too would add
    the noise of the machines' measure to them, behind which a real slow-down could hide.
    """
    onset = find_onset(seconds, seconds)
    if onset is None:
        return None
    usual_machine = median(baseline(machine_seconds, onset))
    adjusted = seconds[:onset]
    for slow, machine in zip(seconds[onset:], machine_seconds[onset:], strict=True):
        adjusted.append(slow / max(machine / usual_machine, 1.0))
    return find_onset(seconds, adjusted)


def runs_to_confirm(store: StoreContents, profile: str) -> int:
    """Return how many slow runs in a row it takes to call the suite slower.

    The fixed work measures only the CPU. A GPU may be throttled or shared, but seldom twice in
    a row.
    """
    timings = store.profiles.get(profile, Profile()).tests.values()
    uses_gpu = profile.startswith("cuda") or any(timing.gpu_memory for timing in timings)
    return 2 if uses_gpu else 1


def _comparable(runs: list[RunRecord]) -> list[RunRecord]:
    """Return the runs that measured their machines, with as many workers on each as the newest."""
    newest = runs[-1].machine if runs else None
    if newest is None:
        return []
    return [
        run
        for run in runs
        if run.machine and run.machine.usual and run.machine.workers == newest.workers
    ]


def _times_by_run(profile: Profile) -> dict[int, _RunTimes]:
    """Return the times of each run that has enough tests, by the run's serial number."""
    by_run: dict[int, _RunTimes] = defaultdict(_RunTimes)
    for timing in reference_tests(profile).values():
        passes = timing.passes()
        if len(passes) < 2:
            continue
        usual = median(seconds for _, seconds in passes)
        if not usual:
            continue
        for run, seconds in passes:
            times = by_run[run]
            times.ratios.append(seconds / usual)
            times.seconds += seconds
            times.usual_seconds += usual
    return {
        run: times for run, times in by_run.items() if len(times.ratios) >= LEAST_REFERENCE_TESTS
    }
