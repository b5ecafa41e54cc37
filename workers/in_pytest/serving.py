"""The pytest plugin that carries out a supervisor's commands."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from ...scheduler.planning.plan import Keep
from ...scheduler.results.events import Walk
from .. import coverage, plugin, system
from ..clock import now
from ..last_failed import LastFailed
from ..protocol import Collect, Command, Hello, Idle, Importing, Leaving, RunTests, Settings, Warned
from ..text import clean
from . import modes
from .collection import Importer, little_garbage_collection
from .recorder import Recorder

if TYPE_CHECKING:
    import warnings
    from argparse import Namespace

    from ..pool.channel import WorkerEnd

_MOST_WARNINGS = 200


class Server:
    __name__ = "shardctl-worker"

    def __init__(self, channel: WorkerEnd, settings: Settings, stacks: int) -> None:
        self._channel, self._settings, self._stacks = channel, settings, stacks
        self._pending: Command | None = None
        self._junit: str | None = None
        self._xdist: tuple[int, Keep | None] = 0, None
        self._previous: pytest.Item | None = None
        self._stopped_by = ""
        self._warnings: set[str] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        if not early_config.pluginmanager.is_registered(plugin):
            early_config.pluginmanager.register(plugin)
        coverage.redirect(early_config.known_args_namespace, self._settings)
        try:
            with little_garbage_collection():
                yield
        except Exception as error:
            self._channel.send(Leaving(collection_failed=not isinstance(error, pytest.UsageError)))
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option, settings = config.option, self._settings
        if refusal := self._why_not(option):
            self._refuse(refusal)
        self._xdist = modes.xdist_workers(option), modes.xdist_keep(option)
        modes.switch_xdist_off(option)
        if path := getattr(option, "xmlpath", None):
            self._junit = os.path.abspath(os.path.expanduser(os.path.expandvars(path)))
            option.xmlpath = path if settings.junit else None
        if settings.temp:
            temp = Path(settings.temp)
            option.basetemp = Path(option.basetemp or temp.parent) / temp.name
            option.basetemp.parent.mkdir(parents=True, exist_ok=True)
        try:
            return (yield)
        except pytest.UsageError as error:
            self._refuse("\n".join(map(str, error.args)))

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config
        send = self._channel.send
        self._importer = Importer(
            config, choose=self._choose, emit=send, importing=lambda file: send(Importing(file))
        )
        self._recorder = Recorder(config, self._importer, send)
        config.pluginmanager.register(self._importer, "shardctl-importer")
        config.pluginmanager.register(self._recorder, "shardctl-recorder")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        system.dump_stacks_to(self._stacks)  # pytest has since pointed faulthandler elsewhere.
        if session.config.getoption("capture", None) == "fd":
            # If this process dies, the supervisor can still read what its last test printed.
            with self._capturing():
                self._channel.send_descriptors([1, 2])
        if self._settings.place:
            # Plugins and fixtures read this to keep workers apart, as with a database each. Set
            # this late, it does not make them wait for an xdist controller.
            number, count, run = self._settings.place
            place = {"workerid": f"gw{number}", "workercount": count, "testrunuid": run}
            vars(session.config).update(workerinput=place, workeroutput={})
            if session.config.pluginmanager.has_plugin("lfplugin"):
                session.config.pluginmanager.register(LastFailed(session.config))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._channel.send(Importing(None))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._importer.has_collected or session.shouldfail:
            return
        if self._pending is None:
            self._announce(session.items)
            self._pending = self._channel.receive()
        if isinstance(self._pending, RunTests) and self._pending.last:
            tasks = self._items(self._pending)
            self._importer.keep_only(session, [item for task in tasks for item in task])
        elif not isinstance(self._pending, RunTests | Collect):
            self._importer.keep_only(session, [])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        coverage.add_parts(session.config, self._settings)
        command = self._pending
        if isinstance(command, RunTests) and command.last:
            return None  # All tests are known, so pytest's own loop can run them.
        while isinstance(command, Collect | RunTests):
            if isinstance(command, Collect):
                items = self._importer.collect_more(session, command.files)
                session.items += items
                session.testscollected += len(items)
                self._announce(items)
            else:
                self._run(session, command)
                if command.last:
                    break
                self._channel.send(Idle())
            command = self._channel.receive()
        self._tear_down(session, None)
        return True

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        seen = warning_message
        text = clean(f"{seen.filename}:{seen.lineno}: {seen.category.__name__}: {seen.message}")
        if text not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(text)
            self._channel.send(Warned(text[:2000]))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if modes.debugger_flag(self._config.option):
            self._recorder.end()  # It is the user who quits, and not the test that crashes.
        how = "called pytest.exit" if excinfo.errisinstance(pytest.exit.Exception) else "raised"
        self._stopped_by = clean(f"{how}: {excinfo.exconly()}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # Each worker has run the start-up hooks of a whole session, so it must run the final
        # ones too: a clean-up or a check that is left to xdist's controller would never happen.
        vars(session.config).pop("workerinput", None)
        maxfail = session.config.getoption("maxfail", 0)
        in_test = self._recorder.running is not None
        self._channel.send(
            Leaving(
                reason=self._stopped_by or str(session.shouldfail or ""),
                in_test=in_test,
                go_on=in_test
                or self._recorder.poisoned
                or 0 < (maxfail or 0) <= session.testsfailed,
                coverage_report=coverage.report_of(session.config, self._settings),
            )
        )

    def _why_not(self, option: Namespace) -> str | None:
        if flag := modes.listing_flag(option):
            return (
                f"pytest's {flag} runs no test\n"
                "hint: give it to pytest itself; add --shardctl-shard I/N to see one shard"
            )
        if self._settings.place and (flag := modes.debugger_flag(option)):
            return f"pytest's {flag} needs the terminal to itself\nhint: use -j 1"
        return None

    def _refuse(self, refusal: str) -> NoReturn:
        self._channel.send(Leaving(refusal=clean(refusal)))
        raise SystemExit(pytest.ExitCode.USAGE_ERROR)

    def _choose(self, walk: Walk) -> Collection[str]:
        maxfail = self._config.getoption("maxfail", 0) or 0
        self._channel.send(Hello(walk, maxfail, self._junit, *self._xdist))
        command = self._channel.receive()
        if isinstance(command, Collect):
            return command.files
        self._pending = command
        return ()

    def _announce(self, items: list[pytest.Item]) -> None:
        for collected in self._importer.describe(items):
            self._channel.send(collected)
        self._channel.send(Idle([self._importer.ids[item] for item in items]))

    def _items(self, command: RunTests) -> list[list[pytest.Item]]:
        items = self._importer.items
        self._importer.refusals.update((items[test], why) for test, why in command.refusals.items())
        return [[items[test] for test in task] for task in command.tasks]

    def _run(self, session: pytest.Session, command: RunTests) -> None:
        tasks = self._items(command)
        items = [item for task in tasks for item in task]
        starts = {task[0] for task in tasks[1:]}
        deadline = None if command.budget is None else now() + command.budget
        for item, following in zip(items, [*items[1:], None], strict=True):
            if deadline is not None and item in starts and now() > deadline:
                return
            self._tear_down(session, item)
            # With its own parent as the next item, a test leaves all wider fixtures standing.
            nextitem: Any = following or (None if command.last else item.parent)
            self._previous = item
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
            if session.shouldfail or session.shouldstop:
                self._tear_down(session, None)
                stop = session.Failed if session.shouldfail else session.Interrupted
                raise stop(session.shouldfail or session.shouldstop)

    def _tear_down(self, session: pytest.Session, following: pytest.Item | None) -> None:
        """End the fixtures that the last test left standing and the next does not need."""
        item = self._previous
        if item is None or (following is not None and following.parent is item.parent):
            return
        with self._capturing():
            call = pytest.CallInfo.from_call(
                lambda: session._setupstate.teardown_exact(following),
                "teardown",
                reraise=(KeyboardInterrupt, pytest.exit.Exception),
            )
        if call.excinfo is not None:
            report = pytest.TestReport.from_item_and_call(item, call)
            self._recorder.report_late(item, report)

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        capture = self._config.pluginmanager.getplugin("capturemanager")
        if capture is None:
            yield
            return
        capture.resume_global_capture()
        try:
            yield
        finally:
            capture.suspend_global_capture()
            capture.read_global_capture()
