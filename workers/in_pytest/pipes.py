"""The pipes between xdist's controller and a worker, on which routine news arrives in bundles.

A worker says which test it begins before each one, so that a crash has a culprit. Waking the
controller for each of those costs more than a short test does. So the controller rests after it has
read something, and the worker rings a bell, a third pipe, for all that cannot wait.
"""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

from execnet import gateway_base

from .. import system

_REST_SECONDS = 0.03
"""Too short for a person to see in the progress."""

_MOST_UNANNOUNCED_BYTES = 16_000
"""A worker rings after this many bytes, or it would block on a pipe that holds only 16 KB."""

_HEADER_BYTES = 9
"""execnet reads this much at the start of a message."""


class WorkerPipes(gateway_base.Popen2IO):
    """The worker's side. It rings the bell after each write, unless that is made `quietly`."""

    def __init__(self, commands: int, replies: int, bell: int, model: Any) -> None:
        # Without a buffer, whose lock the receiving thread would hold in every fork.
        super().__init__(os.fdopen(replies, "wb"), io.FileIO(commands), model)
        self._bell = io.FileIO(bell, "w")
        self._unannounced = 0
        self._can_wait = False

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """What is written meanwhile can wait until the controller has rested."""
        self._can_wait = True
        try:
            yield
        finally:
            self._can_wait = False

    def write(self, data: bytes) -> None:
        self._unannounced += len(data)
        if self._unannounced > _MOST_UNANNOUNCED_BYTES:
            self._ring()
        super().write(data)
        if not self._can_wait:
            self._ring()

    def close_write(self) -> None:
        self._bell.close()
        super().close_write()

    def _ring(self) -> None:
        self._unannounced = 0
        with contextlib.suppress(OSError, ValueError):  # The controller has heard all it wanted.
            self._bell.write(b".")


class ControllerPipes(gateway_base.Popen2IO):
    """The controller's side. With nothing left to read, it rests until the bell or a timeout."""

    def __init__(self, commands: int, replies: int, bell: int, model: Any) -> None:
        super().__init__(os.fdopen(commands, "wb"), io.FileIO(replies), model)
        self._replies = replies
        self._bell = io.FileIO(bell)
        self._received = bytearray()

    def read(self, numbytes: int) -> bytes:
        is_between_messages = numbytes == _HEADER_BYTES and not self._received
        if is_between_messages and system.readable([self._bell.fileno()], _REST_SECONDS):
            self._bell.read(1 << 16)
        while len(self._received) < numbytes:
            data = os.read(self._replies, 1 << 16)
            if not data:
                raise EOFError
            self._received += data
        wanted = bytes(self._received[:numbytes])
        del self._received[:numbytes]
        return wanted

    def close_read(self) -> None:
        self._bell.close()
        super().close_read()
