"""What a supervisor and its pytest process say to each other: JSON Lines over a socket."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from ..scheduler.planning.plan import Keep
from ..scheduler.results.events import Event, Walk


class Settings(Struct, omit_defaults=True):
    """How a process is to differ from plain pytest."""

    place: tuple[int, int, str] | None = None
    """Beside other workers: its number from 0, their count, and a name for the run."""
    temp: str | None = None
    """A folder for ``tmp_path``, which other workers' lie beside."""
    coverage_file: str | None = None
    """Leave pytest-cov's data here, unreported, to be combined later."""
    coverage_append: bool = False
    coverage_parts: list[str] = []
    """Run no test, but report on these data files."""
    junit: bool = True
    cwd_first: bool = False
    """Let the current folder go before installed packages, as ``python -m pytest`` does."""


class _Message(Struct, tag_field="event", omit_defaults=True):
    pass


class Collect(_Message):
    files: list[str]


class RunTests(_Message):
    tasks: list[list[str]]
    budget: float | None = None
    """Start no further task after this many seconds."""
    last: bool = False
    """End the session afterwards."""
    refusals: dict[str, str] = {}


class Stop(_Message):
    pass


class Hello(_Message):
    """The walk is done; nothing is imported until the first `Collect`."""

    walk: Walk
    maxfail: int = 0
    junit: str | None = None
    xdist_workers: int = 0
    """The ``-n`` that the process was given, and has ignored."""
    keep: Keep | None = None
    """What the ``--dist`` that it was given would have held together."""


class Importing(_Message):
    file: str | None


class Idle(_Message):
    """The last command is carried out. After `Collect`, with the new tests in pytest's order."""

    order: list[str] = []


class Warned(_Message):
    text: str


class Leaving(_Message):
    """The session is ending in an orderly way."""

    reason: str = ""
    in_test: bool = False
    """A test ended it, and `reason` says how."""
    go_on: bool = False
    """A new process should take the tests that are left."""
    collection_failed: bool = False
    refusal: str = ""
    """The usage error that ended it. The supervisor shows that, not pytest."""
    coverage_report: str = ""


Command = Collect | RunTests | Stop
Reply = Event | Hello | Importing | Idle | Warned | Leaving

encode = msgspec.json.Encoder().encode
decode_command = msgspec.json.Decoder(Command).decode
decode_reply = msgspec.json.Decoder(Reply).decode
