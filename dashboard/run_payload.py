"""The page's data about one run."""

from __future__ import annotations

from typing import Any

from ..scheduler.results.verdict import Verdict
from .breakdown import break_down
from .timeline import Span, Track, tracks_of

_MOST_OUTPUTS = 200
_OUTPUT_LENGTH = 8_000
_MESSAGE_LENGTH = 500


def run_section(verdict: Verdict, now: float | None) -> dict[str, Any]:
    """With `now`, a run that has not finished is taken to be going on."""
    started = verdict.run.started
    live = now is not None and any(c[-1].finished is None for c in verdict.run.standing())
    tracks = tracks_of(verdict.run, now=now if live else None)
    return {
        "id": " ".join(filter(None, [started.run, started.suite, started.lane])),
        "time": started.time,
        "commit": started.commit,
        "profile": started.profile,
        "verdict": "running" if live else verdict.code.name.lower(),
        "counts": verdict.counts(),
        "notRun": len(verdict.not_run),
        "problems": [] if live else verdict.problem_messages,
        "shards": verdict.shards,
        "breakdown": break_down(tracks),
        "tracks": [_track(track) for track in tracks],
        "incidents": _incidents(tracks),
    }


def _track(track: Track) -> dict[str, Any]:
    started = track.attempt.started
    return {
        "name": f"shard {started.shard}, {track.name}" if started.shards > 1 else track.name,
        "predicted": started.predicted,
        "spans": [_span(span) for span in track.spans],
    }


def _span(span: Span) -> list[object]:
    row: list[object] = [span.kind, span.name, round(span.start, 4), round(span.seconds, 4)]
    if result := span.result:
        predicted = None if result.predicted is None else round(result.predicted, 4)
        row += [result.outcome, round(result.seconds, 4), predicted]
    return row


def _incidents(tracks: list[Track]) -> list[dict[str, Any]]:
    """Every try that failed. Only the first ones keep their output, which can be long."""
    failed = [(s, s.result) for t in tracks for s in t.spans if s.result and s.result.failed]
    return [
        {
            "test": result.test,
            "outcome": result.outcome,
            "retried": span.kind == "retry",
            "start": round(span.start, 4),
            "message": result.message[:_MESSAGE_LENGTH],
            "output": result.detail[-_OUTPUT_LENGTH:] if at < _MOST_OUTPUTS else "",
        }
        for at, (span, result) in enumerate(failed)
    ]
