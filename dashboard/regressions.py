"""Tests that have slowed down by more than their own noise and their machine explain."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

from ..durations.ids import file_of
from ..durations.store.contents import Profile, RunRecord, StoreContents
from ..durations.trend.updating import LEAST_RATIO, LEAST_SECONDS
from .onset import baseline, find_onset
from .pace import Pace, checked_against_machines, measure_pace


@dataclass(frozen=True)
class Regression:
    """A slow-down that shows in the store's samples, from `before` to `after` seconds."""

    test: str
    before: float
    after: float
    run: RunRecord | None
    """The first slow run, unless the store has forgotten it."""
    samples: int
    """The number of slow samples. A single one may still be an outlier."""
    last_fast_commit: str | None = None
    """The cause came after this commit, and at the latest with `first_slow_commit`."""

    @property
    def first_slow_commit(self) -> str | None:
        return self.run.commit if self.run else None


def find_regressions(
    store: StoreContents, profile: str, *, pace: Pace | None = None
) -> list[Regression]:
    """Return the slow-downs that last until the newest sample, the largest first.

    A caller that has already measured the `pace` can pass it, to save measuring it again.
    """
    timings = store.profiles.get(profile, Profile())
    pace = checked_against_machines(pace or measure_pace(timings), timings, store.runs)
    records = {run.serial: run for run in store.runs}
    regressions = []
    for test, timing in timings.tests.items():
        if timing.missed or not _has_risen(timing.usual()):
            continue
        passes = timing.passes()
        file = file_of(test)
        runs = [run for run, _ in passes]
        seconds = [sample for _, sample in passes]
        adjusted = [sample / pace.of(run, file) for run, sample in passes]
        onset = find_onset(seconds, adjusted)
        if onset is None:
            continue
        last_fast_run = records.get(runs[onset - 1])
        regression = Regression(
            test=test,
            before=median(baseline(seconds, onset)),
            after=median(seconds[onset:]),
            run=records.get(runs[onset]),
            samples=len(passes) - onset,
            last_fast_commit=last_fast_run.commit if last_fast_run else None,
        )
        regressions.append(regression)
    return sorted(regressions, key=lambda found: (found.before - found.after, found.test))


def commit_range(last_fast: str | None, first_slow: str | None) -> str | None:
    """Return the commits in which a slow-down began, in the form that ``git log`` takes."""
    if first_slow is None:
        return None
    if last_fast and first_slow and last_fast != first_slow:
        return f"{last_fast[:12]}..{first_slow[:12]}"
    return first_slow[:12]


def _has_risen(seconds: list[float]) -> bool:
    """Compare only the newest sample with the fastest. This spares most tests the full search."""
    if not seconds:
        return False
    fastest = min(seconds)
    return seconds[-1] >= max(fastest * LEAST_RATIO, fastest + LEAST_SECONDS)
