"""Following a file to which a pytest process appends events, one line of JSON each."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

E = TypeVar("E")


class EventFile(Generic[E]):
    """The reader's end. Create it before the process starts, since it creates the file."""

    def __init__(self, path: Path, decode: Callable[[bytes], E]) -> None:
        self._file = path.open("xb+", buffering=0)
        self._decode = decode
        self._unfinished_line = b""

    def read_new(self) -> list[E]:
        """The events that have been written in full since the last call."""
        *lines, self._unfinished_line = (self._unfinished_line + self._file.read()).split(b"\n")
        events = []
        for line in lines:
            with contextlib.suppress(ValueError):  # A test has written to a stray descriptor.
                events.append(self._decode(line))
        return events

    def close(self) -> None:
        self._file.close()
