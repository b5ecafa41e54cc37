"""What the trend holds."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct

from ..jsonio import decode_versioned
from ..store.contents import Count, Time

FORMAT: Final = "shardctl-trend"
VERSION: Final = 1

DAY = 86400
WEEK = 7 * DAY
_FIRST_MONDAY = 4 * DAY
"""1970 began on a Thursday."""

Total = Annotated[float, Meta(ge=0)]
Monday = Annotated[int, Meta(ge=-WEEK, le=10**11)]


def week_of(time: float) -> int:
    """The start of the week that a time lies in: Monday at 00:00 UTC."""
    return int((time - _FIRST_MONDAY) // WEEK) * WEEK + _FIRST_MONDAY


class RunSummary(Struct, omit_defaults=True, frozen=True, kw_only=True):
    """One suite's, or one lane's, part of a run."""

    id: str
    time: Time
    """When its first attempt began."""
    commit: str | None = None
    profile: str
    suite: str = ""
    lane: str | None = None
    selection: str = ""
    tests: Count
    seconds: Total
    """The tests' own time, added up."""
    wait: Total
    """The wall time of the slowest shard."""
    failed: Count = 0
    flaky: Count = 0
    complete: bool = True

    @property
    def key(self) -> tuple[float, str, str, str]:
        """What identifies a run, also when it is merged again after some shards were re-run."""
        return self.time, self.id, self.suite, self.lane or ""


class Rise(Struct, omit_defaults=True, frozen=True, kw_only=True):
    """Two passes in a row that took much longer than those before, noted while they were recent."""

    profile: str
    test: str
    before: Total
    after: Total
    time: Time
    """When the first slow run began."""
    last_fast_commit: str | None = None
    first_slow_commit: str | None = None


class Weeks(Struct, omit_defaults=True):
    """Each test's time by week. It stays packed until `weekly.unpack` is asked for it."""

    open_week: Monday
    """The week of the run that was added last. Its samples are only in the store so far."""
    mondays: list[Monday] = []
    tests: bytes = b""
    seconds: bytes = b""
    checksum: int = 0

    def __post_init__(self) -> None:
        """Damage must show when the trend is read, and not halfway through a change."""
        if self.mondays and self.checksum != checksum_of(self.mondays, self.tests, self.seconds):
            raise ValueError("the weeks do not match their checksum")


def checksum_of(mondays: list[int], tests: bytes, seconds: bytes) -> int:
    return zlib.crc32(seconds, zlib.crc32(tests, len(mondays)))


class Trend(Struct):
    """The content of a trend's file."""

    format: str = FORMAT
    version: int = VERSION
    runs: list[RunSummary] = []
    """Oldest first."""
    rises: list[Rise] = []
    weeks: dict[str, Weeks] = {}
    """By profile."""

    @property
    def is_empty(self) -> bool:
        return not (self.runs or self.rises or self.weeks)


def dump_trend(trend: Trend) -> bytes:
    return msgspec.json.encode(trend, order="deterministic") + b"\n"


def parse_trend(data: bytes, path: Path | str) -> Trend:
    remedy = "restore a good copy, or delete it to start a new trend"
    return decode_versioned(data, path, Trend, name=FORMAT, version=VERSION, remedy=remedy)
