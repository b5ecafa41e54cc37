"""The plugin of a pytest that the user has started: it keeps the log, and sets the exit code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator

import pytest

from ...durations.errors import ShardctlError
from ...durations.units import show_count
from ...scheduler.planning.share import Share
from ...scheduler.results.events import Event, Finished, Problem
from ...scheduler.results.runlog import encode_event
from ...scheduler.results.runs import SuiteRun
from ...scheduler.results.verdict import ExitCode, Verdict, judge
from ..clock import now
from ..runs.attempt_logs import AttemptLogs
from ..runs.workspace import CodeState, Workspace
from ..system import watch_os_exit
from .exit_status import ExitWatch
from .modes import listing_flag
from .options import PluginOptions

_MOST_LISTED = 20
_STATUSES_WITHOUT_FAILURE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class LogKeeper:
    """Opens and closes the attempt's log, judges it, and follows the process to its very end."""

    def __init__(self, config: pytest.Config, options: PluginOptions) -> None:
        self.options = options
        self._only_lists = listing_flag(config.option) is not None
        self._running_tests = contextlib.ExitStack()
        config.add_cleanup(self._running_tests.close)
        code = CodeState()
        if not self._only_lists:
            workspace = Workspace(options.root, options.logs, [options.store])
            code = self._running_tests.enter_context(workspace.running_tests())
        self.logs = AttemptLogs(options.identity(code), options.sharding)
        self._exit_code: int | None = None
        """Known once the session has finished and its log is closed."""
        self._exit_watch = ExitWatch()
        self._summary: list[str] = []
        self.on_early_exit: Callable[[int], None] = lambda status: None
        """Hears of a call of ``os._exit`` before the session has finished."""
        self._stop_watching_exit = watch_os_exit(self._on_os_exit)
        config.pluginmanager.register(self._exit_watch, "shardctl-exit")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        if self._only_lists:
            return
        try:
            if session.exitstatus in _STATUSES_WITHOUT_FAILURE and not self.logs.is_open:
                self.logs.open(None)  # pytest was told to leave before there was a plan.
            if self.logs.is_open:
                self._conclude(session)
            elif self.options.sharding.awaits_merge:
                self.logs.note_false_start(f"pytest exited with code {int(session.exitstatus)}")
        except ShardctlError as error:  # As on a full disk. Without its log the run is incomplete.
            if session.exitstatus in _STATUSES_WITHOUT_FAILURE:
                session.exitstatus = ExitCode.INCOMPLETE
            if (
                not self._exit_watch.halted
            ):  # Or else this error has stopped the tests, and is shown.
                self._summary.append(str(error))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in (*self.options.warnings, *self._summary):
            terminalreporter.write_line(f"shardctl: {line}", red=True)

    def open(self, share: Share | None) -> None:
        try:
            self.logs.open(share)
        except ShardctlError as error:
            raise pytest.UsageError(str(error)) from error

    def note_final_status(self, status: int) -> None:
        """Note the status that pytest returns. It can fail after the session, as in a clean-up."""
        from .write_at_exit import append_at_exit, ends_with_pytest

        if self._exit_code is None:
            self._stop_watching_exit()
            return
        self._check_status(status, "after its session had finished")
        last_line = encode_event(Finished(time=now())) + b"\n"
        path = self.logs.attempt.logs[0].path
        is_written_at_exit = ends_with_pytest() and append_at_exit(path, last_line)
        if not is_written_at_exit:
            self._stop_watching_exit()
            self._append_to_log(Finished(time=now()))

    def _conclude(self, session: pytest.Session) -> None:
        """Close the log, and take the exit status, the timings and JUnit from its verdict."""
        status = int(session.exitstatus)
        if problem := self._exit_watch.problem(status):
            self.logs.write(problem)
        self.logs.close(interrupted=status == pytest.ExitCode.INTERRUPTED, status=status)
        verdict = judge(SuiteRun([self.logs.attempt]), whole_run=False)
        self.logs.amend(Finished(time=now(), awaits_exit=True))
        if not self.options.sharding.awaits_merge:
            self.options.save_timings(verdict)
        if status in _STATUSES_WITHOUT_FAILURE:
            session.exitstatus = verdict.code
            self._summary += [problem.message for problem in verdict.problems]
        self._exit_code = int(session.exitstatus)
        self._list_not_run(verdict)
        if self.options.junit is not None:
            from ...scheduler.results.junit import write_junit

            write_junit(self.options.junit, [verdict])

    def _on_os_exit(self, status: int) -> int:
        """Return the code for an ``os._exit`` by the suite, so that it hides no failure."""
        if self._exit_code is None:
            self.on_early_exit(status)
            return status or ExitCode.FAILED
        self._running_tests.close()
        self._check_status(status, "as Python was exiting")
        self._append_to_log(Finished(time=now()))
        return status or self._exit_code

    def _check_status(self, status: int, when: str) -> None:
        """Log a problem if pytest fails, after the session, in a way that the log does not show."""
        if status not in (pytest.ExitCode.OK, self._exit_code):
            self._append_to_log(Problem(message=f"pytest exited with code {int(status)} {when}"))

    def _append_to_log(self, event: Event) -> None:
        with contextlib.suppress(ShardctlError):  # The log then says that the process has died.
            self.logs.amend(event)

    def _list_not_run(self, verdict: Verdict) -> None:
        if verdict.not_run:
            self._summary.append(f"{show_count(len(verdict.not_run), 'test')} did not run:")
            self._summary += [f"  {test}" for test in verdict.not_run[:_MOST_LISTED]]
