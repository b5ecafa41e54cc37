"""One long-lived pytest process, supervised from outside. Every executor drives this interface.

Give it a command only while it is `idle`, and call `poll` when its socket is readable or a tenth
of a second has passed. However the process ends, the test that it was running gets a result.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...durations.errors import ShardctlError
from ...durations.units import show_seconds
from ...scheduler.results.events import Began, Event, Problem, Result, Uncollected, is_failure
from .. import system
from ..clock import now
from ..exits import INTERRUPTED, unexplained_exit
from ..protocol import (
    Collect,
    Command,
    Hello,
    Idle,
    Importing,
    Leaving,
    RunTests,
    Settings,
    Stop,
    Warned,
    decode_reply,
    encode,
)
from ..text import section, shorten
from .channel import SupervisorEnd

HASH_SEED = "1"
"""Every process has the same, so that a set of parameters has the same order in all of them."""

_MARK = "_SHARDCTL_PROCESS"
_LEAST_TIMEOUT_OUTSIDE_TESTS = 60.0
_QUICKEST_TEST = 0.0003
_LONGEST_REST = 0.01


@dataclass(frozen=True)
class Launch:
    arguments: Sequence[str]
    """For pytest."""
    scratch: Path
    """A folder that outlives the process."""
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    console: Literal["stdout", "stderr"] | None = None
    """Where pytest's own output goes. None keeps it in a file, `Worker.output`."""
    timeout: float | None = None
    cwd: Path | None = None


@dataclass(frozen=True)
class Exited:
    """The last thing that `poll` returns."""

    code: int
    died: bool
    """It did not end in an orderly way."""
    go_on: bool
    """A new process should take the tests that are left; otherwise pytest was told to stop."""
    unimportable: str | None = None
    """The file that it died importing."""
    problem: Problem | None = None
    """What went wrong, as far as no test or file has taken the blame."""


Message = Event | Hello | Idle | Warned | Exited


def hash_seed() -> str:
    return os.environ.get("PYTHONHASHSEED") or HASH_SEED


class Worker:
    def __init__(self, launch: Launch) -> None:
        self.since = self.active_since = now()
        self.idle = self.has_run = self.exited = False
        self.running: str | None = None
        self.unstarted: set[str] = set()
        """The tests of the last `run` that have not begun."""
        self.leaving: Leaving | None = None
        self.rest_until = 0.0
        """It has tests enough until then. Waking for each of their events would slow it down."""
        self._launch = launch
        self._folder = Path(tempfile.mkdtemp(prefix="process-", dir=launch.scratch))
        self._importing: str | None = None
        self._interrupted = False
        self._failed: set[str] = set()
        """What has failed since the last `run`, unless a plugin then had it pass."""
        self._failed_before = False
        ours, theirs = socket.socketpair()
        self._channel = SupervisorEnd(ours)
        lifeline, self._lifeline = os.pipe()
        try:
            self._process = self._spawn(theirs.fileno(), lifeline)
        finally:
            theirs.close()
            os.close(lifeline)

    @property
    def output(self) -> str:
        """The end of what pytest has printed, unless that went to the console."""
        return system.tail(self._folder / "output")

    @property
    def hung_up(self) -> bool:
        return self._channel.hung_up

    def save_output(self, path: Path) -> None:
        if self._launch.console is None:
            with contextlib.suppress(OSError):
                shutil.move(self._folder / "output", path)

    def fileno(self) -> int:
        return self._channel.fileno()

    def collect(self, files: Sequence[str]) -> None:
        """Import files. The first call is pytest's usual collection, so name all that are known."""
        self._send(Collect(list(files)))

    def run(self, command: RunTests) -> None:
        self.has_run = True
        self._failed_before |= bool(self._failed)  # pytest counts those even if they pass now.
        self._failed.clear()
        self.unstarted = {test for task in command.tasks for test in task}
        self._send(command)

    def stop(self) -> None:
        self._send(Stop())

    def interrupt(self) -> None:
        """As Ctrl-C does: fixtures are torn down, and the running test gets no result."""
        self._interrupted = True
        system.interrupt_group(self._process.pid)

    def kill(self) -> None:
        """End it at once with all its descendants. The running test gets no result."""
        self._interrupted = True
        if not self.exited:
            system.kill_group(self._process.pid)
            self._process.wait()

    def poll(self) -> list[Message]:
        """What has happened since the last call. It does not wait."""
        if self.exited:
            return []
        code = self._process.poll()
        messages = [message for line in self._channel.lines() if (message := self._follow(line))]
        if messages and self.running:
            self.rest_until = now() + min(len(self.unstarted) * _QUICKEST_TEST, _LONGEST_REST)
        timed_out = code is None and not messages and self._overdue()
        if timed_out:
            system.ask_for_stack(self._process.pid)
            time.sleep(0.2)
            system.kill_group(self._process.pid)
            code = self._process.wait()
        return messages if code is None else [*messages, *self._end(code, timed_out)]

    def _spawn(self, channel: int, lifeline: int) -> subprocess.Popen[bytes]:
        launch = self._launch
        own = [
            str(channel),
            str(lifeline),
            str(self._folder / "stack"),
            encode(launch.settings).decode(),
        ]
        with (self._folder / "output").open("wb") as output:
            console = {"stdout": None, "stderr": sys.stderr, None: output}[launch.console]
            try:
                return system.start_group(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "shardctl.workers.in_pytest.child",
                        *own,
                        *launch.arguments,
                    ],
                    descriptors=(channel, lifeline),
                    env={
                        **os.environ,
                        "PYTHONHASHSEED": hash_seed(),
                        **launch.env,
                        _MARK: str(self._folder),
                    },
                    stdin=None if launch.console else subprocess.DEVNULL,
                    stdout=console,
                    stderr=None if launch.console else output,
                    cwd=launch.cwd,
                )
            except (OSError, ValueError) as error:
                raise ShardctlError(
                    f"cannot start pytest: {error}", hint="check the arguments and free memory"
                ) from error

    def _send(self, command: Command) -> None:
        self.idle, self.active_since, self.rest_until = False, now(), 0.0
        self._channel.send(command)

    def _follow(self, line: bytes) -> Message | None:
        try:
            reply = decode_reply(line)
        except ValueError as error:  # A test has written to a descriptor that is not its own.
            return Problem(message=f"a worker's message is unreadable: {error}", failure=False)
        if not isinstance(reply, Warned):
            self.active_since = now()
        if isinstance(reply, Began):
            self.running = reply.test
            self.unstarted.discard(reply.test)
        elif isinstance(reply, Result):
            self.running = None
            self._failed.add(reply.test) if reply.failed else self._failed.discard(reply.test)
        elif isinstance(reply, Idle | Hello):
            self.running, self.idle = None, True
        elif isinstance(reply, Uncollected) and is_failure(reply):
            self._failed.add(reply.name)
        elif isinstance(reply, Importing):
            self._importing = reply.file
            return None
        elif isinstance(reply, Leaving):
            self.leaving, self.running = reply, self.running if reply.in_test else None
            return None
        message: Message = reply
        return message

    def _overdue(self) -> bool:
        limit = self._launch.timeout
        if limit is None or self.idle:
            return False
        limit = limit if self.running else max(limit, _LEAST_TIMEOUT_OUTSIDE_TESTS)
        return now() - self.active_since > limit

    def _end(self, code: int, timed_out: bool) -> list[Message]:
        self.exited, self.idle = True, False
        died = code < 0 or self.leaving is None
        system.kill_group(self._process.pid)
        if died:
            system.kill_marked(_MARK, str(self._folder))
        last_words = self._last_words()
        self._channel.close()
        os.close(self._lifeline)
        if self._interrupted:
            return [Exited(code, died, go_on=False)]
        return self._blame(code, died, timed_out, last_words)

    def _blame(self, code: int, died: bool, timed_out: bool, detail: str) -> list[Message]:
        leaving = self.leaving or Leaving()
        seconds = now() - self.active_since
        how = f"the process {system.describe_exit(code)}"
        if timed_out:
            how = f"timed out after {show_seconds(seconds)}"
        elif leaving.in_test and leaving.reason:
            how = f"the test {leaving.reason}"
        if self.running is not None:
            result = Result(
                test=self.running,
                outcome="timeout" if timed_out else "crashed",
                time=self.active_since,
                seconds=round(seconds, 6),
                message=how,
                detail=f"{how}\n{detail}".rstrip(),
            )
            return [result, Exited(code, died=True, go_on=True)]
        if died and self._importing is not None:
            error = Uncollected(
                name=self._importing, outcome="error", message=how, detail=f"{how}\n{detail}"
            )
            return [error, Exited(code, died, go_on=True, unimportable=self._importing)]
        problem = None
        if died:
            problem = Problem(message=f"outside any test, {how}", detail=detail + self.output)
        elif not (leaving.go_on and code == INTERRUPTED):
            output = leaving.reason if code == INTERRUPTED else leaving.refusal or self.output
            failures = self._failed_before or bool(self._failed)
            problem = unexplained_exit(code, failures=failures, output=output)
        return [Exited(code, died, go_on=died or leaving.go_on, problem=problem)]

    def _last_words(self) -> str:
        parts = [("Python stack", system.tail(self._folder / "stack"))]
        for name, descriptor in zip(("stdout", "stderr"), self._channel.descriptors, strict=False):
            parts.append((f"Captured {name}", system.tail(descriptor)))
        return shorten("".join(f"{section(title, text)}\n" for title, text in parts if text))


def wait_for(workers: Sequence[Worker], seconds: float) -> list[Worker]:
    """The workers with something to say. One that has hung up is asked often, till it is gone."""
    gone = [worker for worker in workers if worker.hung_up]
    listening, moment = {}, now()
    for worker in workers:
        if worker.hung_up:
            seconds = min(seconds, 0.005)
        elif worker.rest_until > moment:
            seconds = min(seconds, worker.rest_until - moment)
        else:
            listening[worker.fileno()] = worker
    ready = system.readable(listening, seconds)
    return gone + [listening[descriptor] for descriptor in ready]


def messages(worker: Worker, until: Callable[[], bool] = lambda: False) -> Iterator[Message]:
    """Wait for all that one worker has to say. Leaving the loop early kills it."""
    try:
        while not (worker.exited or until()):
            wait_for([worker], 0.1)
            yield from worker.poll()
    finally:
        worker.kill()
        worker.poll()
