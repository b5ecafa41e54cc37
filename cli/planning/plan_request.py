"""The options of ``shardctl plan``, as one value."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...durations.backends.base import NoTimings, Readable
from ...durations.store.location import StoreLocation
from ...scheduler.planning.plan import Keep
from ...scheduler.results.events import Lane
from ...workers.bundled import arguments_for


@dataclass(frozen=True)
class ShardPlanRequest:
    """What the user wants planned. A field without a docstring holds the option of its name."""

    shards: int | None
    runners: str | None
    target: float | None
    out: Path | None
    no_collect: bool
    tests: Path | None
    shard: str | None
    profile: str | None
    location: StoreLocation
    """The value of ``--store``."""
    store: Readable
    """The opened store. It is a `NoTimings` if its bucket cannot be reached."""
    durations: Path | None
    select: str | None
    keep: Keep | None
    lane: Lane | None
    slow_threshold: float
    output: str
    """The value of ``--format``."""
    kernels: bool
    op_traces: tuple[Path, ...]
    arguments: tuple[str, ...]
    """The arguments after ``--``."""

    @property
    def reads_store(self) -> bool:
        """Whether the timings come from the store: no file replaces it, and it was reached."""
        return self.durations is None and not isinstance(self.store, NoTimings)

    def pytest_arguments(self) -> list[str]:
        """Return the user's arguments for pytest, with those that the bundled suite needs."""
        return arguments_for(self.arguments, kernels=self.kernels, op_traces=self.op_traces)
