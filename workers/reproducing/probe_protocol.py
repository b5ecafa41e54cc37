"""What ``bisect`` asks of a probe, which is one pytest session, and what the probe reports.

Tests and files go by their names in run logs. A path is bytes, since it need not be UTF-8.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from ...scheduler.results.events import Outcome

KEEP_ORDER_PLUGIN = "shardctl.workers.in_pytest.argument_order"


class ProbeRequest(Struct, kw_only=True):
    """What a probe is to import and run. The probe reads it from a file."""

    arguments: list[bytes] = []
    events: bytes = b""
    """The file to report to."""
    target: str = ""
    """The test whose outcome is asked for. A function stands for all its cases."""
    order: list[str] | None = None
    """Run just these tests. None leaves both choice and order to pytest."""
    files: list[str] | None = None
    """Import just these files. None for all that the arguments name."""
    names: dict[str, bytes] = {}
    """The paths of files, whose names would change with pytest's rootdir."""
    current_folder: Literal["first", "last", "absent"] = "last"
    """Where the current folder stands on ``sys.path``.

    It is first with ``python -m pytest``, last with ``shardctl run``, and absent with ``pytest``.
    """


class _ProbeEvent(Struct, tag=True):
    pass


class ProbePaths(_ProbeEvent):
    """What pytest has made of its arguments."""

    files: dict[str, bytes]
    """The path of each test file, in pytest's order."""
    conftests: dict[str, bytes]
    paths: list[bytes]
    """The arguments that are no options."""
    root: bytes
    settings_file: bytes | None
    flags: list[str]
    """What a command needs to run all its tests in one process, in their order."""


class ProbeImporting(_ProbeEvent):
    """The probe is about to import a file."""

    file: str


class ListedTests(_ProbeEvent):
    """The probe has finished collecting."""

    tests: list[str]
    """The tests that pytest selects, before any hook has ordered them."""
    is_reordered: bool
    """A plugin or a hook has changed their order."""
    missing: list[str]
    """The requested tests that do not exist."""


class ProbeStartingTest(_ProbeEvent):
    """The probe is about to run a test."""

    test: str


class TargetEnded(_ProbeEvent):
    """The target's outcome."""

    outcome: Outcome
    message: str = ""
    cause: str = ""
    """The exception's class and place. The message may change with each test that ran before."""


ProbeEvent = ProbePaths | ProbeImporting | ListedTests | ProbeStartingTest | TargetEnded
