"""What ``try`` asks of the pytest sessions that it starts, and what they report back.

A session finds its folder in a variable. It reads its request there, and each of its processes
appends events to one file there, a line of JSON each.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from ...scheduler.results.events import Outcome

FOLDER_VARIABLE = "SHARDCTL_TRY_SESSION"
REQUEST_FILE = "request.json"
EVENTS_FILE = "events.jsonl"
PLUGIN = "shardctl.workers.comparing.plugin"


class SessionRequest(Struct, kw_only=True):
    is_plain: bool
    """True for one pytest process, and False for ``shardctl run`` with its workers."""
    own_arguments: list[str]
    """What ``try`` has added to the user's arguments for pytest."""
    order: list[str] | None = None
    """Run only these tests, in this order. A function stands for all its cases."""


class Resource(Struct, frozen=True, order=True, array_like=True):
    """Something outside the process, which tests in two processes can meet at."""

    kind: Literal["file", "port", "server"]
    name: str


Access = Literal["read", "may_change", "write"]
"""To remove a file, or to listen on a port, is to write. To connect to a server is to read.

Appending, creating a folder and opening an SQLite database are ``may_change``: most tests that do
these side by side come to no harm.
"""


class ResourceUse(Struct, frozen=True, array_like=True):
    resource: Resource
    access: Access
    by_shared_fixture: bool
    """A fixture that outlives the test has used the resource, so it may still be in use."""


class _SessionEvent(Struct, tag=True, omit_defaults=True):
    pass


class SuiteListed(_SessionEvent):
    """Plain pytest has collected the suite."""

    tests: list[str]
    seeds: dict[str, str]
    """What plugins such as pytest-randomly have drawn, by the option that gives it again."""
    runs_tests: bool
    """False under an option such as ``--collect-only``."""


class NodeUncollected(_SessionEvent):
    """A file, class or folder was skipped as a whole, or could not be collected."""

    name: str
    outcome: Literal["skipped", "error"]
    message: str


class TryBegan(_SessionEvent):
    test: str


class TryEnded(_SessionEvent):
    test: str
    outcome: Outcome | None
    """None if a plugin ran the test without reporting on it."""
    message: str = ""
    seconds: float = 0.0
    uses: list[ResourceUse] = []
    """Only workers watch these, so that the watching cannot slow plain pytest down."""


SessionEvent = SuiteListed | NodeUncollected | TryBegan | TryEnded
