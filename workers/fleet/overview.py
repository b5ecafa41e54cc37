"""The runs and workers that one server knows."""

from __future__ import annotations

import contextlib
from collections import Counter

from msgspec import Struct

from .link import Outage, RedisLink
from .on_rq.worker_records import read_worker_records
from .records import Unreadable
from .run_index import latest_attempts
from .run_state import RunState


class FleetRunStatus(Struct):
    run_id: str
    suite: str
    lane: str | None
    state: str
    started: float
    commit: str | None
    workers: int
    queued: int
    refusals: dict[str, str]


class WorkerSummary(Struct):
    name: str
    profile: str
    run_id: str | None
    folder: str


class Overview(Struct):
    runs: list[FleetRunStatus]
    """Newest first."""
    workers: list[WorkerSummary]


def read_overview(link: RedisLink) -> Overview:
    records = read_worker_records(link)
    workers_by_attempt = Counter(record.worker.attempt for record in records)
    runs = {}
    for attempt in latest_attempts(link):
        # The attempt may have expired since it was listed, or be another version's.
        with contextlib.suppress(Outage, Unreadable):
            runs[attempt] = _summary(RunState(link, attempt), workers_by_attempt[attempt])
    workers = []
    for record in records:
        worker = record.worker
        run = runs.get(worker.attempt)
        run_id = run.run_id if run else None
        workers.append(WorkerSummary(worker.name, worker.place.profile, run_id, record.folder))
    newest_first = sorted(runs.values(), key=lambda run: -run.started)
    return Overview(newest_first, workers)


def _summary(state: RunState, workers: int) -> FleetRunStatus:
    lead = state.spec.lead
    status = state.status()
    word: str = status.phase
    if status.ending:
        word = "ended early"
    elif status.phase == "running" and not workers:
        word = "waiting"
    return FleetRunStatus(
        run_id=lead.run,
        suite=lead.suite,
        lane=lead.lane,
        state=word,
        started=lead.time,
        commit=lead.commit,
        workers=workers,
        queued=status.queued,
        refusals=status.refusals,
    )
