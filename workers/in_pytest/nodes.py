"""xdist's workers, from its controller: under our supervision, and with a channel of ours."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import execnet
import pytest

from ...scheduler.results.events import TryResult, Uncollected
from ..clock import now
from ..pool.os_process import OsProcess, ProcessHandle, start_python
from ..protocol import Command, Reply, SessionDone, decode_reply, encode
from ..supervisor_link import SupervisorPipes
from .gateway import EXECUTION_MODEL
from .pipes import ControllerPipes
from .relay import crash_reports, import_crash_report

_BOOTSTRAP = (
    "import sys; from shardctl.workers.supervisor_link import connect;"
    "sys.argv[1:] = connect(sys.argv[1:]);"
    "from shardctl.workers.in_pytest.gateway import main; main()"
)

StartWorker = Callable[[Sequence[int], SupervisorPipes], ProcessHandle]
"""Starts a process, given the descriptors for `gateway.serve`."""


def is_plain_popen(spec: Any) -> bool:
    """Whether a worker is this Python on this machine, started as xdist usually does."""
    is_special = spec.via or spec.python or spec.chdir or spec.nice
    return bool(spec.popen and not is_special and spec.execmodel in (None, EXECUTION_MODEL))


def start_fresh(
    env: Mapping[str, str | None], descriptors: Sequence[int], supervisor_pipes: SupervisorPipes
) -> ProcessHandle:
    """Start a new Python that becomes an xdist worker. A variable that is None is unset."""
    return start_python(
        ["-u", "-P", "-c", _BOOTSTRAP],
        [str(descriptor) for descriptor in descriptors],
        supervisor_pipes,
        env=env,
        descriptors=descriptors,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )


class WorkerProcess:
    """A process that waits to become an xdist worker, with the pipes to it."""

    def __init__(self, start: StartWorker, scratch: Path, link: int | None) -> None:
        """With a `link` it is to leave a template."""
        self.since = now()
        self.has_usual_start = True
        """Whether the time since `since` is a fair sample of a worker's start-up."""
        their_commands, commands = os.pipe()
        replies, their_replies = os.pipe()
        bell, their_bell = os.pipe()
        self._own_descriptors = (commands, replies, bell)
        child_descriptors = [their_commands, their_replies, their_bell]
        descriptors = child_descriptors if link is None else [*child_descriptors, link]
        try:
            self.os_process = OsProcess(partial(start, descriptors), scratch)
        except BaseException:
            for descriptor in self._own_descriptors:
                os.close(descriptor)
            raise
        finally:
            for descriptor in child_descriptors:
                os.close(descriptor)

    def note_forked(self, *, is_usual: bool, spared_seconds: float = 0.0) -> None:
        """A copy's start-up includes the seconds that its template has spent for it."""
        self.has_usual_start = is_usual
        self.since -= spared_seconds

    def connect(self, group: Any, spec: Any) -> Any:
        """What ``Group.makegateway`` does for a process that it has started itself."""
        pipes: Any = ControllerPipes(*self._own_descriptors, group.execmodel)
        pipes.wait = self.os_process.handle.wait
        pipes.kill = self.os_process.handle.kill
        gateway = execnet.Gateway(pipes, spec)
        group._register(gateway)
        return gateway


def copy_of(spec: Any) -> Any:
    """Copy one of execnet's specs, with what was set on it since it was parsed."""
    copy = execnet.XSpec(str(spec))
    vars(copy).update(vars(spec), env=dict(spec.env))
    return copy


class NodeConnection:
    """A `Connection` over execnet. The controller's loop passes its messages to `receive`."""

    def __init__(
        self, node: Any, process: WorkerProcess | None, put_event: Callable[[Any], None]
    ) -> None:
        self.node = node
        self.os_process = process.os_process if process else None
        self.since = process.since if process else now()
        self.has_usual_start = process is None or process.has_usual_start
        self.hung_up = False
        self.output = ""
        self.reports_crashes = True
        """False where xdist's own loop reports them."""
        self._tests_without_nodeids: Sequence[str] = []
        """Our ids of the process's items, until xdist has sent pytest's."""
        self.nodeids: dict[str, str] = {}
        """pytest's id of each test, where ours differs."""
        self.channel = node.gateway.newchannel()
        self._put_event = put_event
        self._replies: list[Reply] = []
        self.channel.setcallback(self._on_message, endmarker=None)

    def receive(self, messages: list[bytes] | None) -> None:
        """Take messages from the process. None says that no more will come."""
        replies = [decode_reply(message) for message in messages or ()]
        self._replies += replies
        if messages is None or any(isinstance(reply, SessionDone) for reply in replies):
            self.hung_up = True
            self.node.gateway.exit()  # Or its Python would wait for more to execute.

    def note_death(self, error: str) -> None:
        """xdist has lost the process, and `error` is its reason."""
        if error != "Not properly terminated":  # That is all it says of any crash.
            self.output = error
        self.receive(None)

    def expect_nodeids_for(self, tests: Sequence[str]) -> None:
        """Note our ids of the process's items, in the order in which xdist will name them."""
        self._tests_without_nodeids = tests

    def learn_nodeids(self, nodeids: list[str]) -> None:
        pairs = zip(self._tests_without_nodeids, nodeids, strict=False)
        self.nodeids = {test: nodeid for test, nodeid in pairs if test != nodeid}
        self._tests_without_nodeids = []

    def send(self, command: Command) -> None:
        with contextlib.suppress(OSError):  # It has just died, and the next poll finds that.
            self.channel.send(encode(command))

    def replies(self) -> list[Reply]:
        replies = self._replies
        self._replies = []
        return replies

    def close(self) -> None:
        self.node.gateway.exit()
        with contextlib.suppress(OSError):  # Left open if the worker had died.
            self.node.gateway._io.close_write()

    def plugin_retries(self, crash: TryResult) -> bool:
        """Offer a crash to plugins as xdist does. Returns whether one wants the test repeated."""
        if not self.reports_crashes:
            return False
        _setup, report, _teardown = self._crash_reports(crash, None)
        config: pytest.Config = self.node.config
        scheduler = _CrashScheduler(config)
        config.hook.pytest_handlecrashitem(crashitem=report.nodeid, report=report, sched=scheduler)
        if scheduler.was_asked:
            config.hook.pytest_runtest_logreport(report=report)
        return scheduler.was_asked

    def report_crash(self, crash: TryResult | Uncollected, label: Any) -> None:
        """Give plugins the reports that the dead process could not send."""
        hook = self.node.config.hook
        if isinstance(crash, Uncollected):
            hook.pytest_collectreport(report=import_crash_report(crash.name, crash.detail))
        elif self.reports_crashes:
            for report in self._crash_reports(crash, label):
                hook.pytest_runtest_logreport(report=report)

    def _crash_reports(self, crash: TryResult, label: Any) -> list[pytest.TestReport]:
        nodeid = self.nodeids.get(crash.test, crash.test)
        reports = crash_reports(nodeid, crash.detail, crash.seconds, label)
        for report in reports:
            vars(report).update(node=self.node, worker_id=self.node.gateway.id)
        return reports

    def _on_message(self, message: bytes | None) -> None:
        """Runs in the thread that receives xdist's own messages, and so keeps their order."""
        if message is None:
            self._put_event(("shardctl", {"connection": self, "messages": None}))
            return
        # A message is a bundle of our replies, as bytes, and xdist's events. See `XdistWorker`.
        ours = []
        for entry in pickle.loads(message):
            if isinstance(entry, bytes):
                ours.append(entry)
            else:
                self.node.process_from_remote(entry)
        if ours:
            self._put_event(("shardctl", {"connection": self, "messages": ours}))


class _CrashScheduler:
    """The part of xdist's scheduler that ``pytest_handlecrashitem`` is meant to use."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.was_asked = False

    def mark_test_pending(self, nodeid: str) -> None:
        self.was_asked = True
