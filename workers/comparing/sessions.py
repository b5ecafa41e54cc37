"""Starting the sessions of ``try``: plain pytest, and ``shardctl run`` on several workers."""

from __future__ import annotations

import math
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from ...durations.errors import ShardctlError
from ...durations.secrets import Secrets
from ...scheduler.results.runs import read_runs
from ...scheduler.results.verdict import ExitCode, judge
from .. import system
from ..clock import now
from ..event_file import EventFile
from ..pool.os_process import OsProcess, interrupt_and_wait, start_python
from ..text import with_last_lines
from .protocol import (
    EVENTS_FILE,
    FOLDER_VARIABLE,
    PLUGIN,
    REQUEST_FILE,
    NodeUncollected,
    SessionEvent,
    SessionRequest,
    SuiteListed,
    TryBegan,
    TryEnded,
)
from .results import PlainResult, SeenOutcome, WorkersResult

_PLAIN_MODULE = "shardctl.workers.comparing.plain_main"

_POLL_SECONDS = 0.01
"""Also the precision of a session's measured time."""
_TEARDOWN_SECONDS = 8.0
"""After Ctrl-C. ``shardctl run`` gives its own workers 5 s."""
_EXIT_SECONDS = 120.0
"""After plain pytest's last test. A thread that a test has left can keep it alive for ever."""
MOST_ERROR_LINES = 25

_decode_event = msgspec.json.Decoder(SessionEvent).decode

OnProgress = Callable[[int, int | None], None]
"""It is given how many tests have ended, and how many there are if the session knows that."""


@dataclass(frozen=True, kw_only=True)
class WorkersCommand:
    module: str
    """Started with ``-m``, it links to its supervisor and takes the flags of ``run``."""
    flags: Sequence[str]


class Sessions:
    def __init__(self, arguments: Sequence[str], scratch: Path, signals: list[int]) -> None:
        """`arguments` are the user's for pytest. `signals` grows with each Ctrl-C."""
        self._arguments = list(arguments)
        self._seed_options: list[str] = []
        self._scratch = scratch
        self._signals = signals
        self._secrets = Secrets.of_process(arguments)
        self.store = scratch / "durations.json"
        """Where the workers' runs save their timings. The project's own store is never opened."""

    def use_seeds(self, seeds: Mapping[str, str]) -> None:
        """With plain pytest's seeds, shuffling and random data explain no difference."""
        self._seed_options = [f"{option}={seed}" for option, seed in seeds.items()]

    def run_plain(
        self,
        on_progress: OnProgress,
        order: list[str] | None = None,
        test_limit: float = math.inf,
    ) -> PlainResult:
        """`test_limit` is the seconds after which a test counts as hanging."""
        session = _ObservedSession(self._scratch, self._seed_options, order, is_plain=True)
        session.start(_PLAIN_MODULE, self._pytest_arguments(session))
        self._wait(session, on_progress, test_limit)
        result = PlainResult(session.exit_code, session.seconds, self._output_of(session))
        for event in session.events:
            _add_plain_event(result, event)
        if result.stopped_in is not None and session.was_killed:
            result.outcomes[result.stopped_in] = SeenOutcome("timeout")
        elif result.stopped_in is not None:
            message = f"its process {system.describe_exit(session.exit_code)}"
            result.outcomes[result.stopped_in] = SeenOutcome("crashed", message)
        return result

    def run_on_workers(
        self,
        command: WorkersCommand,
        test_seconds: Mapping[str, float],
        on_progress: OnProgress,
        order: list[str] | None = None,
    ) -> WorkersResult:
        """The run is ordered by `test_seconds`, as it would be by a project's history."""
        session = _ObservedSession(self._scratch, self._seed_options, order, is_plain=False)
        logs = session.folder / "logs"
        timings = session.folder / "timings.json"
        timings.write_bytes(msgspec.json.encode(test_seconds))
        flags = [*command.flags, f"--logs={logs}", f"--store={self.store}", "--run-id=try"]
        flags.append(f"--durations={timings}")
        session.start(command.module, [*flags, "--", *self._pytest_arguments(session)])
        self._wait(session, on_progress, math.inf)
        output = self._output_of(session)
        runs = read_runs([logs]) if logs.is_dir() else []
        if session.exit_code == ExitCode.USAGE or not runs:
            raise ShardctlError(
                with_last_lines(
                    "`shardctl run` cannot run this suite on several workers",
                    output,
                    MOST_ERROR_LINES,
                )
            )
        verdict = judge(runs[-1], whole_run=False)
        result = WorkersResult(session.exit_code, session.seconds, output, verdict=verdict)
        # The outcomes are the verdict's, since that is what would turn a build red or green.
        for node in verdict.uncollected:
            result.outcomes[node.name] = SeenOutcome(node.outcome, node.message)
        for test, last_try in verdict.results.items():
            result.outcomes[test] = SeenOutcome(last_try.outcome, last_try.message)
        for event in session.events:
            if isinstance(event, TryEnded):
                result.uses.setdefault(event.test, []).extend(event.uses)
        return result

    def _pytest_arguments(self, session: _ObservedSession) -> list[str]:
        """The last of two like options wins, and whatever follows a ``--`` is a path."""
        given = self._arguments
        end = given.index("--") if "--" in given else len(given)
        return [*given[:end], *session.own_arguments, *given[end:]]

    def _output_of(self, session: _ObservedSession) -> str:
        return self._secrets.in_text(system.tail(session.folder / "output"))

    def _wait(self, session: _ObservedSession, on_progress: OnProgress, test_limit: float) -> None:
        try:
            while session.is_running():
                on_progress(session.tests_ended, session.tests_listed)
                if self._signals:
                    interrupt_and_wait([session.process], self._signals, _TEARDOWN_SECONDS)
                    break
                if session.is_overdue(test_limit):
                    session.was_killed = True
                    break
                time.sleep(_POLL_SECONDS)
        finally:
            session.close()
        if self._signals:
            raise KeyboardInterrupt


class _ObservedSession:
    """One command, with the events that its pytest processes report."""

    def __init__(
        self, scratch: Path, seed_options: list[str], order: list[str] | None, *, is_plain: bool
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="session-", dir=scratch))
        # With a cache of its own, ``--lf`` selects every test in each session.
        cache = f"cache_dir={self.folder / 'cache'}"
        self.own_arguments = [*seed_options, "-p", PLUGIN, "-o", cache]
        request = SessionRequest(is_plain=is_plain, own_arguments=self.own_arguments, order=order)
        (self.folder / REQUEST_FILE).write_bytes(msgspec.json.encode(request))
        self._events_file = EventFile(self.folder / EVENTS_FILE, _decode_event)
        self.events: list[SessionEvent] = []
        self.tests_listed: int | None = None
        self.tests_ended = 0
        self.exit_code = 0
        self.seconds = 0.0
        self.was_killed = False

    def start(self, module: str, arguments: Sequence[str]) -> None:
        variables = {
            FOLDER_VARIABLE: str(self.folder),
            # No bytecode, coverage data or examples of hypothesis may be left in the project.
            "PYTHONDONTWRITEBYTECODE": "1",
            "COVERAGE_FILE": str(self.folder / ".coverage"),
            "HYPOTHESIS_STORAGE_DIRECTORY": str(self.folder / "hypothesis"),
        }
        self._started_at = self._heard_at = now()
        with (self.folder / "output").open("wb") as output:
            start = partial(
                start_python,
                ("-P", "-m", module),
                arguments,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            self.process = OsProcess(start, self.folder)

    def is_running(self) -> bool:
        is_running = self.process.exit_code() is None
        self.seconds = now() - self._started_at
        # A lost event leaves its test without an outcome, which counts as a difference.
        for event in self._events_file.read_new():
            self._add(event)
        return is_running

    def is_overdue(self, test_limit: float) -> bool:
        silent_seconds = now() - self._heard_at
        if self.events and isinstance(self.events[-1], TryBegan):
            return silent_seconds > test_limit
        return self.tests_ended == self.tests_listed and silent_seconds > _EXIT_SECONDS

    def close(self) -> None:
        self.exit_code = self.process.kill()
        self.process.kill_strays()
        self.process.close()
        self._events_file.close()

    def _add(self, event: SessionEvent) -> None:
        self._heard_at = now()
        self.events.append(event)
        if isinstance(event, SuiteListed):
            self.tests_listed = len(event.tests)
        elif isinstance(event, TryEnded):
            self.tests_ended += 1


def _add_plain_event(result: PlainResult, event: SessionEvent) -> None:
    if isinstance(event, SuiteListed):
        result.listed = event
    elif isinstance(event, NodeUncollected):
        result.outcomes[event.name] = SeenOutcome(event.outcome, event.message)
    elif isinstance(event, TryBegan):
        result.stopped_in = event.test
    else:
        result.stopped_in = None
        result.test_seconds[event.test] = event.seconds
        if event.outcome is not None:
            result.outcomes[event.test] = SeenOutcome(event.outcome, event.message)
