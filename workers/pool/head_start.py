"""A Python that imports pytest while ``shardctl run`` still reads its options.

This is imported before the rest of the command is, so it imports little.
"""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ...durations.errors import ShardctlError
from ..clock import now
from .os_process import PYTEST_MAIN, OsProcess, hash_seed, start_python


class HeadStart:
    """A process that has no arguments yet. `ChildConnection` takes it over and sends them."""

    def __init__(self, scratch: Path) -> None:
        self.since = now()
        self._variables = dict(os.environ)
        self._is_taken = False
        self.channel, theirs = socket.socketpair()
        with theirs:
            start = partial(
                start_python,
                PYTEST_MAIN,
                [str(theirs.fileno())],
                env={"PYTHONHASHSEED": hash_seed()},
                descriptors=[theirs.fileno()],
            )
            self.os_process = OsProcess(start, scratch)

    def take(self, variables: Mapping[str, object]) -> bool:
        """Claim the process, unless it is taken or cannot get these further variables any more."""
        from ..forking.messages import WORKER_VARIABLES

        is_environment_unchanged = os.environ == self._variables
        can_be_set_late = variables.keys() <= set(WORKER_VARIABLES)
        if self._is_taken or not (is_environment_unchanged and can_be_set_late):
            return False
        self._is_taken = True
        return True

    def close(self) -> None:
        if not self._is_taken:
            self.os_process.kill()
            self.os_process.close()
            self.channel.close()


@contextlib.contextmanager
def head_start() -> Iterator[HeadStart | None]:
    """Yields None if Python cannot start. The usual start then fails too, and explains why."""
    with contextlib.ExitStack() as stack:
        started = None
        with contextlib.suppress(OSError, ShardctlError):
            folder = tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True)
            started = HeadStart(Path(stack.enter_context(folder)))
            stack.callback(started.close)
        yield started
