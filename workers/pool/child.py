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
from ..lifeline import SupervisorPipes
from ..protocol import Choosing, Done, LateStart, ProcessSettings, WalkFirst, decode_reply, encode
from ..report_lines import crash_line
from .head_start import HeadStart
from .os_process import PYTEST_MAIN, Handle, OsProcess, hash_seed, start_python
from .process import Message, PytestProcess

TICK_SECONDS = 0.1
EXIT_POLL_SECONDS = 0.005

Console = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Launch:
    arguments: Sequence[str]
    """For pytest."""
    scratch: Path
    """A folder that outlives the process."""
    settings: ProcessSettings = field(default_factory=ProcessSettings)
    env: Mapping[str, str | None] = field(default_factory=dict)
    console: Console | None = None
    """Where pytest's own output goes. None keeps it in a file, `Child.output`."""
    cwd: Path | None = None
    head_start: HeadStart | None = None
    """Used if it fits, and nobody has yet."""


class Child:
    """A `Connection` over a socket."""

    def __init__(
        self,
        launch: Launch,
        decode: Callable[[bytes], Any] = decode_reply,
        template: Template | None = None,
    ) -> None:
        """With a `template` it is a copy, which has that one's arguments and console."""
        self.since = now()
        self.has_usual_start = template is None
        self._launch, self._decode = launch, decode
        self._is_closed = False
        self.os_process: OsProcess | None
        descriptor, name = tempfile.mkstemp(prefix="output-", dir=launch.scratch)
        self._output = Path(name)
        with open(descriptor, "wb") as output:
            ready = launch.head_start
            if template is None and launch.console and ready and ready.take(launch.env):
                self._take_over(ready)
            else:
                self._start(template, output)

    def _take_over(self, ready: HeadStart) -> None:
        launch, link = self._launch, self._launch.settings.template_link
        self.since, self.os_process = ready.since, ready.os_process
        self._channel = SupervisorEnd(ready.channel)
        with contextlib.suppress(OSError):  # The first poll finds it dead.
            system.send_descriptors(ready.channel, [] if link is None else [link])
        arguments = list(map(os.fsencode, launch.arguments))
        variables = {name: os.fsencode(value or "") for name, value in launch.env.items()}
        self.send(LateStart(launch.settings, arguments, variables, launch.console == "stderr"))

    def _start(self, template: Template | None, output: BinaryIO) -> None:
        ours, theirs = socket.socketpair()
        start: Callable[[SupervisorPipes], Handle]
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

    def _start_python(self, channel: int, output: BinaryIO, ties: SupervisorPipes) -> Handle:
        launch, link = self._launch, self._launch.settings.template_link
        return start_python(
            PYTEST_MAIN,
            [str(channel), encode(launch.settings).decode(), *launch.arguments],
            ties,
            env={"PYTHONHASHSEED": hash_seed(), **launch.env},
            descriptors=[channel] if link is None else [channel, link],
            stdin=None if launch.console else subprocess.DEVNULL,
            stdout={"stdout": None, "stderr": sys.stderr, None: output}[launch.console],
            stderr=None if launch.console else output,
            cwd=launch.cwd,
        )

    @property
    def hung_up(self) -> bool:
        return self._channel.hung_up

    @property
    def output(self) -> str:
        return system.tail(self._output)

    def send(self, command: msgspec.Struct) -> None:
        self._channel.send(encode(command))

    def replies(self) -> list[Any]:
        return [self._decode_or_complain(line) for line in self._channel.lines()]

    def wait(self, seconds: float) -> None:
        """Until it has something to say. One that has hung up is asked often, till it is gone."""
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
        if self._launch.settings.reports is not None:
            with contextlib.suppress(OSError), open(self._launch.settings.reports, "a") as reports:
                reports.write(f"\n{crash_line(crash, label)}\n")

    def _decode_or_complain(self, line: bytes) -> Any:
        try:
            return self._decode(line)
        except ValueError as error:  # A test has written to a descriptor that is not its own.
            return Problem(message=f"a worker's message is unreadable: {error}", failure=False)


def messages(
    process: PytestProcess, until: Callable[[], bool] = lambda: False
) -> Generator[Message]:
    """Wait for all that one child has to say. Leaving the loop early kills it.

    The child walks the folders first, and the caller answers its `Hello`.
    """
    assert isinstance(process.connection, Child)
    try:
        while not (process.exited or until()):
            process.connection.wait(TICK_SECONDS)
            for message in process.poll():
                if isinstance(message, Choosing):
                    process.send(WalkFirst())
                else:
                    yield message
    finally:
        process.kill()
        process.poll()


def refusal(done: Done | None, output: str) -> ShardctlError:
    """The error for a pytest that would not start on the tests."""
    hint = "check that plain pytest works here with the arguments after --"
    output = output.strip().replace("pytest.main()", "pytest")
    if done is not None and done.refusal:
        message, _, own_hint = done.refusal.partition("\nhint: ")
        if own_hint:
            return ShardctlError(message, hint=own_hint)
        errors = [line for line in output.splitlines() if "error: " in line.lower()]
        causes = [line for line in errors if "usage: " not in line]
        return ShardctlError("\n".join([f"pytest could not start: {message}", *causes]), hint=hint)
    return ShardctlError(f"pytest could not start\n{output}".rstrip(), hint=hint)
