"""The two ends of the socket between a supervisor and its pytest process."""

from __future__ import annotations

import contextlib
import os
import socket

from .. import system
from ..protocol import Command, Reply, Stop, decode_command, encode

_CHUNK = 1 << 16
_Socket = socket.socket


class WorkerEnd:
    """Works on the bare descriptor: tests like to replace sockets, and to warn of open ones."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._pid = os.getpid()
        self._read, self._write = os.read, os.write

    def send(self, reply: Reply) -> None:
        if os.getpid() == self._pid:  # A process that a test has forked stays silent.
            data = memoryview(encode(reply) + b"\n")
            while data:
                data = data[self._write(self._descriptor, data) :]

    def send_descriptors(self, descriptors: list[int]) -> None:
        with _Socket(fileno=os.dup(self._descriptor)) as sender:
            sender.setblocking(True)
            system.send_descriptors(sender, b"\n", descriptors)

    def receive(self) -> Command:
        """The next command. There is never more than one under way."""
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (data := self._read(self._descriptor, _CHUNK)):
                return Stop()
            line += data
        command: Command = decode_command(line)
        return command


class SupervisorEnd:
    def __init__(self, connection: socket.socket) -> None:
        self.hung_up = False
        self.descriptors: list[int] = []
        """Those that the worker has sent."""
        self._socket = connection
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, command: Command) -> None:
        with contextlib.suppress(OSError):  # The next poll finds the worker dead.
            self._socket.sendall(encode(command) + b"\n")

    def lines(self) -> list[bytes]:
        """The whole lines that have arrived since the last call. It does not wait."""
        self._socket.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while not self.hung_up:
                data, descriptors = system.receive_with_descriptors(self._socket, _CHUNK)
                self._buffer += data
                self.descriptors += descriptors
                self.hung_up = not data
        self._socket.setblocking(True)
        end = self._buffer.rfind(b"\n") + 1
        lines = bytes(self._buffer[:end]).split(b"\n")
        del self._buffer[:end]
        return [line for line in lines if line]

    def close(self) -> None:
        self._socket.close()
        for descriptor in self.descriptors:
            os.close(descriptor)
