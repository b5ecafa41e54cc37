"""The plugin of a pytest that the user has started: it keeps the log, and sets the exit code."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ...durations.errors import ShardctlError
from ...durations.units import show_count
from ...scheduler.planning.share import Share
from ...scheduler.results.events import Problem
from ...scheduler.results.runs import Run
from ...scheduler.results.verdict import Verdict, judge
from ..runs.journal import Journal
from ..runs.timings import record_or_warn
from .exit_status import ExitWatch
from .modes import listing_flag
from .options import Options

_MOST_LISTED = 20
_QUIET_ENDS = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class Lead:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.options = options
        self.journal = Journal(options.identity)
        self.exit_code: int | None = None
        """Known once the session has finished and its log is closed."""
        self._exit = ExitWatch()
        self._summary: list[str] = []
        config.pluginmanager.register(self._exit, "shardctl-exit")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        quiet = session.exitstatus in _QUIET_ENDS and not listing_flag(session.config.option)
        if quiet and not self.journal.is_open:  # It was told to leave before there was a plan.
            self.open(None)
        if self.journal.is_open:
            self._conclude(session)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in (*self.options.warnings, *self._summary):
            terminalreporter.write_line(f"shardctl: {line}", red=True)

    def open(self, share: Share | None) -> None:
        try:
            self.journal.open(share)
        except ShardctlError as error:
            raise pytest.UsageError(str(error)) from error

    def note_final_status(self, status: int) -> None:
        """pytest can still fail after the session, as for too many warnings or in a clean-up."""
        if self.exit_code is not None and status not in (pytest.ExitCode.OK, self.exit_code):
            message = f"pytest exited with code {int(status)} after its session had finished"
            self.journal.amend(Problem(message=message))

    def _conclude(self, session: pytest.Session) -> None:
        status = int(session.exitstatus)
        if problem := self._exit.problem(status):
            self.journal.write(problem)
        self.journal.close(interrupted=status == pytest.ExitCode.INTERRUPTED, status=status)
        verdict = judge(Run([self.journal.attempt]), whole_run=False)
        if not self.options.sharded:
            record_or_warn(self.options.store, verdict, self.options.warnings.append)
        if status in _QUIET_ENDS:
            session.exitstatus = verdict.code
            self._summary += [problem.message for problem in verdict.problems]
        self.exit_code = int(session.exitstatus)
        self._list_not_run(verdict)

    def _list_not_run(self, verdict: Verdict) -> None:
        if verdict.not_run:
            self._summary.append(f"{show_count(len(verdict.not_run), 'test')} did not run:")
            self._summary += [f"  {test}" for test in verdict.not_run[:_MOST_LISTED]]
