"""Starting pytest in a child process: a lone worker, or xdist's controller."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec

from ...durations.errors import ShardctlError
from ...scheduler.results.events import Problem, TryResult, Uncollected
from .. import system
from ..channel import SupervisorEnd
from ..clock import now
from ..forking.requests import Template
from ..protocol import (
    LateStart,
    ProcessSettings,
    SessionDone,
    WalkFirst,
    WalkStarting,
    decode_reply,
    encode,
)
from ..report_lines import crash_line
from ..supervisor_link import SupervisorPipes
from .head_start import HeadStart
from .os_process import PYTEST_MAIN, OsProcess, ProcessHandle, hash_seed, start_python
from .process import Message, PytestProcess

TICK_SECONDS = 0.1
"""The longest wait for a message. Timeouts and signals are noticed only between two waits."""
EXIT_POLL_SECONDS = 0.005
"""The wait while a process is ending. No message tells of its exit, and the run waits for that."""

Console = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Launch:
    """How to start a pytest process."""

    arguments: Sequence[str]
    """For pytest."""
    scratch: Path
    """A folder that outlives the process."""
    settings: ProcessSettings = field(default_factory=ProcessSettings)
    env: Mapping[str, str | None] = field(default_factory=dict)
    console: Console | None = None
    """Where pytest's own output goes. None keeps it in a file, `ChildConnection.output`."""
    cwd: Path | None = None
    head_start: HeadStart | None = None
    """A Python that is running already. It is used if it fits and is still free."""


class ChildConnection:
    """A pytest process that this one has started, as a `Connection` over a socket."""

    def __init__(
        self,
        launch: Launch,
        decode: Callable[[bytes], Any] = decode_reply,
        template: Template | None = None,
    ) -> None:
        """With a `template` the process is forked from it, and has its arguments and console."""
        self.since = now()
        self.has_usual_start = template is None
        self._launch = launch
        self._decode = decode
        self._is_closed = False
        self.os_process: OsProcess | None
        descriptor, name = tempfile.mkstemp(prefix="output-", dir=launch.scratch)
        self._output = Path(name)
        with open(descriptor, "wb") as output:
            head_start = launch.head_start
            # The head start writes to this process's console, and cannot be given a file instead.
            may_use_head_start = template is None and launch.console is not None
            if may_use_head_start and head_start is not None and head_start.take(launch.env):
                self._take_over(head_start)
            else:
                self._start(template, output)

    def _take_over(self, head_start: HeadStart) -> None:
        """Send a running Python what a new one would get on its command line."""
        launch = self._launch
        self.since = head_start.since
        self.os_process = head_start.os_process
        self._channel = SupervisorEnd(head_start.channel)
        with contextlib.suppress(OSError):  # If it has died, the first poll finds that out.
            system.send_descriptors(head_start.channel, self._template_descriptors())
        arguments = [os.fsencode(argument) for argument in launch.arguments]
        variables = {name: os.fsencode(value or "") for name, value in launch.env.items()}
        self.send(LateStart(launch.settings, arguments, variables, launch.console == "stderr"))

    def _start(self, template: Template | None, output: BinaryIO) -> None:
        ours, theirs = socket.socketpair()
        start: Callable[[SupervisorPipes], ProcessHandle]
        if template is None:
            start = partial(self._start_python, theirs.fileno(), output)
        else:
            start = partial(template.fork, template.variables, [theirs.fileno()])
        with theirs, contextlib.ExitStack() as on_error:
            on_error.callback(ours.close)
            self.os_process = OsProcess(start, self._launch.scratch)
            on_error.pop_all()
        self._channel = SupervisorEnd(ours)
        if template is not None:
            self.send(self._launch.settings)

    def _start_python(
        self, channel: int, output: BinaryIO, pipes: SupervisorPipes
    ) -> ProcessHandle:
        launch = self._launch
        stdout_by_console = {"stdout": None, "stderr": sys.stderr, None: output}
        return start_python(
            PYTEST_MAIN,
            [str(channel), encode(launch.settings).decode(), *launch.arguments],
            pipes,
            env={"PYTHONHASHSEED": hash_seed(), **launch.env},
            descriptors=[channel, *self._template_descriptors()],
            stdin=None if launch.console else subprocess.DEVNULL,
            stdout=stdout_by_console[launch.console],
            stderr=None if launch.console else output,
            cwd=launch.cwd,
        )

    def _template_descriptors(self) -> list[int]:
        """The socket that the process needs if it is to leave a template."""
        link = self._launch.settings.template_link
        return [] if link is None else [link]

    @property
    def hung_up(self) -> bool:
        return self._channel.hung_up

    @property
    def output(self) -> str:
        return system.tail(self._output)

    def send(self, command: msgspec.Struct) -> None:
        self._channel.send(encode(command))

    def replies(self) -> list[Any]:
        return [self._decode_line(line) for line in self._channel.lines()]

    def wait(self, seconds: float) -> None:
        """Wait for a message. Once the process has hung up, wait only briefly, for its exit."""
        if self.hung_up or self._is_closed:
            system.readable([], min(seconds, EXIT_POLL_SECONDS))
        else:
            system.readable([self._channel.fileno()], seconds)

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def plugin_retries(self, crash: TryResult) -> bool:
        return False  # Only xdist has a hook for that.

    def report_crash(self, crash: TryResult | Uncollected, label: str | None) -> None:
        """Add the crash to the reports that the next process replays to its plugins."""
        path = self._launch.settings.reports
        if path is None:
            return
        with contextlib.suppress(OSError), open(path, "a") as reports:
            # The process may have died in the middle of a line.
            reports.write(f"\n{crash_line(crash, label)}\n")

    def _decode_line(self, line: bytes) -> Any:
        try:
            return self._decode(line)
        except ValueError as error:  # A test has written to a descriptor that is not its own.
            return Problem(message=f"a worker's message is unreadable: {error}", failure=False)


def wait_for_messages(
    process: PytestProcess, until: Callable[[], bool] = lambda: False
) -> Generator[Message]:
    """Yield a process's messages until it exits. Leaving the loop early kills it.

    The process is told to walk the folders first, and the caller answers its `WalkDone`.
    """
    assert isinstance(process.connection, ChildConnection)
    try:
        while not (process.exited or until()):
            process.connection.wait(TICK_SECONDS)
            for message in process.poll():
                if isinstance(message, WalkStarting):
                    process.send(WalkFirst())
                else:
                    yield message
    finally:
        process.kill()
        process.poll()


def start_error(done: SessionDone | None, output: str) -> ShardctlError:
    """The error for a pytest that would not start on the tests."""
    hint = "check that plain pytest works here with the arguments after --"
    output = output.strip().replace("pytest.main()", "pytest")
    if done is None or not done.refusal:
        return ShardctlError(f"pytest could not start\n{output}".rstrip(), hint=hint)
    message, _, own_hint = done.refusal.partition("\nhint: ")
    if own_hint:  # The error is shardctl's own.
        return ShardctlError(message, hint=own_hint)
    errors = [line for line in output.splitlines() if "error: " in line.lower()]
    causes = [line for line in errors if "usage: " not in line]
    return ShardctlError("\n".join([f"pytest could not start: {message}", *causes]), hint=hint)
