"""Who is alive: the workers that RQ lists, with what shardctl adds to each one's record."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace
from rq.worker_registration import REDIS_WORKER_KEYS

from ....scheduler.engine.workers import WorkerInfo
from ..link import RedisLink
from ..records import Unreadable, decode

FIELD: Final = "shardctl"
"""The field of RQ's hash for a worker that holds shardctl's record."""


class WorkerRecord(Struct, omit_defaults=True):
    """What a worker tells the fleet with each heartbeat. It expires with the worker's lease."""

    worker: WorkerInfo
    folder: str
    bound_to: str = ""
    """The only attempt that a CI job serves."""
    code: str = ""
    """The `AttemptSpec.code` of the run that it serves."""
    members: list[str] = []
    """The memberships that its machine holds."""


def read_worker_records(link: RedisLink) -> list[WorkerRecord]:
    """The records of all living workers."""

    def read() -> Any:
        keys = sorted(link.redis.smembers(REDIS_WORKER_KEYS))
        pipeline = link.redis.pipeline(transaction=False)
        for key in keys:
            pipeline.hget(key, FIELD)
        values = pipeline.execute()
        dead = [key for key, value in zip(keys, values, strict=True) if value is None]
        if dead:  # A worker that was only late lists itself again with its next heartbeat.
            link.redis.srem(REDIS_WORKER_KEYS, *dead)
        return values

    records = []
    for value in filter(None, link.call(read)):
        with contextlib.suppress(Unreadable):  # Another version's worker serves none of our runs.
            records.append(decode(value, WorkerRecord, "a worker"))
    return records


def candidates(
    records: Iterable[WorkerRecord], attempt: str, refusals: Mapping[str, str]
) -> list[WorkerRecord]:
    """The workers that serve an attempt, or may yet."""
    return [
        record
        for record in records
        if record.bound_to in ("", attempt) and record.worker.name not in refusals
    ]


def available_among(
    candidates: Iterable[WorkerRecord], attempt: str, code: str
) -> list[WorkerInfo]:
    """The workers that an attempt can count on. One that serves another run needs the same code."""
    workers = []
    for record in candidates:
        if record.worker.attempt in ("", attempt):
            workers.append(record.worker)
        elif record.code == code:
            workers.append(replace(record.worker, is_busy_elsewhere=True))
    return workers
