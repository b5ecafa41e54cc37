"""Finding the attempts that a server knows, by their ids."""

from __future__ import annotations

from typing import Any

from .keys import INDEX_PATTERN, OPEN_ATTEMPTS, as_text, index_key
from .link import RedisLink

_KEYS_PER_SCAN = 1000


def attempt_ids(link: RedisLink, run_id: str) -> dict[str, list[str]]:
    """For each `index_field` of a run, its attempts, oldest first."""
    index = link.call(lambda: link.redis.hgetall(index_key(run_id)))
    return {as_text(field): as_text(attempts).split() for field, attempts in sorted(index.items())}


def open_attempts(link: RedisLink) -> list[str]:
    attempts = link.call(lambda: link.redis.smembers(OPEN_ATTEMPTS))
    return sorted(as_text(attempt) for attempt in attempts)


def latest_attempts(link: RedisLink) -> list[str]:
    """The latest attempt of each suite and lane, of every run that Redis still has."""
    keys = link.call(lambda: set(link.redis.scan_iter(INDEX_PATTERN, _KEYS_PER_SCAN)))

    def read_indexes() -> Any:
        pipeline = link.redis.pipeline()
        for key in keys:
            pipeline.hvals(key)
        return pipeline.execute()

    latest = []
    for index in link.call(read_indexes):
        for listed in index:
            attempts = as_text(listed).split()
            if attempts:
                latest.append(attempts[-1])
    return latest
