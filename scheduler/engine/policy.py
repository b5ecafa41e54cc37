"""What the user asked of a run, and so which failures stand."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from ..results.events import Needs
from .tasks import Task

Label = Literal["rerun", "quarantined"]
"""What pytest's plugins are told in place of a failure that does not stand."""


class Shortage(Enum):
    """What a failing test has run out of."""

    GPU = "GPU memory"
    HOST = "memory"


class FailureDecision(Enum):
    """What becomes of a failure. The value is the reason, for ``--debug``."""

    STANDS = "it stands"
    RETRY = "it is tried again in a fresh process, since its retries allow that"
    RETRY_FOR_PLUGIN = "it is tried again, since a plugin asks for that"
    ALONE = "it runs again alone, since it ran out of GPU memory beside other tests"
    ALONE_ON_HOST = "it runs again alone, since it was killed for memory beside other tests"
    QUARANTINED = "it does not count, since the test is quarantined"
    ONLY_A_CHECK = "it is not recorded, since this try only checks a worker"

    @property
    def label(self) -> Label | None:
        if self is FailureDecision.STANDS:
            return None
        return "quarantined" if self is FailureDecision.QUARANTINED else "rerun"


@dataclass(frozen=True)
class Policy:
    """The settings of a run that the engine goes by."""

    retries: int = 0
    maxfail: int = 0
    most_deaths: int | None = None
    """xdist's ``--max-worker-restart``, if the user has given it."""
    recycle_after: int | None = None
    quarantine: Container[str] = ()
    pin: bool = False
    """Whether a process sees only the devices that it was started for."""
    memory: int = 0
    """How much of the host's memory the workers may hold together. 0 is no limit."""
    single_batch: bool = False
    """A process gets all its tests at once, as plain pytest's own loop needs them."""

    def decide_failure(
        self, task: Task, test: str, needs: Needs, *, starved: Shortage | None, refused: bool
    ) -> FailureDecision:
        """Decide what becomes of a test's own failure.

        `starved` is what it ran out of beside other tests, and `refused` that the run
        cannot meet its needs, which no retry would change.
        """
        if task.check is not None:
            return FailureDecision.ONLY_A_CHECK
        if starved is Shortage.GPU:
            return FailureDecision.ALONE
        if starved is Shortage.HOST:
            return FailureDecision.ALONE_ON_HOST
        retries = self.retries if needs.retries is None else needs.retries
        if task.retries_used < retries and not refused:
            return FailureDecision.RETRY
        if test in self.quarantine:
            return FailureDecision.QUARANTINED
        return FailureDecision.STANDS
