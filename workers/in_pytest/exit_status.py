"""A pytest plugin that tells what the exit status adds to the results of the tests."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator

import pytest

from ...durations.writing import is_disk_full
from ...scheduler.results.events import Problem
from ..system import watch_os_exit
from ..text import clean
from .gpu_watch import CUDA_CONTEXT_DEAD

# Values of `session.shouldstop` that end only this process, and not the run.
RANK_FAILED = "a rank has failed"
RETRY_AT_ONCE = "a failed test is tried again at once"

_OWN_CHECK = "a plugin or hook has a check of its own, as coverage has"
# By exit status, the end of the sentence "pytest exited with code N ...".
_CAUSES = {
    1: f"for more than its failed tests; {_OWN_CHECK}",
    3: "after an internal error",
    4: "after a usage error",
    6: "because of too many warnings",
}


class ExitWatch:
    """Watches a session for the reasons, other than failed tests, that make it red or end it."""

    def __init__(self) -> None:
        self.failed_reports = 0
        self._session: pytest.Session | None = None
        self._interruption = ""
        self._internal_error = ""
        self._full_disk = ""
        self._status_before_hooks: int | None = None
        """None until the session has begun to finish."""
        self._hook_set_status = False

    @property
    def halted(self) -> bool:
        """Whether pytest was told to stop, by ``pytest.exit``, ``-x`` or a plugin."""
        if self._stop_reason():
            return True
        return self._session is not None and bool(self._session.shouldfail)

    @property
    def needs_new_process(self) -> bool:
        """Whether only this process has to stop, and another is to run the tests that are left."""
        reasons = CUDA_CONTEXT_DEAD, RANK_FAILED, RETRY_AT_ONCE
        return self._session is not None and self._session.shouldstop in reasons

    def problem(self, status: int) -> Problem | None:
        """A problem if pytest is red, or has stopped early, for a reason that no result shows."""
        if self._full_disk:
            return Problem(message="the disk is full", detail=self._full_disk, failure=False)
        if reason := self._stop_reason():
            failure = status not in (pytest.ExitCode.OK, pytest.ExitCode.INTERRUPTED)
            return Problem(message="pytest was stopped early", detail=reason, failure=failure)
        if self._is_explained_by_results(status):
            return None
        if status == pytest.ExitCode.TESTS_FAILED and not self.failed_reports:
            cause = f"although no test failed; {_OWN_CHECK}"
        else:
            cause = _CAUSES.get(status, "since a plugin or hook set that")
        detail = self._internal_error
        if not detail and self._session is not None and self._session.shouldfail:
            detail = clean(str(self._session.shouldfail))
        return Problem(message=f"pytest exited with code {status} {cause}", detail=detail)

    def watch_early_exit(self, on_exit: Callable[[int], object]) -> Callable[[], None]:
        """Call `on_exit` if a hook uses ``os._exit`` once the session is over. That is no crash.

        Returns the undo.
        """

        def on_os_exit(status: int) -> int:
            if self._status_before_hooks is not None:
                on_exit(int(status))
            return status

        return watch_os_exit(on_os_exit)

    @contextlib.contextmanager
    def watching_early_exit(self, on_exit: Callable[[int], object]) -> Iterator[None]:
        undo = self.watch_early_exit(on_exit)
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
            if target is session and name == "exitstatus":
                self._hook_set_status = True
            object.__setattr__(target, name, value)

        # After a failed test the status is 1 already, and a hook's own 1 would not show in it.
        # So every assignment counts, even one that means to change nothing. No value tells that
        # from a gate's `session.exitstatus = session.exitstatus or 1`, and in doubt a run is red.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(session), "__setattr__", note_assignment, raising=False)
            yield

    def _is_explained_by_results(self, status: int) -> bool:
        """Whether the tests' results alone would give this status."""
        if status == pytest.ExitCode.NO_TESTS_COLLECTED:
            return status == self._status_before_hooks
        if status != pytest.ExitCode.TESTS_FAILED:
            return status == pytest.ExitCode.OK
        if self._hook_set_status:
            return False  # It may be red without the failed tests, so forgiving them must not help.
        # A plugin such as pytest-cov fails the run by counting one failure more than there are.
        return self._session is not None and 0 < self._session.testsfailed <= self.failed_reports

    def _stop_reason(self) -> str:
        """Why the whole run is to stop early. Empty if it is not."""
        if self.needs_new_process:
            return ""
        if self._interruption:
            return self._interruption
        if self._session is not None and self._session.shouldstop:
            return clean(str(self._session.shouldstop))
        return ""


def count_empty_part_as_passed(session: pytest.Session) -> None:
    """Avoid exit status 5, which says that the suite has no tests, where only a part has none."""
    session.testscollected = session.testscollected or 1
