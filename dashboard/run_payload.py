"""The page's data about one run. All that it says of the outcome is the verdict's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..scheduler.results.events import Collected, Started
from ..scheduler.results.runs import Attempt
from ..scheduler.results.verdict import ShardReport, Verdict
from .breakdown import break_down
from .incidents import Tries, incidents_of
from .liveness import Life
from .outputs import without_escapes
from .timeline import TimelineSpan, Track, place_names, tracks_of_attempt

_ENDED = Life(is_alive=False, quiet_seconds=0.0)


def run_title(started: Started) -> str:
    return " ".join(filter(None, [started.run, started.suite, started.lane]))


def run_section(verdict: Verdict, lives: Mapping[str, Life] | None) -> dict[str, Any]:
    """`lives` is what a server has seen of the attempts that have not ended."""
    run, lives = verdict.run, lives or {}
    is_running = any(life.is_alive for life in lives.values())
    latest = {chain[-1].started.attempt: chain[-1] for chain in run.standing()}
    shards = [
        _shard(report, attempt, lives.get(name, _ENDED))
        for report, (name, attempt) in zip(verdict.shards, latest.items(), strict=True)
    ]
    killed = {
        name for name, shard in zip(latest, shards, strict=True) if shard["state"] == "killed"
    }
    tracks: list[Track] = []
    for attempt in sorted(run.attempts, key=lambda attempt: attempt.started.shard):
        life = lives.get(attempt.started.attempt, _ENDED)
        tracks += tracks_of_attempt(
            attempt, is_alive=life.is_alive, quiet_seconds=life.quiet_seconds
        )
    counting = [track for track in tracks if track.attempt.started.attempt in latest]
    tries, places = Tries(verdict), place_names(run)
    incidents = incidents_of(verdict, tries)
    if is_running:  # What is missing may yet come.
        incidents = [incident for incident in incidents if incident.status != "incomplete"]
    return {
        "id": run_title(run.started),
        "attemptIds": [attempt.started.attempt for attempt in run.attempts],
        "time": run.started.time,
        "commit": run.started.commit,
        "profile": run.started.profile,
        "verdict": "running" if is_running else verdict.code.name.lower(),
        "counts": verdict.counts(),
        "flaky": {test: sum(f.seconds for f in failed) for test, failed in verdict.flaky.items()},
        "problems": [] if is_running else list(map(without_escapes, verdict.problem_messages)),
        "incidents": incidents,
        "toGo": len(verdict.not_run) if is_running else 0,
        "notRun": [] if is_running else _not_run(verdict, list(latest.values())),
        "filesNotRun": [] if is_running else list(verdict.files_not_run.items()),
        "missingShards": verdict.missing_shards,
        "shards": shards,
        "breakdown": break_down(counting, killed),
        "tracks": [_track(track, places, tries, latest) for track in tracks],
    }


def _shard(report: ShardReport, attempt: Attempt, life: Life) -> dict[str, Any]:
    state = "finished"
    if life.is_alive:
        state = "running"
    elif not report.finished:
        state = "interrupted" if attempt.finished else "killed"
    return {
        **vars(report),
        "seconds": report.seconds + life.quiet_seconds,
        "state": state,
        "host": attempt.started.host,
        "underWay": [] if state == "finished" else attempt.tests_under_way,
    }


def _not_run(verdict: Verdict, latest: list[Attempt]) -> list[tuple[str, int | None]]:
    """Each with its shard, unless that has left no log to claim it."""
    if not verdict.not_run:
        return []
    owners: dict[str, int] = {}
    for attempt in latest:
        for collected in attempt.all(Collected):
            owners |= dict.fromkeys(collected.tests, attempt.started.shard)
    return [(test, owners.get(test)) for test in verdict.not_run]


def _track(
    track: Track, places: dict[str, str], tries: Tries, latest: Mapping[str, Attempt]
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


def _span(span: TimelineSpan, tries: Tries) -> list[object]:
    """A row that ends early where the rest is as usual, since a run may have a million."""
    row: list[object] = [span.kind, span.name, round(span.start, 4), round(span.seconds, 4)]
    if result := span.result:
        predicted = None if result.predicted is None else round(result.predicted, 4)
        row += [result.outcome, round(result.seconds, 4), predicted]
        count = tries.count(result.test)
        if result.failed or count > 1:
            row += [tries.number(result), count, tries.status(result) if result.failed else None]
    return row
