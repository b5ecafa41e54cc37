"""A supervised process's own part: it ends with its supervisor, and leaves its last words.

This is imported before anything else in such a process, so it imports little.
"""

from __future__ import annotations

import faulthandler
import os
import socket
import sys
from typing import NamedTuple

from . import system

_Socket = socket.socket


class SupervisorPipes(NamedTuple):
    """What a supervisor gives a new process."""

    lifeline: int
    """A pipe. The process is killed when its other end closes."""
    mailbox: int
    stack_file: str
    mark: str
    """Its value of `PROCESS_MARK`."""


class Lifeline:
    def __init__(self, pipe: int, mailbox: int, stack_file: str) -> None:
        system.die_with_supervisor(pipe)
        os.set_inheritable(mailbox, False)
        self._mailbox = mailbox
        self._stacks = os.open(stack_file, os.O_WRONLY | os.O_CREAT)
        self.descriptors = (pipe, mailbox, self._stacks)
        self.watch_faults()
        system.watch_os_exit(self._on_os_exit)

    def watch_faults(self) -> None:
        """Call again once pytest has pointed faulthandler elsewhere."""
        system.dump_stacks_to(self._stacks)

    def share_output(self) -> None:
        """Call while pytest captures. The supervisor can then read what a dead test printed."""
        with _Socket(fileno=os.dup(self._mailbox)) as sender:
            system.send_descriptors(sender, [1, 2])

    def _on_os_exit(self, status: int) -> int:
        faulthandler.dump_traceback(self._stacks)
        return status


current: Lifeline | None = None
"""None in a process that shardctl has not started, as on another machine through xdist."""


def hold(arguments: list[str]) -> list[str]:
    """Take up the lifeline that the first arguments name, and return the others."""
    global current
    # With ``-p shardctl``, pytest would warn that it is too late to rewrite the package's asserts.
    sys.modules["shardctl"].__doc__ = "PYTEST_DONT_REWRITE"
    pipe, mailbox, stack_file, *others = arguments
    current = Lifeline(int(pipe), int(mailbox), stack_file)
    return others
