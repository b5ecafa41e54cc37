"""The page's data about one run. Every outcome in it comes from the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..scheduler.results.events import Collected, Started, TryResult
from ..scheduler.results.runs import Attempt, SuiteRun
from ..scheduler.results.verdict import ShardReport, Verdict
from .breakdown import break_down
from .incidents import Incident, TryIndex, incidents_of
from .liveness import AttemptLiveness
from .outputs import without_escapes
from .timeline import TimelineSpan, Track, place_names, tracks_of_attempt

_ENDED = AttemptLiveness(is_alive=False, quiet_seconds=0.0)


def run_title(started: Started) -> str:
    return " ".join(filter(None, [started.run, started.suite, started.lane]))


def run_section(verdict: Verdict, liveness: Mapping[str, AttemptLiveness] | None) -> dict[str, Any]:
    """Return a run's data. Only a server knows the `liveness` of attempts that have not ended."""
    run = verdict.run
    liveness = liveness or {}
    is_running = any(attempt.is_alive for attempt in liveness.values())
    latest_attempts = {attempts[-1].started.attempt: attempts[-1] for attempts in run.standing()}
    shards = []
    killed = set()
    for report, (attempt_id, attempt) in zip(verdict.shards, latest_attempts.items(), strict=True):
        shard = _shard(report, attempt, liveness.get(attempt_id, _ENDED))
        shards.append(shard)
        if shard["state"] == "killed":
            killed.add(attempt_id)
    tracks = _tracks_of_all_attempts(run, liveness)
    latest_tracks = [track for track in tracks if track.attempt.started.attempt in latest_attempts]
    tries = TryIndex(verdict)
    places = place_names(run)
    section = {
        "id": run_title(run.started),
        "attemptIds": [attempt.started.attempt for attempt in run.attempts],
        "time": run.started.time,
        "commit": run.started.commit,
        "profile": run.started.profile,
        "counts": verdict.counts(),
        "flaky": {test: _total_seconds(failures) for test, failures in verdict.flaky.items()},
        "missingShards": verdict.missing_shards,
        "shards": shards,
        "breakdown": break_down(latest_tracks, killed),
        "tracks": [_track(track, places, tries, latest_attempts) for track in tracks],
    }
    incidents = incidents_of(verdict, tries)
    if is_running:
        return section | _outcome_so_far(verdict, incidents)
    return section | _final_outcome(verdict, incidents, list(latest_attempts.values()))


def _outcome_so_far(verdict: Verdict, incidents: list[Incident]) -> dict[str, Any]:
    """While a run goes on, a missing result is no problem, because it may still come."""
    return {
        "verdict": "running",
        "problems": [],
        "incidents": [incident for incident in incidents if incident.status != "incomplete"],
        "toGo": len(verdict.not_run),
        "notRun": [],
        "filesNotRun": [],
    }


def _final_outcome(
    verdict: Verdict, incidents: list[Incident], latest_attempts: list[Attempt]
) -> dict[str, Any]:
    return {
        "verdict": verdict.code.name.lower(),
        "problems": [without_escapes(message) for message in verdict.problem_messages],
        "incidents": incidents,
        "toGo": 0,
        "notRun": _not_run(verdict, latest_attempts),
        "filesNotRun": list(verdict.files_not_run.items()),
    }


def _total_seconds(results: Iterable[TryResult]) -> float:
    return sum(result.seconds for result in results)


def _tracks_of_all_attempts(run: SuiteRun, liveness: Mapping[str, AttemptLiveness]) -> list[Track]:
    tracks: list[Track] = []
    for attempt in sorted(run.attempts, key=lambda attempt: attempt.started.shard):
        known = liveness.get(attempt.started.attempt, _ENDED)
        tracks += tracks_of_attempt(
            attempt, is_alive=known.is_alive, quiet_seconds=known.quiet_seconds
        )
    return tracks


def _shard(report: ShardReport, attempt: Attempt, liveness: AttemptLiveness) -> dict[str, Any]:
    state = "finished"
    if liveness.is_alive:
        state = "running"
    elif not report.finished:
        state = "interrupted" if attempt.finished else "killed"
    return {
        **vars(report),
        "seconds": report.seconds + liveness.quiet_seconds,
        "state": state,
        "host": attempt.started.host,
        "underWay": [] if state == "finished" else attempt.tests_under_way,
    }


def _not_run(verdict: Verdict, latest: list[Attempt]) -> list[tuple[str, int | None]]:
    """Return each test without a result, with its shard. That is None if the shard left no log."""
    if not verdict.not_run:
        return []
    owners: dict[str, int] = {}
    for attempt in latest:
        for collected in attempt.all(Collected):
            owners |= dict.fromkeys(collected.tests, attempt.started.shard)
    return [(test, owners.get(test)) for test in verdict.not_run]


def _track(
    track: Track, places: dict[str, str], tries: TryIndex, latest: Mapping[str, Attempt]
) -> dict[str, Any]:
    started = track.attempt.started
    return {
        "key": track.writer,
        "name": places[track.writer],
        "isLatest": started.attempt in latest,
        "hasEnd": track.attempt.finished is not None,
        "predicted": started.predicted,
        "spans": [_span(span, tries) for span in track.spans],
    }


def _span(span: TimelineSpan, tries: TryIndex) -> list[object]:
    """Return a span as a list that omits the usual values, since a run may have a million."""
    row: list[object] = [span.kind, span.name, round(span.start, 4), round(span.seconds, 4)]
    result = span.result
    if result is None:
        return row
    predicted = None if result.predicted is None else round(result.predicted, 4)
    row += [result.outcome, round(result.seconds, 4), predicted]
    count = tries.count(result.test)
    if result.failed or count > 1:
        status = tries.status(result) if result.failed else None
        row += [tries.number(result), count, status]
    return row
