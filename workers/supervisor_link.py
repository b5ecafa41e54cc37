"""A process's link to its supervisor: it dies with it, and leaves it a stack and its output.

A supervised process imports this module before anything else, so the module imports little.
"""

from __future__ import annotations

import faulthandler
import os
import socket
import sys
from typing import NamedTuple

from . import system

_Socket = socket.socket  # Suites replace it.


class SupervisorPipes(NamedTuple):
    """What a supervisor gives each process that it starts."""

    lifeline: int
    """The reading end of a pipe. The kernel kills the process when the other end closes."""
    mailbox: int
    """A socket, on which the process sends the descriptors of pytest's capture files."""
    stack_file: str
    """The file to which the process dumps its stacks."""
    mark: str
    """The process's value of `PROCESS_MARK`."""


class SupervisorLink:
    """The process's ends of its `SupervisorPipes`."""

    def __init__(self, pipe: int, mailbox: int, stack_file: str) -> None:
        system.die_with_supervisor(pipe)
        os.set_inheritable(mailbox, False)
        self._mailbox = mailbox
        self._stacks = os.open(stack_file, os.O_WRONLY | os.O_CREAT)
        self.descriptors = (pipe, mailbox, self._stacks)
        self.watch_faults()
        system.watch_os_exit(self._on_os_exit)

    def watch_faults(self) -> None:
        """Dump the stacks on a crash. Call this again once pytest has redirected faulthandler."""
        system.dump_stacks_to(self._stacks)

    def share_output(self) -> None:
        """Call while pytest captures. The supervisor can then read what a dead test printed."""
        with _Socket(fileno=os.dup(self._mailbox)) as sender:
            system.send_descriptors(sender, [1, 2])

    def _on_os_exit(self, status: int) -> int:
        faulthandler.dump_traceback(self._stacks)
        return status


current: SupervisorLink | None = None
"""None in a process that shardctl has not started, as on another machine through xdist."""


def connect(arguments: list[str]) -> list[str]:
    """Set `current` from the first three command-line arguments, and return the others."""
    global current
    # With ``-p shardctl``, pytest would warn that it is too late to rewrite the package's asserts.
    sys.modules["shardctl"].__doc__ = "PYTEST_DONT_REWRITE"
    pipe, mailbox, stack_file, *others = arguments
    current = SupervisorLink(int(pipe), int(mailbox), stack_file)
    return others
