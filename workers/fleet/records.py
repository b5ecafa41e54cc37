"""What a fleet keeps in Redis about a run, as JSON."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Final, Literal, TypeVar

import msgspec
from msgspec import Struct

from ...durations.errors import ShardctlError
from ...durations.secrets import Secrets
from ...durations.suite import Suite
from ...scheduler.engine.catalog import Isolate, Together
from ...scheduler.planning.plan import Keep, Plan
from ...scheduler.results.events import Event, Started, Walk, Walked
from ..bundled import arguments_for

T = TypeVar("T")

PROTOCOL: Final = 3

Phase = Literal["running", "closing", "done", "gone"]
"""While a run is closing, nothing is left to start and workers are tearing their fixtures down."""

encode = msgspec.json.Encoder().encode


class Unreadable(ShardctlError):
    def __init__(self, what: str, error: object) -> None:
        super().__init__(
            f"Redis holds {what} that this shardctl cannot read: {error}",
            hint="use one version of shardctl on every machine",
        )


def decode(data: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Unreadable(what, error) from None


class Order(Struct, omit_defaults=True):
    """What the submitter asked for. It names no absolute path of its project."""

    arguments: list[str] = []
    kernels: bool = False
    op_traces: list[str] = []
    folder: str = "."
    """Where pytest starts, from the project's root."""
    stop_arguments: list[str] = []
    retries: int = 0
    timeout: float | None = None
    isolate: Isolate | None = None
    recycle_after: int | None = None
    keep: Keep | None = None
    collect_all: bool = False
    quarantine: str = ""
    profile: str | None = None
    needs_gpu: bool = False
    cwd_first: bool = False
    store: str = ""
    """From the project's root. A store that is committed changes with each run, and is no code."""

    def masked(self) -> Order:
        arguments = Secrets.of_process(self.arguments).in_arguments(self.arguments)
        return msgspec.structs.replace(self, arguments=arguments)

    def pytest_arguments(self) -> list[str]:
        traces = [Path(trace) for trace in self.op_traces]
        own = arguments_for(self.arguments, kernels=self.kernels, op_traces=traces)
        return [*own, *self.stop_arguments]


class Spec(Struct, kw_only=True):
    """One attempt at a run, fixed by whoever created it."""

    protocol: Literal[3] = PROTOCOL
    order: Order
    lead: Started
    walk: Walk
    walked: Walked
    maxfail: int = 0
    together: Together | None = None
    joined: bool = False
    """CI jobs work on it, and those of another environment belong to another suite."""
    lanes: Plan | None = None


class Estimates(Struct):
    """For the worker that forms the batches, whose own store may be another."""

    suite: Suite
    done: set[str]


class View(Struct):
    """What a process has collected, besides the `Collected` events of its entry."""

    worker: str
    order: list[str]
    ordered: bool


class Entry(Struct, omit_defaults=True):
    """Some lines of one log."""

    writer: str
    events: list[Event] = []
    view: View | None = None
    reports: bytes = b""
    """pytest's own reports, for the submitter's plugins."""
    handed_back: dict[str, list[str]] = {}
    """For each job, the tests that are now in other batches."""


def pack_reports(lines: list[str]) -> bytes:
    """They repeat themselves so much that they shrink to a tenth."""
    return zlib.compress("".join(f"{line}\n" for line in lines).encode()) if lines else b""


def unpack_reports(packed: bytes) -> bytes:
    try:
        return zlib.decompress(packed) if packed else b""
    except zlib.error as error:
        raise Unreadable("a report", error) from None


class Standing(Struct):
    """A moment of an attempt."""

    phase: Phase
    queued: int = 0
    ended: float = 0.0
    ending: str = ""
    """Why it was ended early."""
    seconds: float = 0.0
    """The estimate of all its tests, once they are known."""
    refusals: dict[str, str] = {}
    """The workers that will not serve it, and why."""
    views: int = 0
    """How many processes have told what they collected."""

    @property
    def has_work(self) -> bool:
        return bool(self.queued) or not self.views
