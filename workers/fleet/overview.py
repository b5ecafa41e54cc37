"""The runs and workers that one server knows."""

from __future__ import annotations

import contextlib
from collections import Counter

from msgspec import Struct

from .link import Link, Outage
from .on_rq.presence import read_presences
from .records import Unreadable
from .run_state import RunState, latest_attempts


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


def read_overview(link: Link) -> Overview:
    seats = [(each.worker, each.folder) for each in read_presences(link)]
    staff = Counter(seat.attempt for seat, _ in seats)
    runs = {}
    for state in latest_attempts(link):
        with contextlib.suppress(Outage, Unreadable):  # Expired, or another version's.
            runs[state.attempt] = _summary(state, staff[state.attempt])
    ids = {attempt: run.run_id for attempt, run in runs.items()}
    return Overview(
        sorted(runs.values(), key=lambda run: -run.started),
        [WorkerSummary(s.name, s.place.profile, ids.get(s.attempt), folder) for s, folder in seats],
    )


def _summary(state: RunState, workers: int) -> FleetRunStatus:
    lead, standing = state.spec.lead, state.standing()
    word: str = standing.phase
    if standing.ending:
        word = "ended early"
    elif word == "running" and not workers:
        word = "waiting"
    return FleetRunStatus(
        lead.run,
        lead.suite,
        lead.lane,
        word,
        lead.time,
        lead.commit,
        workers,
        standing.queued,
        standing.refusals,
    )
