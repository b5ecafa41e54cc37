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
    Choosing,
    Command,
    Debugging,
    Done,
    Hello,
    Idle,
    Importing,
    Locking,
    Ready,
    Reply,
    RunTests,
    Stop,
    TearingDown,
)
from ..system import describe_exit
from .os_process import OsProcess

EXIT_SECONDS = 10.0
"""How long Python's exit may take after pytest has returned. xdist allows its workers the same.

A thread or a child process that a test has left behind would hold it up for ever.
"""

_LEAST_TIMEOUT_OUTSIDE_TESTS = 60.0
_LAST_MESSAGES_SECONDS = 2.0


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

    done: Done | None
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
    """Call `poll` when the connection has news, and at least every tenth of a second."""

    def __init__(self, connection: Connection, timeout: float | None = None) -> None:
        self.connection = connection
        self.since, self._active_since = connection.since, now()
        self.exited = False
        self.was_killed_from_outside = False
        self.running: str | None = None
        self.unstarted: set[str] = set()
        """The tests of the last `RunTests` that have not begun."""
        self.done: Done | None = None
        self.began = 0.0
        """When the running test began, by its own clock."""
        self.timeout_of: Callable[[str], float | None] = lambda test: timeout
        self._timeout = timeout
        self._is_closed = False
        self._waits_for_us = False
        self._importing: str | None = None
        self._tearing_down: str | None = None
        self._ended_on_purpose = self._told_to_stop = False
        self._gone_since: float | None = None

    @property
    def is_ending(self) -> bool:
        """Whether only its exit is awaited, of which no message tells."""
        return self.done is not None or self.connection.hung_up

    @property
    def needs_polling(self) -> bool:
        return self.is_ending

    @property
    def pids(self) -> list[int]:
        os_process = self.connection.os_process
        return [os_process.handle.pid] if os_process else []

    def send(self, command: Command) -> None:
        if isinstance(command, RunTests):
            self.unstarted = {test for task in command.tasks for test in task}
        self._told_to_stop |= isinstance(command, Stop)
        if self.running is None:
            self._waits_for_us, self._active_since = False, now()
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
        self._gone_since = 0.0

    def abandon(self) -> str:
        """End it at once, and hear no more of it. Returns its stack and its last test's output."""
        return "" if self._is_closed else self._close(died=True)

    def poll(self) -> list[Message]:
        """What has happened since the last call. It does not wait."""
        if self._is_closed:
            return []
        # In this order: what a process said before it ended must be read before its end is.
        code, hung_up = self._exit_code(), self.connection.hung_up
        messages: list[Message] = list(self.connection.replies())
        for message in messages:
            self._follow(message)
        os_process = self.connection.os_process
        if code is not None and (hung_up or self._has_had_its_say()):
            return [*messages, *self._end(code, timed_out=False)]
        if code is not None or messages or os_process is None:
            return messages
        if self.is_ending and now() - self._active_since > EXIT_SECONDS and self.running is None:
            code = os_process.kill()
            return self._end(self.done.status if self.done else code, timed_out=False)
        if self._is_overdue():
            return self._end(os_process.kill(with_stack=True), timed_out=True)
        return []

    def _exit_code(self) -> int | None:
        if self.connection.os_process is not None:
            return self.connection.os_process.exit_code()
        return 0 if self.connection.hung_up or self._gone_since is not None else None

    def _has_had_its_say(self) -> bool:
        """A child that a test has forked holds the connection open, so end that too."""
        if self._gone_since is None:
            self._gone_since = now()
            assert self.connection.os_process is not None
            self.connection.os_process.kill()
        return now() - self._gone_since > _LAST_MESSAGES_SECONDS

    def _follow(self, reply: Message) -> None:
        if isinstance(reply, Began):
            self.running, self._waits_for_us = reply.test, False
            self.began = reply.time
            self.unstarted.discard(reply.test)
        elif isinstance(reply, TryResult):
            self.running, self._waits_for_us = None, False
        elif isinstance(reply, Choosing | Hello | Ready | Idle):
            self.running, self._importing, self._waits_for_us = None, None, True
        elif isinstance(reply, Debugging | Locking):
            self._waits_for_us = True  # Time at the prompt, or before a lock, is no timeout.
        elif isinstance(reply, Importing):
            self._importing = reply.file
        elif isinstance(reply, TearingDown):
            self._tearing_down = reply.fixture
        elif isinstance(reply, Done):
            self.running, self._importing, self.done = None, None, reply
        if isinstance(reply, Began) or self.running is None:
            self._active_since = now()

    def _is_overdue(self) -> bool:
        if self.running is not None:
            limit = self.timeout_of(self.running)
        else:
            limit = self._timeout and max(self._timeout, _LEAST_TIMEOUT_OUTSIDE_TESTS)
        return bool(limit and not self._waits_for_us and now() - self._active_since > limit)

    def _close(self, *, died: bool) -> str:
        self.exited = self._is_closed = True
        last_words = ""
        if os_process := self.connection.os_process:
            os_process.kill()
            if died or self._ended_on_purpose:
                os_process.kill_strays()
            last_words = os_process.close()
        self.connection.close()
        return last_words

    def _end(self, code: int, *, timed_out: bool) -> list[Message]:
        done, os_process = self.done, self.connection.os_process
        # An xdist worker exits with 0 whatever pytest has returned.
        died = done is None or code not in (0, done.status % 256)
        last_words = self._close(died=died)
        self.was_killed_from_outside = code == -signal.SIGKILL and not timed_out
        # A test that is broken off may have to be killed, which is not its fault.
        if self._ended_on_purpose or (self._told_to_stop and self.running is not None):
            return [Exited(done, died)]
        if done is not None and not died:
            return [Exited(done, problem=done.problem)]
        how = f"the process {describe_exit(code)}" if os_process else "the worker was lost"
        if timed_out:
            how = f"timed out after {show_seconds(now() - self._active_since)}"
        return self._blame(how, last_words, timed_out=timed_out)

    def _blame(self, how: str, last_words: str, *, timed_out: bool) -> list[Message]:
        detail = f"{how}\n{last_words}".rstrip()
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
        detail = last_words + self.connection.output
        problem = Problem(message=f"outside any test, {how}", detail=detail)
        return [Exited(self.done, died=True, problem=problem)]
