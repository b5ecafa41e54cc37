"""Adding a measured run to the store. Doing it twice changes nothing."""

from __future__ import annotations

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from ..ids import file_of
from ..store.contents import FLAKY, MAX_SELECTIONS, PASSED, Profile, StoreContents, Timing, Unserved
from .measured import Completion, ImportSample, MeasuredLog, MeasuredRun, SharedSample, TestSample
from .upkeep import age, forget_replaced, forget_totals, remember_selection

DISPUTED = "processes saw different tests"
UNORDERED = "it is parametrized over a set"
JUDGED_WHOLE = "a plugin judges the file as a whole"

_MEMORY_DECAY = 0.9


@dataclass
class _News:
    """What one profile has not heard yet."""

    tests: list[TestSample] = field(default_factory=list)
    imports: list[ImportSample] = field(default_factory=list)
    shared: list[SharedSample] = field(default_factory=list)
    startups: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.tests) + len(self.imports) + len(self.shared)


def logs_with_news(store: StoreContents, run: MeasuredRun) -> list[MeasuredLog]:
    folded = store.folded()
    logs = []
    for log in run.logs:
        known = folded.get(log.writer, 0)
        wanted = log.events_with_news if known else log.events
        if known < wanted and log.time > store.horizon + 1e-3:
            logs.append(log)
    return logs


def count_new_samples(store: StoreContents, logs: list[MeasuredLog]) -> int:
    return sum(len(new.tests) for new in _news(store, logs).values())


def add_measured(store: StoreContents, run: MeasuredRun, logs: list[MeasuredLog]) -> None:
    """Add what `logs_with_news` has found."""
    news = _news(store, logs)
    measured = {name for name, profile in store.profiles.items() if profile.startup}
    writers = {log.writer: log.events for log in logs}
    record = store.add_run(run.id, run.time, writers, commit=run.commit)
    record.machine = run.machine
    record.suite = run.summary.suite
    for name, new in news.items():
        profile = store.profile(name)
        if new.tests:
            forget_replaced(store, profile, run.seen)
        _add_costs(profile, new, record.serial)
        _add_tests(profile, new, record.serial)
        forget_totals(profile, run.seen)
    _renew_whole(store, run)
    store.entangled = sorted({*run.entangled, *store.entangled})
    if run.unserved:
        _renew_unserved(store, run)
    if news and store.default_profile not in measured | news.keys():
        store.default_profile = max(news, key=lambda name: len(news[name]))
    if run.completion is not None:
        _note_completion(store, run, run.completion, list(news), record.serial)


def _news(store: StoreContents, logs: list[MeasuredLog]) -> dict[str, _News]:
    folded = store.folded()
    news: dict[str, _News] = defaultdict(_News)
    for log in logs:
        known = folded.get(log.writer, 0)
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
    seen = run.seen
    for name in profiles:
        skipped = completion.skipped.get(name, set())
        remember_selection(store, name, run.selection, completion.arguments, seen, skipped, serial)
        age(store.profile(name), seen, completion.roots)
    searched = tuple(f"{root}/" if root else "" for root in completion.roots)
    store.entangled = [f for f in store.entangled if f in seen or not f.startswith(searched)]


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
    seen = run.seen
    records = store.unserved.pop(run.selection, {})
    for runner, record in run.unserved.items():
        # No plan gives the runner these tests again, so no later run could show the skip anew.
        earlier = records[runner].skips if runner in records else []
        kept = {t for t in earlier if file_of(t) in seen and t in seen[file_of(t)].selected}
        records[runner] = Unserved(record.lacks, sorted(kept.union(record.skips)))
    # The profiles forget old selections, and these records go with them.
    if len(store.unserved) >= MAX_SELECTIONS:
        known = {key for profile in store.profiles.values() for key in profile.selections}
        store.unserved = {key: each for key, each in store.unserved.items() if key in known}
    store.unserved[run.selection] = records


def _add_costs(profile: Profile, news: _News, serial: int) -> None:
    """One sample a run for each import and fixture, however many processes paid for it."""
    imports = defaultdict(list)
    libraries = defaultdict(set)
    shared: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for imported in news.imports:
        imports[imported.file].append(imported.seconds)
        libraries[imported.file].update(imported.libraries)
    for sample in news.shared:
        shared[sample.key][sample.teardown].append(sample.seconds)
    for key, phases in shared.items():
        seconds = sum(statistics.median(phase) for phase in phases if phase)
        profile.shared.setdefault(key, Timing()).add(seconds, serial)
    for file, samples in imports.items():
        timing = profile.files.setdefault(file, Timing())
        timing.add(statistics.median(samples), serial)
        # A file that needs a library only through others shows it just when it is the first.
        timing.uses = tuple(sorted(libraries[file].union(timing.uses)))
    if news.startups:
        profile.startup = profile.startup or Timing()
        profile.startup.add(statistics.median(news.startups), serial)


def _add_tests(profile: Profile, news: _News, serial: int) -> None:
    for sample in news.tests:
        timing = profile.tests.get(sample.test)
        if timing is None:
            timing = profile.tests[sample.test] = Timing()
        timing.add(_without_extra_compiling(sample, timing), serial, sample.outcome)
        if sample.outcome in (PASSED, FLAKY):
            timing.compile_seconds = round(sample.compile_seconds, 4)
            timing.uses = tuple(sorted(key for key in sample.uses if key in profile.shared))
            timing.gpu_memory = int(timing.gpu_memory * _MEMORY_DECAY)
            timing.memory = int(timing.memory * _MEMORY_DECAY)
        timing.gpu_memory = max(timing.gpu_memory, sample.gpu_memory)
        timing.memory = round(max(timing.memory, sample.memory), -6)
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
