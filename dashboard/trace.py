"""A run in Chrome's trace event format, which Perfetto opens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..scheduler.results.events import Started
from ..scheduler.results.verdict import Verdict
from .timeline import TimelineSpan, tracks_of

_MICROSECONDS = 1_000_000


def chrome_trace(verdicts: list[Verdict]) -> dict[str, Any]:
    """Return a trace with one process for each shard, and one thread for each of its workers."""
    tracks = [track for verdict in verdicts for track in tracks_of(verdict.run)]
    origin = min((track.attempt.started.time for track in tracks), default=0.0)
    processes: dict[str, int] = {}
    events = []
    for thread, track in enumerate(tracks, 1):
        started = track.attempt.started
        if started.attempt not in processes:
            process = len(processes) + 1
            processes[started.attempt] = process
            events.append(_label("process_name", _process_name(started), process, 0))
        process = processes[started.attempt]
        events.append(_label("thread_name", track.name, process, thread))
        for event in _slices(track.spans, started.time - origin):
            events.append({**event, "pid": process, "tid": thread})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _process_name(started: Started) -> str:
    parts = [started.suite, started.lane, f"shard {started.shard}/{started.shards}", started.host]
    return ", ".join(filter(None, parts))


def _label(kind: str, name: str, process: int, thread: int) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": process, "tid": thread, "args": {"name": name}}


def _slices(spans: list[TimelineSpan], offset: float) -> Iterator[dict[str, Any]]:
    """Yield one event for each span, `offset` seconds later.

    Perfetto drops a slice that partly overlaps another. So a fixture is cut to fit inside the
    slice that it began in, and any other slice is moved to begin after the one before it.
    """
    outer_end = inner_end = 0
    for span in spans:
        start = round((offset + span.start) * _MICROSECONDS)
        length = round(span.seconds * _MICROSECONDS)
        if span.kind == "fixture" and max(start, inner_end) < outer_end:
            start = max(start, inner_end)
            length = min(length, outer_end - start)
            inner_end = start + length
        else:
            start = max(start, outer_end)
            inner_end = start
            outer_end = start + length
        yield {
            "ph": "X",
            "name": span.name,
            "cat": span.kind,
            "ts": start,
            "dur": length,
            "args": _arguments(span),
        }


def _arguments(span: TimelineSpan) -> dict[str, object]:
    result = span.result
    if result is None:
        return {}
    arguments: dict[str, object] = {"outcome": result.outcome}
    if result.predicted is not None:
        arguments["predicted_seconds"] = result.predicted
    if result.message:
        arguments["message"] = result.message
    return arguments
