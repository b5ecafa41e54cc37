"""The pytest process that `pool.child.ChildConnection` starts. It is no command for people."""

from __future__ import annotations

import os
import socket
import sys
from argparse import Namespace
from collections.abc import Generator
from typing import TYPE_CHECKING, NoReturn

import msgspec
import pytest

from ...scheduler.results.events import Problem
from .. import supervisor_link
from ..channel import ChildEnd
from ..compile_caches import restore_default_folder
from ..protocol import LateStart, ProcessSettings, SessionDone, encode
from ..text import clean
from . import known_plugins, modes
from .further_rank import FurtherRank
from .heap import little_garbage_collection
from .lone_worker import LoneWorkerSession, use_own_temporary_folder

if TYPE_CHECKING:
    from .supervised_controller import SupervisedController


class OptionAdjuster:
    """A pytest plugin that adjusts pytest's options, and refuses those that are no run."""

    __name__ = "shardctl-supervised"

    def __init__(self, channel: ChildEnd, settings: ProcessSettings, workers: int) -> None:
        """`workers` is 0 for a process that runs tests itself."""
        self._conftest_error = ""
        self._has_options = False
        self._channel = channel
        self._settings = settings
        self._workers = workers

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        early_config.pluginmanager.import_plugin("shardctl.workers.plugin")
        # pytest-cov starts before the options are parsed for good, and goes by these.
        self._adjust(early_config, early_config.known_args_namespace)
        try:
            with little_garbage_collection():
                yield
        except Exception as error:
            if not isinstance(error, pytest.UsageError):
                self._conftest_error = clean(str(error))
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option = config.option
        self._has_options = True
        if flag := modes.listing_flag(option):
            hint = "give it to pytest itself; add --shardctl-shard I/N to see one shard"
            self._exit_unstarted(SessionDone(refusal=f"pytest's {flag} runs no test\nhint: {hint}"))
        if self._workers and (flag := modes.debugger_flag(option)):
            hint = "use -j 1, without --isolate or --recycle-after"
            self._exit_unstarted(
                SessionDone(refusal=f"pytest's {flag} needs the terminal to itself\nhint: {hint}")
            )
        self._adjust(config, option)
        use_own_temporary_folder(config, self._settings)
        try:
            return (yield)
        except pytest.UsageError as error:
            self._exit_unstarted(SessionDone(refusal=clean("\n".join(map(str, error.args)))))

    def conclude(self, done: SessionDone) -> SessionDone:
        """Tell a broken conftest.py from bad arguments. pytest gives both one exit code."""
        if self._conftest_error:
            problem = Problem(
                message="a conftest.py could not be imported", detail=self._conftest_error
            )
            return SessionDone(done.status, problem, halted=True)
        if done.status == pytest.ExitCode.USAGE_ERROR and not self._has_options:
            return SessionDone(done.status, refusal="it refuses its arguments")
        return done

    def _adjust(self, config: pytest.Config, option: Namespace) -> None:
        settings = self._settings
        if settings.adopt_xdist:
            wanted = modes.xdist_workers(option)
            if wanted > 1:
                self._exit_unstarted(SessionDone(wants_workers=wanted))
        modes.note_dist(config, vars(option).get("dist"))
        if self._workers or hasattr(option, "numprocesses"):
            modes.set_xdist_workers(option, self._workers)
        if not settings.writes_reports:
            known_plugins.write_no_reports(option)
            known_plugins.switch_off_coverage(config, option)
            option.maxfail = 0
        elif settings.further_rank is not None:
            known_plugins.leave_reports_to_others(option)
            option.maxfail = 0
        elif settings.continues or settings.resumes:
            known_plugins.continue_reports(option, keeps_coverage=settings.coverage is None)

    def _exit_unstarted(self, done: SessionDone) -> NoReturn:
        """End this process before any test, and tell the supervisor why."""
        done.status = pytest.ExitCode.USAGE_ERROR
        self._channel.send(encode(done))
        raise SystemExit(done.status)


def _wait_for_late_start(channel: ChildEnd) -> tuple[ProcessSettings, list[str]]:
    """In a process that was started early, wait for its settings and pytest's arguments."""
    with socket.socket(fileno=os.dup(channel.descriptor)) as connection:
        _, links, _, _ = socket.recv_fds(connection, 1, 1)
    message = channel.receive()
    if message is None:  # The supervisor does not need this process after all.
        raise SystemExit(0)
    start = msgspec.json.decode(message, type=LateStart)
    start.settings.template_link = links[0] if links else None
    os.environ.update({name: os.fsdecode(value) for name, value in start.variables.items()})
    if start.prints_to_stderr:
        os.dup2(2, 1)
    return start.settings, list(map(os.fsdecode, start.arguments))


def main() -> int:
    descriptor, *given = supervisor_link.connect(sys.argv[1:])
    channel = ChildEnd(int(descriptor))
    if given:
        settings = msgspec.json.decode(given[0], type=ProcessSettings)
        arguments = given[1:]
    else:
        settings, arguments = _wait_for_late_start(channel)
    sys.argv = ["pytest", *arguments]
    if settings.cwd_first:
        sys.path.insert(0, os.getcwd())
    else:
        # This finds what `python -m pytest` finds, and hides nothing that plain `pytest` imports.
        sys.path.append(os.getcwd())
    plugin: LoneWorkerSession | FurtherRank | SupervisedController
    workers = 0
    if settings.further_rank is not None:
        restore_default_folder()
        plugin = FurtherRank(channel, settings)
    elif settings.controller is None:
        plugin = LoneWorkerSession(channel, settings)
    else:
        from .supervised_controller import SupervisedController

        # xdist gives its workers the controller's arguments, and nothing else of it. `sys.argv`
        # keeps only the user's arguments, because a test of a `main()` may parse it.
        arguments = ["-p", "shardctl.workers.in_pytest.needs_xdist", *arguments]
        plugin = SupervisedController(channel, settings.controller)
        workers = plugin.workers
    adjuster = OptionAdjuster(channel, settings, workers)

    def on_early_exit(code: int) -> None:
        channel.send(encode(plugin.done(code)))

    try:
        with plugin.exit.watching_early_exit(on_early_exit):
            status = int(pytest.main(arguments, plugins=[adjuster, plugin]))
    except BrokenPipeError:  # As after `| head`. A new process would meet the same.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        problem = Problem(message="pytest's output was closed", failure=False)
        done = SessionDone(pytest.ExitCode.INTERRUPTED, problem, halted=True)
    else:
        done = adjuster.conclude(plugin.done(status))
    channel.send(encode(done))
    return done.status


if __name__ == "__main__":
    sys.exit(main())
