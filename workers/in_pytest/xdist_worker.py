"""shardctl in an xdist worker: it runs the tests that the engine names, each with its next item."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import os
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from ...scheduler.results.events import Began, Collected, Problem, Reached, Shared, TryResult
from ..clock import now
from ..compile_caches import restore_default_folder
from ..protocol import (
    Command,
    Idle,
    Importing,
    Reply,
    RunTests,
    SessionDone,
    Stop,
    TearingDown,
    decode_command,
    encode,
)
from ..text import clean
from . import compat, known_plugins, modes
from .exit_status import count_empty_part_as_passed
from .gateway import ReplaceableGateway, WorkerAssignment
from .heap import little_garbage_collection
from .late_template import LateTemplate
from .relay import ReportBuffer, ReportData
from .rewrites import SharedRewrites
from .worker_session import WorkerSession

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_INTERRUPT_GRACE_SECONDS = 5.0
"""After a stop, a test that takes no notice of the interrupt gets this long."""


def prepare(early_config: pytest.Config) -> contextlib.AbstractContextManager[None]:
    """Call before pytest-cov starts, which would erase the data of the workers before this one."""
    known_plugins.continue_reports(early_config.known_args_namespace)
    restore_default_folder()
    return little_garbage_collection()


class XdistWorker(WorkerSession):
    """Takes over the loop of xdist's worker, and bundles xdist's messages with our own."""

    shares_gpu = True

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self.config = config
        plugins = config.pluginmanager.get_plugins()
        # By name, since xdist sends its script as text, and the class cannot be imported.
        self._xdist: Any = next(
            plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor"
        )
        self._send_to_xdist = self._xdist.sendevent
        self._xdist.sendevent = self._send_xdist_event
        self._getpid = os.getpid
        self._report_buffer = ReportBuffer()
        self._unreported: set[str] = set()
        """The node ids of the tests whose reports plugins are not to get."""
        self._has_chosen = False
        self._in_call = False
        self._broke_off_a_test = False
        self._join_controller(config.option.basetemp)
        known_plugins.continue_reports(config.option)
        self._late_template = LateTemplate(config, self._channel.gateway)

    def _join_controller(self, basetemp: str | None) -> None:
        """Take up what xdist's controller has sent for this process."""
        # Out of the way of plugins that copy or print the worker's input.
        given = vars(self.config)["workerinput"].pop("shardctl")
        self._channel = given["channel"]
        self._rewrites_folder = Path(given["rewrites"])
        self.sends_tiers = given["wants_tiers"]
        modes.note_dist(self.config, given["dist"])
        if given["replaces"] and basetemp:  # pytest would empty its predecessor's.
            basetemp = f"{basetemp}-{given['replaces'] + 1}"
        compat.move_temporary_folders(self.config, basetemp)
        self._pid = os.getpid()
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._outgoing: list[bytes | tuple[str, dict[str, Any]]] = []
        self._call_lock = threading.Lock()
        self._channel.setcallback(self._on_command, endmarker=None)

    def on_collected(
        self, session: pytest.Session, collections: list[Collected]
    ) -> list[Collected]:
        """Leave a template, if one is wanted. Each of its copies returns from here too."""
        self._flush()
        assignment = self._late_template.leave()
        if assignment is None:
            return collections
        self._become_another_worker(session, assignment)
        return self.begin_as_copy(session, collections)

    def _become_another_worker(self, session: pytest.Session, assignment: WorkerAssignment) -> None:
        """In a template's copy, repeat what xdist's script and the session's start have done."""
        self._xdist.channel = assignment.channel
        self._xdist.workerid = assignment.workerinput["workerid"]
        self._join_controller(assignment.basetemp)
        self._xdist.pytest_sessionstart(session)
        self._xdist.pytest_collection()

    def send(self, reply: Reply) -> None:
        self._outgoing.append(encode(reply))
        # These can wait for the next test's `Began`, which saves a message for each test.
        if _can_wait(reply) and not self.keep.xdist_schedules:
            return
        gateway = self._channel.gateway
        if isinstance(reply, Began | Importing | TearingDown) and isinstance(
            gateway, ReplaceableGateway
        ):
            with gateway.pipes.quietly():  # These matter only if the process dies or hangs.
                self._flush()
        else:
            self._flush()

    def receive(self) -> Command | None:
        self._flush()
        if self._getpid() != self._pid:  # No command reaches a test's forked child.
            return None
        return self._commands.get()

    def on_tests_chosen(self, session: pytest.Session) -> None:
        self._has_chosen = True
        self._xdist.pytest_collection_finish(session)  # xdist knows tests by their positions.

    def done(self, status: int) -> SessionDone:
        done = super().done(status)
        if self._broke_off_a_test and status == pytest.ExitCode.INTERRUPTED:
            done.problem = None  # The interrupt was our own.
        return done

    def run_session(self) -> Generator[None, Any, Any]:
        """Wraps ``pytest_cmdline_main``. xdist itself ignores what a worker's session returns."""
        try:
            with self.exit.watching_early_exit(lambda code: self.send(self.done(code))):
                status = yield
        except pytest.UsageError as error:
            refusal = clean("\n".join(map(str, error.args)))
            done = self.done(pytest.ExitCode.USAGE_ERROR)
            self.send(SessionDone(done.status, done.problem, refusal=refusal))
            raise
        except BaseException as error:  # From a hook or a clean-up that runs after the session.
            detail = clean("".join(traceback.format_exception(error)))
            problem = Problem(message="pytest ended with an exception", detail=detail)
            self.send(SessionDone(pytest.ExitCode.TESTS_FAILED, problem))
            raise
        self.send(self.done(int(status)))
        return status

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        patterns = self.config.getini("python_files")
        files_after = partial(self.importer.walker.files_after, patterns=patterns)
        rewrites = SharedRewrites(self._rewrites_folder, files_after)
        with compat.rewriting_through(rewrites.rewrite):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self.keep.part != "all":
            count_empty_part_as_passed(session)
        if self.keep.xdist_schedules:
            return None
        positions = {test: position for position, test in enumerate(self.importer.order)}
        while command := self.next_tests():
            if not self._run_tasks(session, command, positions):
                break
            self.send(Idle())
        self._flush()
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            self._in_call = True
            yield
        finally:
            with self._call_lock:
                self._in_call = False
            if self._broke_off_a_test:
                faulthandler.cancel_dump_traceback_later()

    def _run_tasks(
        self, session: pytest.Session, command: RunTests, positions: dict[str, int]
    ) -> bool:
        """Run a command's tests, as far as its budget goes. Returns whether the process goes on."""
        items = self.importer.items
        self._unreported = {items[test].nodeid for test in command.unreported}
        tests = command.tests
        # The budget ends a command only between two tasks, and shared fixtures do not use it up.
        first_tests = {task[0] for task in command.tasks[1:]}
        start = now() - self.recorder.fixtures.seconds
        next_tests = [*tests[1:], command.following]
        for test, following in zip(tests, next_tests, strict=True):
            if self.stopped or session.shouldfail or session.shouldstop:
                return False
            spent = now() - self.recorder.fixtures.seconds - start
            if command.budget is not None and spent > command.budget and test in first_tests:
                return True
            self._xdist.item_index = positions[test]
            nextitem = None if following is None else items[following]
            self.config.hook.pytest_runtest_protocol(item=items[test], nextitem=nextitem)
            if self._getpid() != self._pid:
                # A test's forked child has come back here, where plain pytest fails it too.
                os._exit(pytest.ExitCode.TESTS_FAILED)
        if session.shouldfail or session.shouldstop:
            return False
        # Without a next item, pytest has torn everything down.
        return command.following is not None

    def _on_command(self, message: bytes | None) -> None:
        """Runs in execnet's receiving thread."""
        command = None if message is None else decode_command(message)
        if isinstance(command, Stop):
            self._interrupt_call()
        self._commands.put(command)

    def _interrupt_call(self) -> None:
        """Only a test's own body is broken off. A set-up or teardown that has begun finishes."""
        with self._call_lock:
            self.stopped = True
            main_thread = threading.main_thread().ident
            if self._in_call and main_thread:
                self._broke_off_a_test = True
                faulthandler.dump_traceback_later(_INTERRUPT_GRACE_SECONDS, exit=True, file=2)
                signal.pthread_kill(main_thread, signal.SIGINT)

    def _send_xdist_event(self, name: str, **arguments: Any) -> None:
        """Stands in for xdist's way to send, which costs more for a short test than the test."""
        if name == "testreport":
            self._queue_report(arguments["data"])
        elif name in ("logstart", "logfinish"):
            if arguments["nodeid"] not in self._unreported:
                self._outgoing.append((name, arguments))
            if (
                name == "logstart" and self.config.option.verbose > 0
            ):  # The terminal names the test now.
                self._flush()
        elif name == "collectionfinish" and not self._has_chosen:
            return  # `on_tests_chosen` has it sent again, with the tests that are left.
        else:
            self._flush()
            if self._getpid() == self._pid:
                self._send_to_xdist(name, **arguments)

    def _queue_report(self, data: ReportData) -> None:
        if data["nodeid"] in self._unreported:
            return
        released = self._report_buffer.add(data)
        self._outgoing += [("testreport", {"data": report}) for report in released]
        if any(report["outcome"] == "failed" for report in released):
            self._flush()

    def _flush(self) -> None:
        outgoing = self._outgoing
        self._outgoing = []
        if not outgoing or self._getpid() != self._pid:  # A forked child stays silent.
            return
        stream = io.BytesIO()
        _PlainPickler(stream, protocol=4).dump(outgoing)
        with contextlib.suppress(OSError):  # The controller has gone, as after Ctrl-C.
            self._channel.send(stream.getvalue())


def _can_wait(reply: Reply) -> bool:
    if isinstance(reply, TryResult):
        return not reply.failed
    return isinstance(reply, Reached | Shared)


class _PlainPickler(pickle.Pickler):
    """Sends plain data as it is, and any other object as text: the controller lacks its class."""

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        return str, (str(value),)
