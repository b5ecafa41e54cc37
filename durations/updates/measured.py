"""What a run has measured, in a form that can be added to any store, now or later."""

from __future__ import annotations

from msgspec import Struct

from ..store.contents import Count, MachineSpeed, Seconds, Time, Unserved
from ..trend.records import RunSummary
from .upkeep import Seen


class TestSample(Struct, array_like=True, gc=False):
    index: Count
    """Of its event in the log."""
    test: str
    seconds: Seconds
    outcome: str
    compile_seconds: Seconds
    uses: list[str]
    gpu_memory: Count
    memory: Count


class ImportSample(Struct, array_like=True):
    index: Count
    file: str
    seconds: Seconds
    libraries: list[str]
    tests: list[str]
    groups: dict[str, str]
    """Of those of `tests` that have one."""


class SharedSample(Struct, array_like=True):
    index: Count
    key: str
    seconds: Seconds
    teardown: bool


class MeasuredLog(Struct):
    writer: str
    time: Time
    profile: str
    startup: Seconds
    events: Count
    events_with_news: Count
    """Those after it only say how the process ended."""
    tests: list[TestSample] = []
    imports: list[ImportSample] = []
    shared: list[SharedSample] = []


class Completion(Struct):
    """What only a run of a whole selection shows."""

    arguments: list[str]
    roots: list[str]
    """The folders that were searched in full."""
    skipped: dict[str, set[str]]
    """By profile."""


class MeasuredRun(Struct, kw_only=True):
    id: str
    time: Time
    commit: str | None
    selection: str
    machine: MachineSpeed | None
    summary: RunSummary
    logs: list[MeasuredLog]
    seen: dict[str, Seen]
    """By file."""
    unordered: list[str]
    """Functions that are parametrized over a set."""
    judged_whole: list[str]
    """Files that a plugin judges as a whole."""
    disputed: list[str]
    entangled: list[str]
    unserved: dict[str, Unserved]
    completion: Completion | None
