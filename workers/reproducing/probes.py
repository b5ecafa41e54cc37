"""Running probes: pytest sessions that leave nothing behind, and may crash or hang."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...durations.ids import function_of
from ...scheduler.results.events import FAILURES
from .. import system
from ..clock import now
from ..compile_caches import cache_variables
from ..event_file import EventFile
from ..pool.os_process import OsProcess, interrupt_and_wait, start_python
from .probe_protocol import (
    ListedTests,
    ProbeEvent,
    ProbeImporting,
    ProbePaths,
    ProbeRequest,
    ProbeStartingTest,
    TargetEnded,
)

_MAIN = ("-P", "-m", "shardctl.workers.in_pytest.probe")
_POLL_SECONDS = 0.005
_IMPORT_SECONDS = 600.0
"""The limit for pytest's start, and for each import. Compiling an extension can take minutes."""
_EXIT_SECONDS = 10.0
"""How long a probe may go on after its target has ended."""
_TEARDOWN_SECONDS = 5.0
"""How long probes may tear their fixtures down after Ctrl-C."""
_SPARE_SESSIONS = 2
"""Sessions that start while others run: importing pytest takes twice as long as a quick probe."""

_decode = msgspec.json.Decoder(ProbeEvent).decode


@dataclass(frozen=True)
class Probe:
    """One pytest session to run."""

    arguments: Sequence[str]
    request: ProbeRequest


@dataclass
class Observation:
    """What a probe has reported."""

    ended: TargetEnded | None = None
    """None if the target never had its turn."""
    layout: ProbePaths | None = None
    listed: ListedTests | None = None
    stopped_in: str | None = None
    """The other test, or the import, in which the session ended before its target."""
    output: str = ""

    @property
    def has_failed(self) -> bool:
        return self.ended is not None and self.ended.outcome in FAILURES


@dataclass(frozen=True, kw_only=True)
class ProbeConditions:
    """What all probes share."""

    folder: Path
    variables: Mapping[str, str]
    timeout_of: Callable[[str], float]
    arguments: Sequence[str] = ()
    """These arguments go before each probe's own, and into no printed command."""


class Prober:
    """Runs probes, each in a new process, and counts them."""

    def __init__(self, conditions: ProbeConditions, scratch: Path, signals: list[int]) -> None:
        """`signals` is the list to which the caller's signal handler appends."""
        self.count = 0
        self._conditions = conditions
        self._scratch = scratch
        self._signals = signals
        self._spares: list[_ProbeSession] = []

    def close(self) -> None:
        while self._spares:
            self._spares.pop().close()

    def run(self, probe: Probe) -> Observation:
        return self.run_side_by_side([probe])[0]

    def run_side_by_side(self, probes: Sequence[Probe]) -> list[Observation]:
        self.count += len(probes)
        with contextlib.ExitStack() as stack:
            sessions = []
            for probe in probes:
                session = self._spares.pop(0) if self._spares else self._new_session()
                sessions.append(stack.enter_context(contextlib.closing(session)))
                session.begin(probe)
            while len(self._spares) < _SPARE_SESSIONS:
                self._spares.append(self._new_session())
            self._wait_for(sessions)
        return [session.observation for session in sessions]

    def _wait_for(self, running: list[_ProbeSession]) -> None:
        while True:
            running = [session for session in running if session.poll()]
            if not running:
                return
            if self._signals:
                processes = [session.process for session in running]
                interrupt_and_wait(processes, self._signals, _TEARDOWN_SECONDS)
                raise KeyboardInterrupt
            time.sleep(_POLL_SECONDS)

    def _new_session(self) -> _ProbeSession:
        return _ProbeSession(self._conditions, self._scratch)


class _ProbeSession:
    """A new Python, which imports pytest and then waits for `begin`."""

    def __init__(self, conditions: ProbeConditions, scratch: Path) -> None:
        self.observation = Observation()
        self._timeout_of = conditions.timeout_of
        self._arguments = conditions.arguments
        self._target = ""
        self._deadline = math.inf
        self._busy_with: str | None = None
        """The test that is running, or the file that is being imported."""
        self._folder = folder = Path(tempfile.mkdtemp(prefix="", dir=scratch))
        # What one probe leaves in the temporary folder must not reach the next.
        (folder / "tmp").mkdir()
        variables = {**cache_variables(), "TMPDIR": str(folder / "tmp"), **conditions.variables}
        self._events = EventFile(folder / "events", _decode)
        # The process reads its standard input to the end, and so waits until `begin` closes it.
        their_end, own_end = os.pipe()
        self._gate = open(own_end, "wb")  # noqa: SIM115
        with (folder / "output").open("wb") as output, open(their_end, "rb") as gate:
            start = partial(
                start_python,
                _MAIN,
                [str(folder / "request")],
                env=variables,
                stdin=gate,
                stdout=output,
                stderr=output,
                cwd=conditions.folder,
            )
            self.process = OsProcess(start, folder)

    def begin(self, probe: Probe) -> None:
        own_cache = ["-o", f"cache_dir={self._folder / 'cache'}"]
        words = *self._arguments, *probe.arguments, *own_cache
        request = replace(
            probe.request,
            arguments=list(map(os.fsencode, words)),
            events=os.fsencode(self._folder / "events"),
        )
        (self._folder / "request").write_bytes(msgspec.json.encode(request))
        self._target = request.target
        self._deadline = now() + _IMPORT_SECONDS
        self._gate.close()

    def poll(self) -> bool:
        """Read new events and enforce the time limit. Return whether the process still runs."""
        exit_code = self.process.exit_code()
        for event in self._events.read_new():
            self._handle(event)
        if exit_code is not None:
            message = f"its process {system.describe_exit(exit_code)}"
            self._note_end(TargetEnded("crashed", message, str(exit_code)))
            return False
        if now() > self._deadline:
            self.process.kill()
            self._note_end(TargetEnded("timeout", "it ran past its time limit"))
            return False
        return True

    def close(self) -> None:
        self.process.kill()
        self.process.kill_strays()
        self.process.close()
        self._events.close()
        self._gate.close()
        self.observation.output = system.tail(self._folder / "output")
        shutil.rmtree(self._folder, ignore_errors=True)

    def _handle(self, event: ProbeEvent) -> None:
        self._busy_with = None
        seconds = _IMPORT_SECONDS
        if isinstance(event, ProbeImporting):
            self._busy_with = event.file
        elif isinstance(event, ProbeStartingTest):
            self._busy_with = event.test
            seconds = self._timeout_of(event.test)
        elif isinstance(event, ProbePaths):
            self.observation.layout = event
        elif isinstance(event, ListedTests):
            self.observation.listed = event
        else:
            seconds = _EXIT_SECONDS
            # Of a function's cases, the first to fail counts.
            if not self.observation.has_failed:
                self.observation.ended = event
        self._deadline = now() + seconds

    def _note_end(self, death: TargetEnded) -> None:
        """Blame the end of the process on the test or the import that it was busy with, if any."""
        name = self._busy_with
        if name is None or self.observation.has_failed:
            return
        if self._target in (name, function_of(name)):
            self.observation.ended = death
        else:
            self.observation.stopped_in = name
