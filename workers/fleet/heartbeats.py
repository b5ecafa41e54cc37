"""Who is alive. Each ``shardctl worker`` keeps one key, which expires unless it is renewed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from ...scheduler.engine.workers import WorkerInfo
from .link import KEEP_SECONDS, PREFIX, Link
from .records import Unreadable, decode, encode
from .run_state import RunState

_NAMES = f"{PREFIX}workers"


class Heartbeat(Struct):
    """The workers of one process. A seat's name is the process's, a slash and a number."""

    name: str
    folder: str
    seats: list[WorkerInfo]
    bound_to: str = ""
    """The only attempt that a CI job serves."""


def announce(link: Link, heartbeat: Heartbeat, lease: float) -> None:
    def write() -> None:
        pipeline = link.redis.pipeline()
        pipeline.set(_key(heartbeat.name), encode(heartbeat), px=round(lease * 1000))
        pipeline.sadd(_NAMES, heartbeat.name).expire(_NAMES, KEEP_SECONDS).execute()

    link.call(write)


def withdraw(link: Link, name: str) -> None:
    link.call(lambda: link.redis.pipeline().delete(_key(name)).srem(_NAMES, name).execute())


def read_heartbeats(link: Link) -> list[Heartbeat]:
    def read() -> Any:
        names = sorted(name.decode(errors="replace") for name in link.redis.smembers(_NAMES))
        values = link.redis.mget([_key(name) for name in names]) if names else []
        if dead := [name for name, value in zip(names, values, strict=True) if value is None]:
            link.redis.srem(_NAMES, *dead)
        return values

    heartbeats = []
    for value in filter(None, link.call(read)):
        with contextlib.suppress(Unreadable):  # Another version's worker serves none of our runs.
            heartbeats.append(decode(value, Heartbeat, "a worker"))
    return heartbeats


def candidates(
    heartbeats: Iterable[Heartbeat], attempt: str, refusals: Mapping[str, str]
) -> list[WorkerInfo]:
    """The workers that serve an attempt, or may yet."""
    return [
        seat
        for heartbeat in heartbeats
        if heartbeat.bound_to in ("", attempt)
        for seat in heartbeat.seats
        if seat.name not in refusals
    ]


class Reaper:
    """Gives dead workers' jobs to the living. Call `reap` several times a lease."""

    def __init__(self, link: Link, lease: float) -> None:
        self._link, self._lease = link, lease
        self._steady_since = self._last = time.monotonic()

    def reap(self, states: Iterable[RunState]) -> list[str]:
        # While Redis was away nobody could renew a key, so all get a whole lease to do it.
        now = time.monotonic()
        if now - self._last > self._lease / 2 or self._link.last_trouble > self._last:
            self._steady_since = now
        self._last = now
        if now - self._steady_since < self._lease:
            return []
        return [seat for state in states for seat in state.reap()]


def _key(name: str) -> str:
    return f"{PREFIX}worker:{name}"
