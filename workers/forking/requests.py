"""Asking a template for copies, and following them as if they were children."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Collection, Mapping, Sequence

import msgspec

from .. import system
from ..supervisor_link import SupervisorPipes
from .messages import EVERY_VARIABLE, LARGEST_MESSAGE, ForkRequest, TemplateOffer

_ENDED = "its template has ended"

_ANSWER_SECONDS = 30.0
"""A fork takes milliseconds, unless a library's handler for it hangs."""


class ForkRefused(Exception):
    """A template has made no copy. The message says why."""


class Template:
    """A handle on a template, which ends when the handle is closed or this process ends."""

    def __init__(self, name: str, variables: Mapping[str, str]) -> None:
        """`name` says whose it is. `variables` are those that the original was started with."""
        self.name = name
        self.variables = dict(variables)
        self._offer: TemplateOffer | None = None
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._link.setblocking(True)  # Whatever default timeout a conftest.py has set.
        theirs.setblocking(True)
        self.their_end = theirs.detach()
        """The descriptor that the original process passes to `TemplateParent.leave_template`."""

    def descriptor(self) -> int:
        return self._link.fileno()

    @property
    def has_answered(self) -> bool:
        """Whether the original process has said yet if it has left a template."""
        if self._offer is None and system.readable([self.descriptor()], 0):
            try:
                message = self._link.recv(LARGEST_MESSAGE)
                self._offer = msgspec.msgpack.decode(message, type=TemplateOffer)
            except (OSError, msgspec.DecodeError):
                self._offer = TemplateOffer("it has ended early")
        return self._offer is not None

    def obstacle(self, variables: Mapping[str, str], set_late: Collection[str]) -> str | None:
        """Why a copy would not be like a new process with these variables.

        Compiled code reads variables unseen, so only those in `set_late` may differ at all.
        """
        if not self.has_answered:
            return "it has not finished importing"
        assert self._offer is not None
        if self._offer.obstacle is not None:
            return self._offer.obstacle
        used = self._offer.variables
        for name in sorted(self._changes(variables)):
            if use := used.get(name) or used.get(EVERY_VARIABLE):
                return use
            if name not in set_late:
                return f"it was started with another {name}"
        return None

    def fork(
        self,
        variables: Mapping[str, str],
        descriptors: Sequence[int],
        supervisor_pipes: SupervisorPipes,
    ) -> ForkedProcess:
        """Raises `ForkRefused` if the template has ended, or files that it read have changed."""
        changes: dict[bytes, bytes | None] = {}
        for name, value in self._changes(variables).items():
            changes[os.fsencode(name)] = None if value is None else os.fsencode(value)
        message = msgspec.msgpack.encode(
            ForkRequest(os.fsencode(supervisor_pipes.stack_file), supervisor_pipes.mark, changes)
        )
        status, their_status = os.pipe()
        sent = [their_status, supervisor_pipes.lifeline, supervisor_pipes.mailbox, *descriptors]
        with contextlib.suppress(OSError):  # Then the pipe closes unanswered.
            socket.send_fds(self._link, [message], sent, socket.MSG_NOSIGNAL)
        os.close(their_status)
        answer = _read_line(status, _ANSWER_SECONDS)
        if not answer.isdigit():
            os.close(status)
            if not answer:
                self.close(_ENDED)
            raise ForkRefused(answer.decode() or _ENDED)
        return ForkedProcess(int(answer), status)

    def close(self, reason: str) -> None:
        self._link.close()
        self._offer = TemplateOffer(reason)

    def _changes(self, variables: Mapping[str, str]) -> dict[str, str | None]:
        """The variables that differ from the template's. None stands for one that is unset."""
        changes = {}
        for name in self.variables.keys() | variables.keys():
            if variables.get(name) != self.variables.get(name):
                changes[name] = variables.get(name)
        return changes


class ForkedProcess:
    """A child of the template, with the methods of ``Popen`` that its supervisor needs."""

    def __init__(self, pid: int, status: int) -> None:
        self.pid = pid
        self._status = status
        self._code: int | None = None
        self._lock = threading.Lock()  # execnet waits in threads of its own.

    def poll(self) -> int | None:
        with self._lock:
            if self._code is None and system.readable([self._status], 0):
                word, _, code = _read_line(self._status, 0).partition(b" ")
                # Without its template nobody can tell how it ends, so it counts as killed.
                self._code = int(code) if word == b"exit" else -signal.SIGKILL
                os.close(self._status)
            return self._code

    def wait(self) -> int:
        while (code := self.poll()) is None:
            system.readable([self._status], 0.1)
        return code

    def kill(self) -> None:
        if self.poll() is None:
            system.kill_group(self.pid)


def _read_line(descriptor: int, seconds: float) -> bytes:
    """Read one line, a byte at a time, since the next may be there already. Empty if none comes."""
    line = b""
    while system.readable([descriptor], seconds):
        byte = os.read(descriptor, 1)
        if byte in (b"\n", b""):
            break
        line += byte
    return line
