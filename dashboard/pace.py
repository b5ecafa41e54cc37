"""How slow each run's machines were, so that a slow machine is not taken for slower tests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from ..durations.ids import file_of
from ..durations.store.contents import Profile, RunRecord, Timing

SLOW_MACHINE_RATIO = 1.25
"""A machine counts as slow if work takes more than this many times as long as usual."""

# The pace is the median over reference tests. Very short tests are mostly noise, and with few
# tests the median would follow a single one. The upper limit keeps a large store quick to read.
SHORTEST_REFERENCE_SECONDS = 0.005
LEAST_REFERENCE_TESTS = 8
_MOST_REFERENCE_TESTS = 20_000

_LEAST_SLOW_FILES = 3
"""If fewer files slowed down together, the cause is taken to be their code and not a machine."""

_RunAndFile = tuple[int, str]
"""A run's serial number, and a test file."""


@dataclass
class Pace:
    """How many times as long as usual the tests took in each run, because of its machines."""

    runs: dict[int, float] = field(default_factory=dict)
    """The pace of each run, by its serial number."""
    files: dict[_RunAndFile, float] = field(default_factory=dict)
    """Where only some of a run's machines were slow, the pace of the files that ran on those."""

    def of(self, run: int, file: str) -> float:
        return self.files.get((run, file)) or self.runs.get(run, 1.0)


def measure_pace(profile: Profile) -> Pace:
    """Take what most tests of a run have in common for the pace of its machines."""
    test_ratios = _ratios_to_usual(reference_tests(profile))
    ratios_by_run: dict[int, list[float]] = defaultdict(list)
    for (run, _file), ratios in test_ratios.items():
        ratios_by_run[run] += ratios
    run_paces = {}
    for run, ratios in ratios_by_run.items():
        if len(ratios) >= LEAST_REFERENCE_TESTS:
            run_paces[run] = median(ratios)
    return Pace(run_paces, _paces_of_slow_shards(profile, test_ratios, run_paces))


def reference_tests(profile: Profile) -> dict[str, Timing]:
    """Return all of a profile's tests, or an even sample of them if it is large."""
    stride = len(profile.tests) // _MOST_REFERENCE_TESTS + 1
    return dict(list(profile.tests.items())[::stride])


def checked_against_machines(pace: Pace, profile: Profile, runs: list[RunRecord]) -> Pace:
    """Correct the pace by the fixed piece of work that runs have timed on their machines."""
    serials: set[int] = set()
    for timing in profile.files.values():
        serials.update(timing.runs)
    machines = {run.serial: run.machine for run in runs if run.machine and run.serial in serials}
    usual = median(machine.usual for machine in machines.values()) if machines else 0.0
    if not usual:
        return pace
    slow_threshold = usual * SLOW_MACHINE_RATIO
    run_paces = dict(pace.runs)
    for run, machine in machines.items():
        # A run with too few tests has no pace yet.
        if run not in pace.runs and machine.usual > slow_threshold:
            run_paces[run] = machine.usual / usual
    file_paces = {}
    for (run, file), ratio in pace.files.items():
        # If even the run's slowest machine was fast, its slow files were not on a slow shard.
        if run not in machines or machines[run].slowest > slow_threshold:
            file_paces[run, file] = ratio
    return Pace(run_paces, file_paces)


def _paces_of_slow_shards(
    profile: Profile, test_ratios: Mapping[_RunAndFile, list[float]], run_paces: Mapping[int, float]
) -> dict[_RunAndFile, float]:
    """Find the files that ran on a slower machine than the rest of their run.

    The store does not say which shard gave a sample. A slow shard shows as several files whose
    imports and tests slowed down together, which a change to the code seldom causes.
    """
    slow_files_by_run: dict[int, dict[str, float]] = defaultdict(dict)
    for (run, file), import_ratios in _ratios_to_usual(profile.files).items():
        test_ratio = median(test_ratios.get((run, file), [0.0]))
        slow_threshold = SLOW_MACHINE_RATIO * run_paces.get(run, 1.0)
        if test_ratio > slow_threshold and import_ratios[-1] > slow_threshold:
            slow_files_by_run[run][file] = test_ratio
    paces = {}
    for run, slow_files in slow_files_by_run.items():
        if len(slow_files) >= _LEAST_SLOW_FILES:
            shard_pace = median(slow_files.values())
            for file in slow_files:
                paces[run, file] = shard_pace
    return paces


def _ratios_to_usual(timings: Mapping[str, Timing]) -> dict[_RunAndFile, list[float]]:
    """Divide each passing sample by the median of its own history, and group the ratios."""
    ratios = defaultdict(list)
    for name, timing in timings.items():
        passes = timing.passes()
        seconds = [sample for _, sample in passes]
        if len(seconds) > 1 and min(seconds) >= SHORTEST_REFERENCE_SECONDS:
            usual = median(seconds)
            file = file_of(name)
            for run, sample in passes:
                ratios[run, file].append(sample / usual)
    return ratios
