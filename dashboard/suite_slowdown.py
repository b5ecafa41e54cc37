"""A change that has slowed the whole suite, which the tests alone cannot tell from a slow machine.

What tells them apart is `RunRecord.machine`, a measure that the project's code has no part in.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from ..durations.store.contents import Profile, RunRecord, StoreContents
from ..durations.trend.updating import LEAST_SECONDS
from .regressions import BASELINE, LEAST_WITNESSES, MOST_WITNESSES, Regression, find_onset

WHOLE_SUITE = "the whole suite"

_LEAST_SHARE = 0.1
"""Of the suite's time. Most tests can be too short for their doubling to matter."""


@dataclass
class _RunTimes:
    """One run's passes, each against the median of its test's history."""

    ratios: list[float] = field(default_factory=list)
    seconds: float = 0.0
    usual_seconds: float = 0.0


def find_suite_slowdown(store: StoreContents, profile: str) -> Regression | None:
    """It lasts until the newest run. Its times are those of all tests together."""
    if not any(run.machine for run in store.runs):  # Spare a large import the search.
        return None
    measured = store.profiles.get(profile, Profile())
    times = _times_by_run(measured)
    runs = _comparable([run for run in store.runs if run.serial in times])
    total = sum(median(timing.usual()) for timing in measured.tests.values() if timing.seconds)
    # By the median test, so that one test which has slowed down a lot is not the whole suite.
    typical = [total * median(times[run.serial].ratios) for run in runs]
    speeds = [run.machine.usual for run in runs if run.machine]
    at = _onset_beyond_machines(typical, speeds)
    if at is None or len(runs) - at < runs_to_confirm(store, profile):
        return None
    totals = [total * times[run.serial].seconds / times[run.serial].usual_seconds for run in runs]
    before, after = median(totals[:at][-BASELINE:]), median(totals[at:])
    if after - before < max(LEAST_SECONDS, before * _LEAST_SHARE):
        return None
    return Regression(WHOLE_SUITE, before, after, runs[at], len(runs) - at, runs[at - 1].commit)


def _onset_beyond_machines(seconds: list[float], speeds: list[float]) -> int | None:
    """Only the slow runs are divided by their machines' measures.

    Dividing the earlier ones too would give them the measure's noise, behind which a real
    slow-down could hide.
    """
    at = find_onset(seconds, seconds)
    if at is None:
        return None
    usual_speed = median(speeds[:at][-BASELINE:])
    levelled = seconds[:at]
    for slow, speed in zip(seconds[at:], speeds[at:], strict=True):
        levelled.append(slow / max(speed / usual_speed, 1.0))
    return find_onset(seconds, levelled)


def runs_to_confirm(store: StoreContents, profile: str) -> int:
    """The measure is of the CPU. A GPU that is throttled or shared is seldom so twice in a row."""
    timings = store.profiles.get(profile, Profile()).tests.values()
    uses_gpu = profile.startswith("cuda") or any(timing.gpu_memory for timing in timings)
    return 2 if uses_gpu else 1


def _comparable(runs: list[RunRecord]) -> list[RunRecord]:
    """Those that have the measure, and as many workers to a machine as the newest."""
    newest = runs[-1].machine if runs else None
    if newest is None:
        return []
    return [
        r for r in runs if r.machine and r.machine.usual and r.machine.workers == newest.workers
    ]


def _times_by_run(profile: Profile) -> dict[int, _RunTimes]:
    stride = len(profile.tests) // MOST_WITNESSES + 1
    by_run: dict[int, _RunTimes] = defaultdict(_RunTimes)
    for timing in list(profile.tests.values())[::stride]:
        passes = timing.passes()
        usual = median(seconds for _, seconds in passes) if len(passes) > 1 else 0.0
        if not usual:
            continue
        for run, seconds in passes:
            times = by_run[run]
            times.ratios.append(seconds / usual)
            times.seconds += seconds
            times.usual_seconds += usual
    return {run: times for run, times in by_run.items() if len(times.ratios) >= LEAST_WITNESSES}
