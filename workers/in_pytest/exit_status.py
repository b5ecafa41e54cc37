"""A pytest plugin that tells what the exit status adds to the results of the tests."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator

import pytest

from ...durations.files import is_disk_full
from ...scheduler.results.events import Problem
from ..system import watch_os_exit
from ..text import clean
from .gpu_watch import POISONED

RANK_FAILED = "a rank has failed"
RETRY_AT_ONCE = "a failed test is tried again at once"

_CAUSES = {
    1: "for more than its failed tests; a plugin or hook has a check of its own, as coverage has",
    3: "after an internal error",
    4: "after a usage error",
    6: "because of too many warnings",
}


class ExitWatch:
    def __init__(self) -> None:
        self.failed_reports = 0
        self._session: pytest.Session | None = None
        self._interruption = ""
        self._internal_error = self._full_disk = ""
        self._status_before_hooks: int | None = None
        self._hook_set_status = False

    @property
    def halted(self) -> bool:
        """Whether pytest was told to stop, by ``pytest.exit``, ``-x`` or a plugin."""
        return bool(self._stop_reason() or (self._session and self._session.shouldfail))

    @property
    def needs_new_process(self) -> bool:
        """Whether only this process has to stop, and another is to run the tests that are left."""
        reasons = POISONED, RANK_FAILED, RETRY_AT_ONCE
        return self._session is not None and self._session.shouldstop in reasons

    def problem(self, status: int) -> Problem | None:
        """A problem if pytest is red, or has stopped early, for a reason that no result shows."""
        session = self._session
        # A plugin such as pytest-cov fails the run by counting one failure more than there are.
        explained = session is not None and 0 < session.testsfailed <= self.failed_reports
        if self._full_disk:
            return Problem(message="the disk is full", detail=self._full_disk, failure=False)
        if reason := self._stop_reason():
            failure = status not in (pytest.ExitCode.OK, pytest.ExitCode.INTERRUPTED)
            return Problem(message="pytest was stopped early", detail=reason, failure=failure)
        if status == pytest.ExitCode.TESTS_FAILED and self._hook_set_status:
            explained = False  # It would be red without them, so forgiving them must not help.
        if status == pytest.ExitCode.OK or (status == pytest.ExitCode.TESTS_FAILED and explained):
            return None
        if status == self._status_before_hooks == pytest.ExitCode.NO_TESTS_COLLECTED:
            return None
        cause = _CAUSES.get(status, "since a plugin or hook set that")
        if status == pytest.ExitCode.TESTS_FAILED and not self.failed_reports:
            cause = cause.replace("for more than its failed tests", "although no test failed")
        detail = self._internal_error or clean(str((session and session.shouldfail) or ""))
        return Problem(message=f"pytest exited with code {status} {cause}", detail=detail)

    def hear_early_exit(self, on_exit: Callable[[int], object]) -> Callable[[], None]:
        """A hook may end Python with ``os._exit`` once the session is over. That is no crash.

        Returns the undo.
        """

        def heard(status: int) -> int:
            if self._status_before_hooks is not None:
                on_exit(int(status))
            return status

        return watch_os_exit(heard)

    @contextlib.contextmanager
    def hearing_early_exit(self, on_exit: Callable[[int], object]) -> Iterator[None]:
        undo = self.hear_early_exit(on_exit)
        try:
            yield
        finally:
            undo()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.failed_reports += report.failed

    @pytest.hookimpl(trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.failed_reports += report.failed

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interruption = clean(excinfo.exconly())

    def pytest_internalerror(
        self, excrepr: object, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> None:
        self._internal_error = clean(str(excrepr))
        if is_disk_full(excinfo.value):
            self._full_disk = clean(excinfo.exconly())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, None, None]:
        self._status_before_hooks = exitstatus

        def note_assignment(target: pytest.Session, name: str, value: object) -> None:
            self._hook_set_status |= target is session and name == "exitstatus"
            object.__setattr__(target, name, value)

        # After a failed test the status is 1 already, and a hook's own 1 would not show in it.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(session), "__setattr__", note_assignment, raising=False)
            yield

    def _stop_reason(self) -> str:
        asked = self._session.shouldstop if self._session else ""
        if self.needs_new_process:
            return ""
        return self._interruption or clean(str(asked or ""))
