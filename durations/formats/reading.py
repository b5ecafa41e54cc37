"""What every reader is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..decoding import decode_text, refuse_binary
from ..errors import ShardctlError, Warn
from ..store.contents import PASSED

PLAIN = "JSON durations"


@dataclass(frozen=True)
class InputFile:
    """A file to read, and what helps to read it."""

    path: Path
    data: bytes
    """The content as it was saved, from `files.read_bytes`."""
    warn: Warn
    select: str | None = None
    """The job to read, from a file that holds several."""
    root: Path = Path()
    """The checkout, whose files tell where a dotted class name comes from."""
    known_files: Callable[[], frozenset[str]] = frozenset
    """The test files that the store knows, for the same purpose."""

    @cached_property
    def text(self) -> str:
        """The content, decoded and with every line ending as a newline."""
        return decode_text(self.data, self.path)

    def plain_text(self) -> str:
        """`text`, for a format that has no strict syntax by which to refuse a binary file."""
        refuse_binary(self.text, self.path)
        return self.text

    def error(self, problem: str, *, hint: str) -> ShardctlError:
        return ShardctlError(f"{self.path}: {problem}", hint=hint)


@dataclass
class Reading:
    """One sample for each name in a file."""

    kind: str
    """The name of the file's format, as the user is told it."""
    seconds: dict[str, float]
    outcomes: dict[str, str] = field(default_factory=dict)
    unit: str = "test"
    """What a name stands for: a ``test``, a ``class total`` or a ``file total``."""
    selected: str | None = None
    """The job that was read, from a file that holds several."""
    left_out: int = 0
    """How many entries gave no sample."""

    def outcome(self, name: str) -> str:
        return self.outcomes.get(name, PASSED)
