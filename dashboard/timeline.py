"""What each worker of a run did, and when."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..scheduler.results.events import Collected, Shared, Started, TryResult
from ..scheduler.results.runlog import Log
from ..scheduler.results.runs import Attempt, SuiteRun, unanswered_start

SpanKind = Literal["startup", "import", "fixture", "test", "retry", "running", "unfinished"]


@dataclass(slots=True)
class TimelineSpan:
    """One bar of the timeline."""

    kind: SpanKind
    """A ``retry`` is a try that a later one replaced. A test without a result is ``running`` if
    its attempt is alive, and otherwise ``unfinished``. It then took at least `seconds`."""
    name: str
    start: float
    """Seconds since the shard's own start, because the clocks of two machines need not agree."""
    seconds: float
    result: TryResult | None = None

    @property
    def end(self) -> float:
        return self.start + self.seconds


@dataclass
class Track:
    """One worker's row of the timeline, across all the processes that the worker had."""

    attempt: Attempt
    name: str
    writer: str
    """The id of the worker's first log."""
    spans: list[TimelineSpan]


def tracks_of(run: SuiteRun) -> list[Track]:
    """Return one track for each worker of each shard's latest attempt."""
    tracks: list[Track] = []
    for attempts in run.standing():
        tracks += tracks_of_attempt(attempts[-1])
    return tracks


def tracks_of_attempt(
    attempt: Attempt, *, is_alive: bool = False, quiet_seconds: float = 0.0
) -> Iterator[Track]:
    """Yield each worker's track. The attempt ran for `quiet_seconds` after its last log line."""
    logs_by_worker: dict[str | None, list[Log]] = defaultdict(list)
    for log in attempt.logs:
        logs_by_worker[log.started.worker].append(log)
    last_tries = {id(tries[-1]) for tries in attempt.tries().values()}
    end = attempt.seconds + quiet_seconds
    for worker in sorted(logs_by_worker, key=_numeric_order):
        logs = logs_by_worker[worker]
        started = logs[0].started
        spans: list[TimelineSpan] = []
        for log in logs:
            spans += _spans(log, last_tries)
        is_supervisor = worker is None and len(logs_by_worker) > 1
        if is_supervisor and all(span.kind == "startup" for span in spans):
            continue
        origin = _origin(attempt, started, spans)
        for span in spans:
            span.start = max(span.start - origin, 0.0)
        spans.sort(key=lambda span: (span.start, -span.seconds))
        # A test without a result ran until the attempt's end. In a fleet that is not known,
        # because its worker may have been lost long before.
        if not _is_in_fleet(started) and unanswered_start(logs[-1]) and _was_cut_short(attempt):
            last = next(span for span in reversed(spans) if span.kind == "unfinished")
            last.seconds = max(end - last.start, 0.0)
            if is_alive:
                last.kind = "running"
        yield Track(attempt, _worker_name(started), started.writer, spans)


def place_names(run: SuiteRun) -> dict[str, str]:
    """Return a name such as ``shard 2, attempt 1, worker 3`` for each log, by its writer id."""
    attempts_of_shard = Counter(attempt.started.shard for attempt in run.attempts)
    attempts_so_far: Counter[int] = Counter()
    names = {}
    for attempt in run.attempts:
        shard = attempt.started.shard
        attempts_so_far[shard] += 1
        parts = []
        if attempt.started.shards > 1:
            parts.append(f"shard {shard}")
        if attempts_of_shard[shard] > 1:
            parts.append(f"attempt {attempts_so_far[shard]}")
        for log in attempt.logs:
            is_supervisor = log.started.worker is None and len(attempt.logs) > 1
            worker = [] if is_supervisor else [_worker_name(log.started)]
            names[log.started.writer] = ", ".join(parts + worker)
    return names


def _numeric_order(worker: str | None) -> tuple[int, str]:
    """Sort shorter names first, so that worker 2 comes before worker 10."""
    name = worker or ""
    return len(name), name


def _is_in_fleet(worker: Started) -> bool:
    """Only a fleet's workers log a kind."""
    return bool(worker.kind)


def _worker_name(started: Started) -> str:
    name = "pytest" if started.worker is None else f"worker {started.worker}"
    return f"{name} ({started.device})" if started.device else name


def _was_cut_short(attempt: Attempt) -> bool:
    return attempt.finished is None or attempt.finished.interrupted


def _origin(attempt: Attempt, worker: Started, spans: list[TimelineSpan]) -> float:
    """Return when the attempt began, by the worker's clock."""
    origin = attempt.started.time
    if not _is_in_fleet(worker) or not spans:
        return origin
    # A fleet's worker has a clock of its own. It worked during the run, so shift its spans just
    # far enough to lie within the run.
    if attempt.finished is not None:
        origin = max(origin, max(span.end for span in spans) - attempt.seconds)
    return min(origin, min(span.start for span in spans))


def _spans(log: Log, last_tries: set[int]) -> Iterator[TimelineSpan]:
    """Yield a log's spans, with times by its own clock. `last_tries` holds results' id()s."""
    started = log.started
    if started.startup:
        yield TimelineSpan("startup", "start-up", started.time, started.startup)
    for event in log.events:
        if isinstance(event, Collected) and event.time:
            yield TimelineSpan("import", event.file, event.time, event.seconds)
        elif isinstance(event, Shared):
            kind: SpanKind = "import" if event.key.startswith("library:") else "fixture"
            yield TimelineSpan(kind, event.key, event.time, event.seconds)
        elif isinstance(event, TryResult):
            kind = "test" if id(event) in last_tries else "retry"
            seconds = event.seconds + event.shared_seconds
            yield TimelineSpan(kind, event.test, event.time or started.time, seconds, event)
    began = unanswered_start(log)
    if began is not None:
        yield TimelineSpan("unfinished", began.test, began.time, 0.0)
