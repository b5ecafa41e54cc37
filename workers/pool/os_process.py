"""A child process with all its descendants, as the operating system sees it."""

from __future__ import annotations

import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ...durations.errors import ShardctlError
from .. import PROCESS_MARK, system
from ..clock import now
from ..supervisor_link import SupervisorPipes
from ..text import section, shorten

PYTEST_MAIN = ("-P", "-m", "shardctl.workers.in_pytest.main")

HASH_SEED = "1"
"""Every process has the same, so that a set of parameters has the same order in all of them."""

_POLL_SECONDS = 0.005
_STACK_SECONDS = 0.2
"""How long a process gets to write its stack. Nothing tells when it has done so."""


def hash_seed() -> str:
    return os.environ.get("PYTHONHASHSEED") or HASH_SEED


class ProcessHandle(Protocol):
    """A ``Popen``, or a template's `ForkedProcess`."""

    pid: int

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


def start_python(
    python_options: Sequence[str],
    arguments: Sequence[str],
    pipes: SupervisorPipes,
    *,
    env: Mapping[str, str | None],
    descriptors: Sequence[int] = (),
    **options: Any,
) -> ProcessHandle:
    """The child must call `supervisor_link.connect` first. A variable that is None is unset."""
    pipe_arguments = [str(pipes.lifeline), str(pipes.mailbox), pipes.stack_file]
    variables = {**os.environ, **env, PROCESS_MARK: pipes.mark}
    try:
        return system.start_group(
            [sys.executable, *python_options, *pipe_arguments, *arguments],
            descriptors=(pipes.lifeline, pipes.mailbox, *descriptors),
            env={name: value for name, value in variables.items() if value is not None},
            **options,
        )
    except (OSError, ValueError) as error:
        raise ShardctlError(
            f"cannot start pytest: {error}", hint="check the arguments and free memory"
        ) from error


class OsProcess:
    """A process group with the supervisor's ends of its `SupervisorPipes`."""

    def __init__(self, start: Callable[[SupervisorPipes], ProcessHandle], scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="process-", dir=scratch))
        self._mark = os.urandom(16).hex()
        """All descendants inherit it in a variable, by which `kill_strays` finds them."""
        self._mailbox, their_mailbox = socket.socketpair(type=socket.SOCK_DGRAM)
        their_lifeline, self._lifeline = os.pipe()
        stack_file = str(self.folder / "stack")
        try:
            self.handle = start(
                SupervisorPipes(their_lifeline, their_mailbox.fileno(), stack_file, self._mark)
            )
        except BaseException:
            self._mailbox.close()
            os.close(self._lifeline)
            raise
        finally:
            their_mailbox.close()
            os.close(their_lifeline)

    def exit_code(self) -> int | None:
        return self.handle.poll()

    def interrupt(self) -> None:
        """Signal the process group as Ctrl-C does."""
        if self.exit_code() is None:
            system.interrupt_group(self.handle.pid)

    def kill(self, *, with_stack: bool = False) -> int:
        """Kill the process group, and return the exit code."""
        if with_stack:
            ask_for_stacks([self.handle.pid])
        system.kill_group(self.handle.pid)
        return self.handle.wait()

    def kill_strays(self) -> None:
        """End the descendants that have left the process group."""
        system.kill_marked(PROCESS_MARK, self._mark)

    def close(self) -> str:
        """Call once the process has ended. Returns its stack, and what its last test printed."""
        parts = [("Python stack", system.tail(self.folder / "stack"))]
        captured = system.receive_descriptors(self._mailbox, 2)
        for name, descriptor in zip(("stdout", "stderr"), captured, strict=False):
            parts.append((f"Captured {name}", system.tail(descriptor)))
            os.close(descriptor)
        self._mailbox.close()
        os.close(self._lifeline)
        sections = [f"{section(title, text)}\n" for title, text in parts if text]
        return shorten("".join(sections))


def interrupt_and_wait(processes: Sequence[OsProcess], signals: list[int], seconds: float) -> None:
    """Pass Ctrl-C on, and let the processes tear down until a second signal is in `signals`."""
    for process in processes:
        process.interrupt()
    deadline = now() + seconds
    while now() < deadline and len(signals) == 1:
        if all(process.exit_code() is not None for process in processes):
            return
        time.sleep(_POLL_SECONDS)


def ask_for_stacks(pids: Sequence[int]) -> None:
    """Have these processes leave their stacks, for `OsProcess.close`."""
    for pid in pids:
        system.ask_for_stack(pid)
    if pids:
        time.sleep(_STACK_SECONDS)
