"""The names of shardctl's own keys in Redis, and their expiry."""

from __future__ import annotations

from typing import Any

from ...scheduler.digest import digest
from .link import KEEP_SECONDS, PREFIX

OPEN_ATTEMPTS = f"{PREFIX}runs"
"""A set of the attempts that have not ended. Workers look for work in it."""

INDEX_PATTERN = f"{PREFIX}run:*"

MARK = ""
"""A field or member that a key gets at its creation, and never again.

A server may evict any key, and the next write would create it anew without its contents. The
missing mark shows that.
"""


class AttemptKeys:
    def __init__(self, attempt: str) -> None:
        base = f"{PREFIX}attempt:{attempt}"
        self.spec = base
        """A hash of what the submitter has fixed: the spec, the estimates and the arguments."""
        self.phase = f"{base}:phase"
        self.progress = f"{base}:progress"
        """A hash of counters, and of the attempt's queues and kinds of worker."""
        self.log = f"{base}:log"
        """A stream of `StreamEntry`."""
        self.jobs = f"{base}:jobs"
        """A hash of the jobs whose results are not all in the log, each with who took it last."""
        self.members = f"{base}:members"
        """A set of the memberships whose changes count."""
        self.views = f"{base}:views"
        """A set with a digest of each view that the log has."""
        self.refusals = f"{base}:refusals"
        """A hash of the workers that will not serve the attempt, each with its reason."""
        self.worker_ids = f"{base}:worker-ids"
        """A hash of each machine's first xdist worker id, and each folder's next free one."""
        self.maintenance_turn = f"{base}:reaping"
        """Whoever creates this short-lived key maintains the attempt for one turn."""
        self.suspects = f"{base}:suspects"
        """The jobs or members that seem lost, each with the time since when."""

    def changes_of(self, member: str) -> str:
        """Counts a member's changes. Once it is deleted, no further change is stored."""
        return f"{self.spec}:member:{member}"


def index_key(run_id: str) -> str:
    """A hash that lists a run's attempts, with one `index_field` for each suite and lane."""
    return f"{PREFIX}run:{digest(run_id)}"


def index_field(suite: str, lane: str | None) -> str:
    return f"{lane or ''}:{suite}"


def set_expiry(pipeline: Any, *keys: str) -> None:
    """Call it after every write: any write may create its key, and no key may stay for ever."""
    for key in keys:
        pipeline.expire(key, KEEP_SECONDS)


def as_text(reply: bytes | None) -> str:
    return (reply or b"").decode(errors="replace")
