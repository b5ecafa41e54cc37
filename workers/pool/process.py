"""One pytest process, followed from outside. However it ends, its running test gets a result."""

from __future__ import annotations

import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ...durations.units import show_seconds
from ...scheduler.results.events import Began, Problem, TryResult, Uncollected
from ..clock import now
from ..protocol import (
    CollectionDone,
    Command,
    Debugging,
    Idle,
    Importing,
    Locking,
    Reply,
    RunTests,
    SessionDone,
    Stop,
    TearingDown,
    WalkDone,
    WalkStarting,
)
from ..system import describe_exit
from .os_process import OsProcess

EXIT_SECONDS = 10.0
"""How long Python's exit may take after pytest has returned. xdist allows its workers the same.

A thread or a child process that a test has left behind would hold it up for ever.
"""

_LEAST_TIMEOUT_OUTSIDE_TESTS = 60.0
"""A timeout that suits a test may be far too short for a start or an import."""
_LAST_MESSAGES_SECONDS = 2.0
"""How long a dead process's messages are awaited if its connection stays open."""


class Connection(Protocol):
    """How to talk to a process: a socket to plain pytest, or execnet to an xdist worker."""

    since: float
    """When the process was started."""
    has_usual_start: bool
    """False for a copy that was spared part of a new process's start, and so is no sample of it."""
    os_process: OsProcess | None
    """None for a worker that xdist has started itself, as on another machine."""

    @property
    def hung_up(self) -> bool: ...

    @property
    def output(self) -> str:
        """What the process has printed outside its tests, as far as the user has not seen it."""

    def send(self, command: Command) -> None: ...

    def replies(self) -> list[Reply]:
        """What has arrived since the last call. It does not wait."""

    def close(self) -> None: ...

    def plugin_retries(self, crash: TryResult) -> bool:
        """Ask pytest's plugins whether a test that killed the process is to be tried again."""

    def report_crash(self, crash: TryResult | Uncollected, label: str | None) -> None:
        """Give pytest's plugins the reports that the process could not."""


@dataclass(frozen=True)
class Exited:
    """The last thing that `poll` returns."""

    done: SessionDone | None
    """None if pytest never returned."""
    died: bool = False
    problem: Problem | None = None
    """What went wrong, as far as no test or file has taken the blame."""


@dataclass(frozen=True)
class Killed:
    """The test or the file that the process died in."""

    victim: TryResult | Uncollected


Message = Reply | Killed | Exited


class PytestProcess:
    """It tracks what the process is doing, enforces timeouts, and says what a death interrupted.

    Call `poll` when the connection has news, and at least every tenth of a second.
    """

    def __init__(self, connection: Connection, timeout: float | None = None) -> None:
        self.connection = connection
        self.since = connection.since
        self.exited = False
        self.was_killed_from_outside = False
        self.running: str | None = None
        """The test that has begun and has no result yet."""
        self.unstarted: set[str] = set()
        """The tests of the last `RunTests` that have not begun."""
        self.done: SessionDone | None = None
        self.began = 0.0
        """When the running test began, by the process's own clock."""
        self._timeout = timeout
        self._timeout_of: Callable[[str], float | None] = lambda test: timeout
        self._active_since = now()
        """The moment from which a timeout counts."""
        self._is_waiting = False
        """It waits for a command, for a lock or at a debugger's prompt, which no timeout limits."""
        self._importing: str | None = None
        self._tearing_down: str | None = None
        self._told_to_stop = False
        self._ended_on_purpose = False
        self._gone_since: float | None = None
        self._is_closed = False

    @property
    def is_ending(self) -> bool:
        """Whether only the exit is awaited."""
        return self.done is not None or self.connection.hung_up

    @property
    def needs_polling(self) -> bool:
        """Whether something is due of which no message will tell."""
        return self.is_ending

    @property
    def pids(self) -> list[int]:
        os_process = self.connection.os_process
        return [os_process.handle.pid] if os_process else []

    def use_timeouts(self, timeout_of: Callable[[str], float | None]) -> None:
        """Give each test a timeout of its own."""
        self._timeout_of = timeout_of

    def send(self, command: Command) -> None:
        if isinstance(command, RunTests):
            self.unstarted = set(command.tests)
        if isinstance(command, Stop):
            self._told_to_stop = True
        if self.running is None:
            self._is_waiting = False
            self._active_since = now()
        self.connection.send(command)

    def expect_end(self) -> None:
        """However it ends from now on, no test or file is to blame."""
        self._ended_on_purpose = True

    def interrupt(self) -> None:
        """As Ctrl-C does: fixtures are torn down, and the running test gets no result."""
        self.expect_end()
        if self.connection.os_process and not self._is_closed:
            self.connection.os_process.interrupt()

    def kill(self) -> None:
        """End it at once with all its descendants. The running test gets no result."""
        self.expect_end()
        if self.connection.os_process and not self._is_closed:
            self.connection.os_process.kill()
        self._gone_since = 0.0  # Long ago, so that `poll` waits for no last messages.

    def abandon(self) -> str:
        """End it at once, and hear no more of it. Returns its stack and its last test's output."""
        return "" if self._is_closed else self._close(died=True)

    def poll(self) -> list[Message]:
        """What has happened since the last call. It does not wait."""
        if self._is_closed:
            return []
        # The exit is looked at first, so that all that was said before it is among the replies.
        code = self._exit_code()
        hung_up = self.connection.hung_up
        messages: list[Message] = list(self.connection.replies())
        for message in messages:
            self._track(message)
        if code is None:
            return messages or self._kill_if_stuck()
        if hung_up or self._has_waited_for_last_messages():
            messages += self._end(code, timed_out=False)
        return messages

    def _exit_code(self) -> int | None:
        if self.connection.os_process is not None:
            return self.connection.os_process.exit_code()
        # Of a process on another machine, only the connection can be seen.
        if self.connection.hung_up or self._gone_since is not None:
            return 0
        return None

    def _has_waited_for_last_messages(self) -> bool:
        """For a process that has exited while its connection is still open."""
        if self._gone_since is None:
            self._gone_since = now()
            # A child that a test has forked holds the connection open, so end that too.
            assert self.connection.os_process is not None
            self.connection.os_process.kill()
        return now() - self._gone_since > _LAST_MESSAGES_SECONDS

    def _track(self, reply: Message) -> None:
        if isinstance(reply, Began):
            self.running = reply.test
            self.began = reply.time
            self.unstarted.discard(reply.test)
            self._is_waiting = False
        elif isinstance(reply, TryResult):
            self.running = None
            self._is_waiting = False
        elif isinstance(reply, WalkStarting | WalkDone | CollectionDone | Idle):
            self.running = None
            self._importing = None
            self._is_waiting = True
        elif isinstance(reply, Debugging | Locking):
            self._is_waiting = True
        elif isinstance(reply, Importing):
            self._importing = reply.file
        elif isinstance(reply, TearingDown):
            self._tearing_down = reply.fixture
        elif isinstance(reply, SessionDone):
            self.running = None
            self._importing = None
            self.done = reply
        # What a running test sends must not put off its timeout.
        if isinstance(reply, Began) or self.running is None:
            self._active_since = now()

    def _kill_if_stuck(self) -> list[Message]:
        """End a process that hangs in Python's exit, or has passed its timeout."""
        os_process = self.connection.os_process
        if os_process is None:
            return []
        seconds = now() - self._active_since
        if self.is_ending and self.running is None and seconds > EXIT_SECONDS:
            code = os_process.kill()
            if self.done is not None:  # pytest had returned, so this kill is no crash.
                code = self.done.status
            return self._end(code, timed_out=False)
        timeout = self._current_timeout()
        if timeout and not self._is_waiting and seconds > timeout:
            code = os_process.kill(with_stack=True)
            return self._end(code, timed_out=True)
        return []

    def _current_timeout(self) -> float | None:
        if self.running is not None:
            return self._timeout_of(self.running)
        if not self._timeout:
            return None
        return max(self._timeout, _LEAST_TIMEOUT_OUTSIDE_TESTS)

    def _close(self, *, died: bool) -> str:
        """Release all that the process has. Returns its stack and its last test's output."""
        self.exited = True
        self._is_closed = True
        stack_and_output = ""
        os_process = self.connection.os_process
        if os_process is not None:
            os_process.kill()
            if died or self._ended_on_purpose:
                os_process.kill_strays()
            stack_and_output = os_process.close()
        self.connection.close()
        return stack_and_output

    def _end(self, code: int, *, timed_out: bool) -> list[Message]:
        """The last messages about a process that has exited with this code."""
        done = self.done
        # An xdist worker exits with 0 whatever pytest has returned.
        died = done is None or code not in (0, done.status % 256)
        stack_and_output = self._close(died=died)
        self.was_killed_from_outside = code == -signal.SIGKILL and not timed_out
        # A test that is broken off may have to be killed, which is not its fault.
        if self._ended_on_purpose or (self._told_to_stop and self.running is not None):
            return [Exited(done, died)]
        if done is not None and not died:
            return [Exited(done, problem=done.problem)]
        if timed_out:
            how = f"timed out after {show_seconds(now() - self._active_since)}"
        elif self.connection.os_process is not None:
            how = f"the process {describe_exit(code)}"
        else:
            how = "the worker was lost"
        return self._blame(how, stack_and_output, timed_out=timed_out)

    def _blame(self, how: str, stack_and_output: str, *, timed_out: bool) -> list[Message]:
        """Blame a death on the running test, else on the file being imported, else on neither."""
        detail = f"{how}\n{stack_and_output}".rstrip()
        if self.running is not None:
            crash = TryResult(
                test=self.running,
                outcome="timeout" if timed_out else "crashed",
                time=self._active_since,
                seconds=round(now() - self._active_since, 6),
                message=how,
                detail=detail,
            )
            problem = None
            if self._tearing_down is not None:  # Forgiving the test must not forgive this.
                message = f"in the teardown of the shared fixture {self._tearing_down}, {how}"
                problem = Problem(message=message)
            return [Killed(crash), Exited(None, died=True, problem=problem)]
        if self._importing is not None:
            error = Uncollected(name=self._importing, outcome="error", message=how, detail=detail)
            return [Killed(error), Exited(None, died=True)]
        detail = stack_and_output + self.connection.output
        problem = Problem(message=f"outside any test, {how}", detail=detail)
        return [Exited(self.done, died=True, problem=problem)]
