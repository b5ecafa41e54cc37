"""Taking a run's timings from its logs, and into a store. Doing it twice changes nothing."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict

from ...durations.ids import has_volatile_id
from ...durations.operators.following import Renames
from ...durations.secrets import Secrets
from ...durations.store.contents import (
    FAILED,
    FLAKY,
    PASSED,
    SKIPPED,
    MachineSpeed,
    Profile,
    StoreContents,
)
from ...durations.trend.records import RunSummary
from ...durations.updates.adding import count_new_samples, logs_with_news
from ...durations.updates.changes import AddRun, Edit, MoveTests
from ...durations.updates.measured import (
    Completion,
    ImportSample,
    MeasuredLog,
    MeasuredRun,
    SharedSample,
    TestSample,
)
from ...durations.updates.upkeep import FoundTests
from ..digest import digest
from .events import Alive, Collected, Finished, PerTestFixtures, Problem, Shared, TryResult, Walked
from .runlog import Log, events_in
from .runs import Attempt, valid_results
from .verdict import Verdict
from .views import groups_of

_LONGEST_SELECTION = 120
"""A summary cuts a longer selection, since the trend holds thousands of summaries."""

_NO_NEWS = (Alive, PerTestFixtures, Finished, Problem)
"""A log that has gained only these since it was merged has nothing to add to a store."""


def add_verdict(store: StoreContents, verdict: Verdict, renames: Renames | None = None) -> int:
    """Add a run to a store that is only in memory."""
    return add_run(Edit(store), measure(verdict), renames)


def add_run(edit: Edit, run: MeasuredRun, renames: Renames | None) -> int:
    """Add the samples that the store lacks, and say how many tests' samples those were."""
    logs = logs_with_news(edit.store, run)
    samples = count_new_samples(edit.store, logs)
    if renames is not None:
        profiles = [log.profile for log in logs if log.tests or log.imports]
        for name in dict.fromkeys(profiles):
            recorded = edit.store.profiles.get(name, Profile()).tests
            edit.apply(MoveTests(renames.moves_in_run(recorded, run.seen)))
    edit.apply(AddRun(run))
    return samples


def measure(verdict: Verdict) -> MeasuredRun:
    """All that a store keeps of a judged run."""
    started = verdict.run.started
    latest = verdict.run.latest_attempts()
    latest_logs = [log for attempt in latest for log in attempt.logs]
    collections = list(events_in(latest_logs, Collected))
    # This process may know of secrets that the shards did not.
    secrets = Secrets.of_process()
    selection = secrets.in_selection(started.selection)
    completion = None
    if verdict.complete and not verdict.errors and started.lane != "slow":
        roots = [root for walk in events_in(latest_logs, Walked) for root in walk.roots]
        completion = Completion(
            secrets.in_arguments(started.arguments), roots, _skipped_by_profile(verdict)
        )
    return MeasuredRun(
        id=started.run,
        time=started.time,
        commit=started.commit,
        selection=selection,
        machine=_machine_speed(latest),
        summary=_summary(verdict, selection),
        logs=_measure_logs(verdict),
        seen=_seen_by_file(collections),
        unordered=[function for collected in collections for function in collected.unordered],
        judged_whole=[collected.file for collected in collections if collected.one_shard],
        disputed=sorted(verdict.disputed),
        entangled=sorted(verdict.entangled),
        unserved=verdict.unserved,
        completion=completion,
    )


def _measure_logs(verdict: Verdict) -> list[MeasuredLog]:
    """Shards that ran every test must not flush a test's history with one run's samples."""
    logs = verdict.run.logs
    measured = [_measure_log(log, verdict) for log in logs]
    if not any(log.started.runs_all for log in logs):
        return measured
    # A test counts in its own shard, and else in the first that has run it.
    owners_first = sorted(
        zip(logs, measured, strict=True), key=lambda pair: pair[0].started.runs_all
    )
    counted_in: dict[tuple[str, str], int] = {}
    for log, measured_log in owners_first:
        shard = log.started.shard
        profile = measured_log.profile
        for sample in measured_log.tests:
            counted_in.setdefault((profile, sample.test), shard)
        if log.started.runs_all:
            measured_log.tests = [
                sample for sample in measured_log.tests if counted_in[profile, sample.test] == shard
            ]
    return measured


def _measure_log(log: Log, verdict: Verdict) -> MeasuredLog:
    started = log.started
    measured = MeasuredLog(
        started.writer, started.time, started.profile, started.startup, len(log.events), 0
    )
    valid = set(map(id, valid_results(log)))
    for index, event in enumerate(log.events):
        if not isinstance(event, _NO_NEWS):
            measured.events_with_news = index + 1
        if isinstance(event, TryResult) and id(event) in valid:
            measured.tests.append(_test_sample(index, event, verdict))
        elif isinstance(event, Collected):
            measured.imports.append(_import_sample(index, event))
        elif isinstance(event, Shared):
            measured.shared.append(SharedSample(index, event.key, event.seconds, event.teardown))
    return measured


def _test_sample(index: int, result: TryResult, verdict: Verdict) -> TestSample:
    return TestSample(
        index,
        result.test,
        result.seconds,
        _outcome(result, verdict),
        result.compile_seconds,
        result.uses,
        result.gpu_memory,
        result.memory,
    )


def _import_sample(index: int, collected: Collected) -> ImportSample:
    groups = groups_of(collected)
    tests = collected.tests + collected.elsewhere
    return ImportSample(
        index, collected.file, collected.seconds, collected.libraries, tests, groups
    )


def _summary(verdict: Verdict, selection: str) -> RunSummary:
    started = verdict.run.started
    if len(selection) > _LONGEST_SELECTION:
        selection = f"{selection[:_LONGEST_SELECTION]}... {digest(selection)[:8]}"
    results_by_profile: Counter[str] = Counter()
    for log in verdict.run.logs:
        for _ in log.all(TryResult):
            results_by_profile[log.started.profile] += 1
    main_profile = started.profile
    if results_by_profile:
        [(main_profile, _)] = results_by_profile.most_common(1)
    shard_seconds = [shard.seconds for shard in verdict.shards]
    return RunSummary(
        id=started.run,
        time=round(verdict.run.attempts[0].started.time, 3),
        commit=started.commit,
        profile=main_profile,
        suite=started.suite,
        lane=started.lane,
        selection=selection,
        tests=len(verdict.results),
        seconds=round(math.fsum(result.seconds for result in verdict.results.values()), 3),
        wait=round(max([0.0, *shard_seconds]), 3),
        failed=len(verdict.failures),
        flaky=len(verdict.flaky),
        complete=verdict.complete,
    )


def _machine_speed(attempts: list[Attempt]) -> MachineSpeed | None:
    endings = [attempt.finished for attempt in attempts]
    measures = [ending.reference_seconds if ending else 0.0 for ending in endings]
    if not all(measures):  # The shard without one may have been the slow one.
        return None
    workers = max(attempt.started.workers for attempt in attempts)
    return MachineSpeed(round(statistics.median(measures), 7), max(measures), workers)


def _seen_by_file(collections: list[Collected]) -> dict[str, FoundTests]:
    seen: dict[str, FoundTests] = defaultdict(FoundTests)
    for collected in collections:
        file = seen[collected.file]
        # An id with a UUID in it has another one in the shard that runs it.
        elsewhere = [test for test in collected.elsewhere if not has_volatile_id(test)]
        file.selected.update(collected.tests, elsewhere, collected.other_lane)
        file.deselected.update(collected.deselected)
        file.partial |= collected.partial
    # A shard lists only its own tests of a file, unless it has imported the whole suite.
    listed = {collected.file for collected in collections if collected.unlisted is None}
    for name in seen.keys() - listed:
        seen[name].partial = True
    return dict(seen)


def _outcome(result: TryResult, verdict: Verdict) -> str:
    if result.failed:
        return FAILED
    if result.outcome == "skipped":
        return SKIPPED
    return FLAKY if result.test in verdict.flaky else PASSED


def _skipped_by_profile(verdict: Verdict) -> dict[str, set[str]]:
    skipped = {test for test, result in verdict.results.items() if result.outcome == "skipped"}
    by_profile: dict[str, set[str]] = defaultdict(set)
    for log in verdict.run.logs:
        tests = [result.test for result in log.all(TryResult)]
        by_profile[log.started.profile] |= skipped.intersection(tests)
    return dict(by_profile)
