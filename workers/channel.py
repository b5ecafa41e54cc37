"""The two ends of the socket between a supervisor and its child process. A message is a line."""

from __future__ import annotations

import contextlib
import os
import socket

_BYTES_PER_READ = 1 << 16


class ChildEnd:
    """The child's end. It uses the bare descriptor, since tests replace sockets or warn of them."""

    def __init__(self, descriptor: int) -> None:
        # Tests may patch these in `os` later.
        self._read = os.read
        self._write = os.write
        self._getpid = os.getpid
        self.connect(descriptor)

    def connect(self, descriptor: int) -> None:
        """Use this descriptor from now on. A template's copy calls this with its own socket."""
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self._buffer = bytearray()
        self._pid = self._getpid()

    def send(self, message: bytes) -> None:
        if self._getpid() != self._pid:  # A process that a test has forked stays silent.
            return
        data = memoryview(message + b"\n")
        while data:
            written = self._write(self.descriptor, data)
            data = data[written:]

    def receive(self) -> bytes | None:
        """Wait for the next message. None if no more can come."""
        if self._getpid() != self._pid:
            return None
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            data = self._read(self.descriptor, _BYTES_PER_READ)
            if not data:
                return None
            self._buffer += data
        message = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return message


class SupervisorEnd:
    """The supervisor's end. It never waits for a message."""

    def __init__(self, connection: socket.socket) -> None:
        self.hung_up = False
        self._socket = connection
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # The next poll finds the process dead.
            self._socket.sendall(message + b"\n")

    def lines(self) -> list[bytes]:
        """The whole lines that have arrived since the last call. It does not wait."""
        try:
            while not self.hung_up:
                data = self._socket.recv(_BYTES_PER_READ, socket.MSG_DONTWAIT)
                self._buffer += data
                self.hung_up = not data
        except BlockingIOError:
            pass
        except ConnectionError:
            self.hung_up = True
        end = self._buffer.rfind(b"\n") + 1
        lines = bytes(self._buffer[:end]).split(b"\n")
        del self._buffer[:end]
        return [line for line in lines if line]

    def close(self) -> None:
        self._socket.close()
