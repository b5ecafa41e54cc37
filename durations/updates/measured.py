"""What a run has measured, in a form that can be added to any store, now or later."""

from __future__ import annotations

from msgspec import Struct

from ..store.contents import Count, MachineSpeed, Seconds, Time, Unserved
from ..trend.records import RunSummary
from .upkeep import FoundTests


class TestSample(Struct, array_like=True, gc=False):
    """One try of a test. A bucket keeps samples as arrays, so the fields' order is fixed."""

    index: Count
    """The position of its event in the log."""
    test: str
    seconds: Seconds
    outcome: str
    compile_seconds: Seconds
    uses: list[str]
    gpu_memory: Count
    memory: Count


class ImportSample(Struct, array_like=True):
    """One process's import of a test file."""

    index: Count
    file: str
    seconds: Seconds
    libraries: list[str]
    tests: list[str]
    groups: dict[str, str]
    """The group of each of `tests` that has one."""


class SharedSample(Struct, array_like=True):
    """One set-up or teardown of a shared fixture, or one import of a heavy library."""

    index: Count
    key: str
    seconds: Seconds
    teardown: bool


class MeasuredLog(Struct):
    """The samples in one run log."""

    writer: str
    time: Time
    profile: str
    startup: Seconds
    events: Count
    """How many events the log has."""
    events_with_news: Count
    """The events up to the last one with news. Later ones only say how the process ended."""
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
    """The samples of a run's logs, and what the run has shown about the suite."""

    id: str
    time: Time
    commit: str | None
    selection: str
    machine: MachineSpeed | None
    summary: RunSummary
    logs: list[MeasuredLog]
    seen: dict[str, FoundTests]
    """By file."""
    unordered: list[str]
    """Functions that are parametrized over a set."""
    judged_whole: list[str]
    """Files that a plugin judges as a whole."""
    disputed: list[str]
    """Functions and files in which processes have seen different tests."""
    entangled: list[str]
    """See `StoreContents.entangled`."""
    unserved: dict[str, Unserved]
    completion: Completion | None
