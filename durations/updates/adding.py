"""Adding a measured run to the store. Doing it twice changes nothing."""

from __future__ import annotations

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from ..ids import file_of
from ..store.contents import FLAKY, MAX_SELECTIONS, PASSED, Profile, StoreContents, Timing, Unserved
from .measured import Completion, ImportSample, MeasuredLog, MeasuredRun, SharedSample, TestSample
from .upkeep import (
    count_misses,
    folder_prefixes,
    forget_replaced,
    forget_totals,
    remember_selection,
)

# The reasons in `StoreContents.whole`. They are stored, and compared as text.
DISPUTED = "processes saw different tests"
UNORDERED = "it is parametrized over a set"
JUDGED_WHOLE = "a plugin judges the file as a whole"

_MEMORY_DECAY = 0.9
"""A peak of memory is believed at once, and fades by this factor with each lower pass."""


@dataclass
class _NewSamples:
    """The samples of one profile that the store does not hold yet."""

    tests: list[TestSample] = field(default_factory=list)
    imports: list[ImportSample] = field(default_factory=list)
    shared: list[SharedSample] = field(default_factory=list)
    startups: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.tests) + len(self.imports) + len(self.shared)


def logs_with_news(store: StoreContents, run: MeasuredRun) -> list[MeasuredLog]:
    """The logs of a run that have events which the store does not hold yet."""
    events_held = store.events_by_writer()
    logs = []
    for log in run.logs:
        known = events_held.get(log.writer, 0)
        wanted = log.events_with_news if known else log.events
        if known < wanted and log.time > store.horizon + 1e-3:  # Stored times are rounded.
            logs.append(log)
    return logs


def count_new_samples(store: StoreContents, logs: list[MeasuredLog]) -> int:
    return sum(len(new.tests) for new in _new_samples(store, logs).values())


def add_measured(store: StoreContents, run: MeasuredRun, logs: list[MeasuredLog]) -> None:
    """Add what `logs_with_news` has found."""
    news = _new_samples(store, logs)
    measured_profiles = {name for name, profile in store.profiles.items() if profile.startup}
    writers = {log.writer: log.events for log in logs}
    record = store.add_run(run.id, run.time, writers, commit=run.commit)
    record.machine = run.machine
    record.suite = run.summary.suite
    for name, new in news.items():
        profile = store.profile(name)
        if new.tests:
            forget_replaced(store, profile, run.seen)
        _add_fixtures(profile, new, record.serial)
        _add_imports(profile, new, record.serial)
        _add_tests(profile, new, record.serial)
        forget_totals(profile, run.seen)
    _renew_whole(store, run)
    store.entangled = sorted({*run.entangled, *store.entangled})
    if run.unserved:
        _renew_unserved(store, run)
    # A default profile that holds only imported timings gives way to one that a run has measured.
    if news and store.default_profile not in measured_profiles | news.keys():
        store.default_profile = max(news, key=lambda name: len(news[name]))
    if run.completion is not None:
        _note_completion(store, run, run.completion, list(news), record.serial)


def _new_samples(store: StoreContents, logs: list[MeasuredLog]) -> dict[str, _NewSamples]:
    """The samples in these logs that the store does not hold yet, by profile."""
    events_held = store.events_by_writer()
    news: dict[str, _NewSamples] = defaultdict(_NewSamples)
    for log in logs:
        known = events_held.get(log.writer, 0)
        tests = [sample for sample in log.tests if sample.index >= known]
        imports = [sample for sample in log.imports if sample.index >= known]
        shared = [sample for sample in log.shared if sample.index >= known]
        if not (tests or imports or shared):
            continue
        new = news[log.profile]
        new.tests += tests
        new.imports += imports
        new.shared += shared
        if log.startup and not known:
            new.startups.append(log.startup)
    return news


def _note_completion(
    store: StoreContents, run: MeasuredRun, completion: Completion, profiles: list[str], serial: int
) -> None:
    """Learn from a complete run which tests its selection runs, and which no longer exist."""
    seen = run.seen
    for name in profiles:
        skipped = completion.skipped.get(name, set())
        remember_selection(store, name, run.selection, completion.arguments, seen, skipped, serial)
        count_misses(store.profile(name), seen, completion.roots)
    searched = folder_prefixes(completion.roots)
    deleted = {file for file in store.entangled if file.startswith(searched) and file not in seen}
    store.entangled = [file for file in store.entangled if file not in deleted]


def _renew_whole(store: StoreContents, run: MeasuredRun) -> None:
    """Replace what importing these files showed before about what must not be cut."""
    store.whole = {
        name: reason
        for name, reason in store.whole.items()
        if reason not in (UNORDERED, JUDGED_WHOLE) or file_of(name) not in run.seen
    }
    store.whole.update(dict.fromkeys(run.unordered, UNORDERED))
    for file in run.judged_whole:
        store.whole.setdefault(file, JUDGED_WHOLE)
    store.whole.update(dict.fromkeys(run.disputed, DISPUTED))


def _renew_unserved(store: StoreContents, run: MeasuredRun) -> None:
    """Replace what the store knows of the tests that each runner cannot answer for."""
    seen = run.seen
    records = store.unserved.pop(run.selection, {})
    for runner, record in run.unserved.items():
        # No plan gives the runner these tests again, so no later run could show the skip anew.
        earlier = records[runner].skips if runner in records else []
        in_seen_files = [test for test in earlier if file_of(test) in seen]
        kept = {test for test in in_seen_files if test in seen[file_of(test)].selected}
        records[runner] = Unserved(record.lacks, sorted(kept.union(record.skips)))
    # The profiles forget old selections, and these records go with them.
    if len(store.unserved) >= MAX_SELECTIONS:
        known: set[str] = set()
        for profile in store.profiles.values():
            known.update(profile.selections)
        store.unserved = {key: value for key, value in store.unserved.items() if key in known}
    store.unserved[run.selection] = records


def _add_fixtures(profile: Profile, news: _NewSamples, serial: int) -> None:
    """Add one sample for each fixture or library, however many processes have loaded it."""
    phases_by_key: dict[str, dict[bool, list[float]]] = defaultdict(dict)
    for sample in news.shared:
        phases_by_key[sample.key].setdefault(sample.teardown, []).append(sample.seconds)
    for key, phases in phases_by_key.items():
        seconds = sum(statistics.median(phase) for phase in phases.values())
        profile.shared.setdefault(key, Timing()).add(seconds, serial)


def _add_imports(profile: Profile, news: _NewSamples, serial: int) -> None:
    """Add one sample for each file's import, and one for a worker's start."""
    imports = defaultdict(list)
    libraries = defaultdict(set)
    for imported in news.imports:
        imports[imported.file].append(imported.seconds)
        libraries[imported.file].update(imported.libraries)
    for file, samples in imports.items():
        timing = profile.files.setdefault(file, Timing())
        timing.add(statistics.median(samples), serial)
        # A file that needs a library only through other modules shows that only when it is the
        # first to import them. So what earlier runs have shown is kept.
        timing.uses = tuple(sorted(libraries[file].union(timing.uses)))
    if news.startups:
        profile.startup = profile.startup or Timing()
        profile.startup.add(statistics.median(news.startups), serial)


def _add_tests(profile: Profile, news: _NewSamples, serial: int) -> None:
    for sample in news.tests:
        timing = profile.tests.get(sample.test)
        if timing is None:
            timing = Timing()
            profile.tests[sample.test] = timing
        timing.add(_without_extra_compiling(sample, timing), serial, sample.outcome)
        if sample.outcome in (PASSED, FLAKY):
            timing.compile_seconds = round(sample.compile_seconds, 4)
            timing.uses = tuple(sorted(key for key in sample.uses if key in profile.shared))
            timing.gpu_memory = int(timing.gpu_memory * _MEMORY_DECAY)
            timing.memory = int(timing.memory * _MEMORY_DECAY)
        timing.gpu_memory = max(timing.gpu_memory, sample.gpu_memory)
        timing.memory = round(max(timing.memory, sample.memory), -6)  # To whole megabytes.
    for imported in news.imports:
        for test in imported.tests:
            if test in profile.tests:
                profile.tests[test].group = imported.groups.get(test)


def _without_extra_compiling(sample: TestSample, timing: Timing) -> float:
    """The test's time, with no more compiling than its previous pass had.

    Compiling cannot be left out: warm caches only shorten it, and some pipelines are always cold.
    But a rise usually means a lost cache, which this very run has filled again.
    """
    if not timing.compile_seconds:  # Nothing says yet that it can be quicker.
        return sample.seconds
    rise = max(sample.compile_seconds - timing.compile_seconds, 0.0)
    return max(sample.seconds - rise, 0.0)
