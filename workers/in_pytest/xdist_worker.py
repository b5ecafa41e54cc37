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
    Done,
    Idle,
    Importing,
    Reply,
    RunTests,
    Stop,
    TearingDown,
    decode_command,
    encode,
)
from ..text import clean
from . import compat, known_plugins, modes
from .gateway import Gateway, Welcome
from .heap import little_garbage_collection
from .late_template import LateTemplate
from .relay import WholeTries
from .rewrites import SharedRewrites
from .server import WorkerSession, count_empty_part_as_passed

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_DEAF_SECONDS = 5.0
"""After a stop, a test that takes no notice of the interrupt gets this long."""

_FREQUENT_EVENTS = ("logstart", "testreport", "logfinish")


def prepare(early_config: pytest.Config) -> contextlib.AbstractContextManager[None]:
    """Call before pytest-cov starts, which would erase the data of the workers before this one."""
    known_plugins.continue_reports(early_config.known_args_namespace)
    restore_default_folder()
    return little_garbage_collection()


class XdistWorker(WorkerSession):
    shares_gpu = True

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self.config = config
        plugins = config.pluginmanager.get_plugins()
        self._xdist: Any = next(p for p in plugins if type(p).__name__ == "WorkerInteractor")
        self._send_to_xdist, self._xdist.sendevent = self._xdist.sendevent, self._relay
        self._getpid = os.getpid
        self._tries = WholeTries()
        self._unreported: set[str] = set()
        self._has_chosen = False
        self._in_call = self._broke_off_a_test = False
        self._join_controller(config.option.basetemp)
        known_plugins.continue_reports(config.option)
        self._late_template = LateTemplate(config, self._channel.gateway)

    def _join_controller(self, basetemp: str | None) -> None:
        """Take up what xdist's controller has sent for this process."""
        # Out of the way of plugins that copy or print the worker's input.
        given = vars(self.config)["workerinput"].pop("shardctl")
        self._channel = given["channel"]
        self._rewrites_folder = Path(given["rewrites"])
        modes.note_dist(self.config, given["dist"])
        if given["replaces"] and basetemp:  # pytest would empty its predecessor's.
            basetemp = f"{basetemp}-{given['replaces'] + 1}"
        compat.move_temporary_folders(self.config, basetemp)
        self._pid = os.getpid()
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._outgoing: list[bytes | tuple[str, dict[str, Any]]] = []
        self._call_lock = threading.Lock()
        self._channel.setcallback(self._on_command, endmarker=None)

    def collected(self, session: pytest.Session, collections: list[Collected]) -> list[Collected]:
        self._flush()
        welcome = self._late_template.leave()
        if welcome is None:
            return collections
        self._become_another_worker(session, welcome)
        return self.begin_as_copy(session, collections)

    def _become_another_worker(self, session: pytest.Session, welcome: Welcome) -> None:
        """In a copy of the template: all that xdist's script and the session's start have done."""
        self._xdist.channel = welcome.channel
        self._xdist.workerid = welcome.workerinput["workerid"]
        self._join_controller(welcome.basetemp)
        self._xdist.pytest_sessionstart(session)
        self._xdist.pytest_collection()

    def send(self, reply: Reply) -> None:
        self._outgoing.append(encode(reply))
        # These can wait for the next test's `Began`, which saves a message for each test.
        if _can_wait(reply) and not self.keep.xdist_schedules:
            return
        gateway = self._channel.gateway
        if isinstance(reply, Began | Importing | TearingDown) and isinstance(gateway, Gateway):
            with gateway.pipes.quietly():  # These matter only if the process dies or hangs.
                self._flush()
        else:
            self._flush()

    def receive(self) -> Command | None:
        self._flush()
        return self._commands.get() if self._getpid() == self._pid else None

    def chosen(self, session: pytest.Session) -> None:
        self._has_chosen = True
        self._xdist.pytest_collection_finish(session)  # xdist knows tests by their positions.

    def done(self, status: int) -> Done:
        done = super().done(status)
        if self._broke_off_a_test and status == pytest.ExitCode.INTERRUPTED:
            done.problem = None
        return done

    def run_session(self) -> Generator[None, Any, Any]:
        """Wraps ``pytest_cmdline_main``. xdist itself ignores what a worker's session returns."""
        try:
            with self.exit.hearing_early_exit(lambda code: self.send(self.done(code))):
                status = yield
        except pytest.UsageError as error:
            refusal = clean("\n".join(map(str, error.args)))
            done = self.done(pytest.ExitCode.USAGE_ERROR)
            self.send(Done(done.status, done.problem, refusal=refusal))
            raise
        except BaseException as error:  # From a hook or a clean-up that runs after the session.
            detail = clean("".join(traceback.format_exception(error)))
            problem = Problem(message="pytest ended with an exception", detail=detail)
            self.send(Done(pytest.ExitCode.TESTS_FAILED, problem))
            raise
        self.send(self.done(int(status)))
        return status

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        patterns = self.config.getini("python_files")
        files_after = partial(self.importer.walker.files_after, patterns=patterns)
        with compat.rewriting_through(SharedRewrites(self._rewrites_folder, files_after).rewrite):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self.keep.part != "all":
            count_empty_part_as_passed(session)
        if self.keep.xdist_schedules:
            return None
        positions = {test: at for at, test in enumerate(self.importer.order)}
        while command := self.next_tests():
            if not self._run(session, command, positions):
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

    def _run(self, session: pytest.Session, command: RunTests, positions: dict[str, int]) -> bool:
        """Says whether the process goes on afterwards."""
        items = self.importer.items
        self._unreported = {items[test].nodeid for test in command.unreported}
        tests = [test for task in command.tasks for test in task]
        first_tests = {task[0] for task in command.tasks[1:]}
        start = now() - self.recorder.fixtures.seconds
        for test, following in zip(tests, [*tests[1:], command.following], strict=True):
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
        return command.following is not None and not (session.shouldfail or session.shouldstop)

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
            if self._in_call and (main := threading.main_thread().ident):
                self._broke_off_a_test = True
                faulthandler.dump_traceback_later(_DEAF_SECONDS, exit=True, file=2)
                signal.pthread_kill(main, signal.SIGINT)

    def _relay(self, name: str, **arguments: Any) -> None:
        """Stands in for xdist's way to send, which costs more for a short test than the test."""
        if name == "collectionfinish" and not self._has_chosen:
            return
        if name not in _FREQUENT_EVENTS:
            self._flush()
            if self._getpid() == self._pid:
                self._send_to_xdist(name, **arguments)
        elif name != "testreport":
            if arguments["nodeid"] not in self._unreported:
                self._outgoing.append((name, arguments))
            if name == "logstart" and self.config.option.verbose > 0:
                self._flush()
        elif arguments["data"]["nodeid"] not in self._unreported:
            whole = self._tries.add(arguments["data"])
            self._outgoing += [(name, {"data": data}) for data in whole]
            if any(data["outcome"] == "failed" for data in whole):
                self._flush()

    def _flush(self) -> None:
        outgoing, self._outgoing = self._outgoing, []
        if not outgoing or self._getpid() != self._pid:  # A forked child stays silent.
            return
        stream = io.BytesIO()
        _PlainPickler(stream, protocol=4).dump(outgoing)
        with contextlib.suppress(OSError):  # The controller has gone, as after Ctrl-C.
            self._channel.send(stream.getvalue())


def _can_wait(reply: Reply) -> bool:
    return isinstance(reply, Reached | Shared) or (
        isinstance(reply, TryResult) and not reply.failed
    )


class _PlainPickler(pickle.Pickler):
    """Sends plain data as it is, and any other object as text: the controller lacks its class."""

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        return str, (str(value),)
