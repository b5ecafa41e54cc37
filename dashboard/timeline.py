"""What each worker of a run did, and when."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..scheduler.results.events import Collected, Shared, Started, TryResult
from ..scheduler.results.runlog import Log
from ..scheduler.results.runs import Attempt, SuiteRun, unanswered_start

Kind = Literal["startup", "import", "fixture", "test", "retry", "running", "unfinished"]


@dataclass(slots=True)
class TimelineSpan:
    kind: Kind
    """A ``retry`` is a try that another replaced. A test without a result is still ``running``,
    or else ``unfinished``: it took at least `seconds`."""
    name: str
    start: float
    """Seconds since the shard began. The clocks of two machines need not agree."""
    seconds: float
    result: TryResult | None = None

    @property
    def end(self) -> float:
        return self.start + self.seconds


@dataclass
class Track:
    """One place in a pool, through all the processes that filled it."""

    attempt: Attempt
    name: str
    writer: str
    """Of its first log."""
    spans: list[TimelineSpan]


def tracks_of(run: SuiteRun) -> list[Track]:
    """One track for each worker of each shard's latest attempt."""
    return [track for chain in run.standing() for track in tracks_of_attempt(chain[-1])]


def tracks_of_attempt(
    attempt: Attempt, *, is_alive: bool = False, quiet_seconds: float = 0.0
) -> Iterator[Track]:
    """`quiet_seconds` is how long the attempt has gone on after the last line of its logs."""
    places: dict[str | None, list[Log]] = defaultdict(list)
    for log in attempt.logs:
        places[log.started.worker].append(log)
    final = {id(tries[-1]) for tries in attempt.tries().values()}
    end = attempt.seconds + quiet_seconds
    for worker in sorted(places, key=lambda name: (len(name or ""), name or "")):
        logs = places[worker]
        spans = [span for log in logs for span in _spans(log, final)]
        if worker is None and len(places) > 1 and all(s.kind == "startup" for s in spans):
            continue  # The supervisor, which runs nothing itself.
        origin = _origin(attempt, logs[0].started, spans)
        for span in spans:
            span.start = max(span.start - origin, 0.0)
        spans.sort(key=lambda span: (span.start, -span.seconds))
        # A worker that a fleet has lost did not last to the end, but any other did.
        if not logs[0].started.kind and unanswered_start(logs[-1]) and _was_cut_short(attempt):
            last = next(span for span in reversed(spans) if span.kind == "unfinished")
            last.seconds = max(end - last.start, 0.0)
            last.kind = "running" if is_alive else "unfinished"
        yield Track(attempt, _worker_name(logs[0].started), logs[0].started.writer, spans)


def place_names(run: SuiteRun) -> dict[str, str]:
    """In words, the shard, attempt and worker of each log, by its writer."""
    totals = Counter(attempt.started.shard for attempt in run.attempts)
    numbers: Counter[int] = Counter()
    names = {}
    for attempt in run.attempts:
        shard = attempt.started.shard
        numbers[shard] += 1
        parts = []
        if attempt.started.shards > 1:
            parts.append(f"shard {shard}")
        if totals[shard] > 1:
            parts.append(f"attempt {numbers[shard]}")
        for log in attempt.logs:
            is_supervisor = log.started.worker is None and len(attempt.logs) > 1
            worker = [] if is_supervisor else [_worker_name(log.started)]
            names[log.started.writer] = ", ".join(parts + worker)
    return names


def _worker_name(started: Started) -> str:
    name = "pytest" if started.worker is None else f"worker {started.worker}"
    return f"{name} ({started.device})" if started.device else name


def _was_cut_short(attempt: Attempt) -> bool:
    return attempt.finished is None or attempt.finished.interrupted


def _origin(attempt: Attempt, worker: Started, spans: list[TimelineSpan]) -> float:
    """When the attempt began, by the worker's clock."""
    origin = attempt.started.time
    if not (worker.kind and spans):
        return origin
    # A fleet's worker has a clock of its own. All that is known is that it worked during the run.
    if attempt.finished is not None:
        origin = max(origin, max(span.end for span in spans) - attempt.seconds)
    return min(origin, min(span.start for span in spans))


def _spans(log: Log, final: set[int]) -> Iterator[TimelineSpan]:
    started = log.started
    if started.startup:
        yield TimelineSpan("startup", "start-up", started.time, started.startup)
    for event in log.events:
        if isinstance(event, Collected) and event.time:
            yield TimelineSpan("import", event.file, event.time, event.seconds)
        elif isinstance(event, Shared):
            library = event.key.startswith("library:")
            yield TimelineSpan(
                "import" if library else "fixture", event.key, event.time, event.seconds
            )
        elif isinstance(event, TryResult):
            kind: Kind = "test" if id(event) in final else "retry"
            seconds = event.seconds + event.shared_seconds
            yield TimelineSpan(kind, event.test, event.time or started.time, seconds, event)
    if began := unanswered_start(log):
        yield TimelineSpan("unfinished", began.test, began.time, 0.0)
