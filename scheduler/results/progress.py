"""A moment of a run, for whoever displays it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from .events import TryResult, Uncollected


@dataclass(frozen=True)
class WorkerState:
    """What one worker is doing."""

    name: str
    device: str | None
    doing: str
    """A test's id, or a word such as "importing" or "idle"."""
    seconds: float
    """How long the worker has been doing that."""
    done: int
    """How many tests the worker has run."""


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    elapsed: float
    total: int
    counts: Counter[str]
    seconds_left: float | None = None
    workers: list[WorkerState] = field(default_factory=list)


class Observer(Protocol):
    """Whoever shows a run to the user while it goes on."""

    def progress(self, progress: Progress) -> None:
        """Called a few times a second."""

    def failure(self, event: TryResult | Uncollected) -> None: ...

    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...
