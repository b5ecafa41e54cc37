"""What each worker of a run did, and when."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..scheduler.results.events import Began, Collected, Result, Shared
from ..scheduler.results.runlog import Log
from ..scheduler.results.runs import Attempt, Run

Kind = Literal["startup", "import", "fixture", "test", "retry", "running"]


@dataclass(slots=True)
class Span:
    kind: Kind
    """A ``retry`` is a try that another replaced; ``running`` has begun and has no result."""
    name: str
    start: float
    """Seconds since the shard began. The clocks of two machines need not agree."""
    seconds: float
    result: Result | None = None


@dataclass
class Track:
    """One place in a pool, through all the processes that filled it."""

    attempt: Attempt
    name: str
    spans: list[Span]


def tracks_of(run: Run, *, now: float | None = None) -> list[Track]:
    """One track for each worker of each shard's latest attempt. Give `now` for a live run."""
    return [track for chain in run.standing() for track in _tracks(chain[-1], now)]


def _tracks(attempt: Attempt, now: float | None) -> Iterator[Track]:
    places: dict[str | None, list[Log]] = defaultdict(list)
    for log in attempt.logs:
        places[log.started.worker].append(log)
    final = {id(tries[-1]) for tries in attempt.tries().values()}
    for worker in sorted(places, key=lambda name: (len(name or ""), name or "")):
        spans = [span for log in places[worker] for span in _spans(log, final, now)]
        if worker is None and len(places) > 1 and all(s.kind == "startup" for s in spans):
            continue  # The supervisor, which runs nothing itself.
        for span in spans:
            span.start = max(span.start - attempt.started.time, 0.0)
        spans.sort(key=lambda span: (span.start, -span.seconds))
        device = places[worker][0].started.device
        name = "pytest" if worker is None else f"worker {worker}"
        yield Track(attempt, f"{name} ({device})" if device else name, spans)


def _spans(log: Log, final: set[int], now: float | None) -> Iterator[Span]:
    started = log.started
    if started.startup:
        yield Span("startup", "start-up", started.time, started.startup)
    running: Began | None = None
    for event in log.events:
        if isinstance(event, Collected) and event.time:
            yield Span("import", event.file, event.time, event.seconds)
        elif isinstance(event, Shared):
            library = event.key.startswith("library:")
            yield Span("import" if library else "fixture", event.key, event.time, event.seconds)
        elif isinstance(event, Began):
            running = event
        elif isinstance(event, Result):
            running = None
            kind: Kind = "test" if id(event) in final else "retry"
            seconds = event.seconds + event.shared_seconds
            yield Span(kind, event.test, event.time or started.time, seconds, event)
    if running is not None:
        seconds = max(now - running.time, 0.0) if now else 0.0
        yield Span("running", running.test, running.time, seconds)
