"""A pytest plugin that holds a test's ranks together, and gives rank 0 the outcome of them all."""

from __future__ import annotations

from collections.abc import Callable, Generator

import pytest

from ..protocol import AllRanks, RankOutcome, RankStep
from .exit_status import RANK_FAILED
from .recorder import ResultRecorder
from .reports import OWN_MESSAGE, detail_of, is_failure, message_of

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.


class RankBarrier:
    """Ranks meet twice a test: before its teardown, and after it."""

    def __init__(
        self,
        session: pytest.Session,
        recorder: ResultRecorder,
        meet: Callable[[RankStep], AllRanks | None],
    ) -> None:
        """Register it after `recorder`, which is to see the outcome of all ranks."""
        self._session, self._recorder, self._meet = session, recorder, meet
        self._failed_subtests: list[pytest.TestReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if self._recorder.running is not None:  # Or else an earlier process's is being replayed.
            self._hear(report)
        yield

    def _hear(self, report: pytest.TestReport) -> None:
        if hasattr(report, "context"):  # Ranks may have different subtests, so they do not wait.
            if is_failure(report):
                self._failed_subtests.append(report)
        elif report.when != "setup" or not report.passed:
            self._join(report)

    def _join(self, report: pytest.TestReport) -> None:
        telling = [*self._failed_subtests, report] if is_failure(report) else self._failed_subtests
        self._failed_subtests = []
        step = RankStep(report.when == "teardown", "failed" if telling else _outcome(report))
        if step.outcome == "failed" and message_of(report).startswith("[XPASS(strict)]"):
            step.outcome = "xpassed strictly"
        if step.outcome != "passed":
            step.message = message_of(telling[0] if telling else report)
            step.detail = "\n\n".join(detail_of(each, self._session.config) for each in telling)
        together = self._meet(step)
        if together is None:
            return
        if together.is_last:
            # A failed collective leaves the ranks out of step. They tear everything down, and end.
            self._session.shouldstop = RANK_FAILED
        _take_over(report, step, together)


def _outcome(report: pytest.TestReport) -> RankOutcome:
    return "xfailed" if report.skipped and hasattr(report, "wasxfail") else "passed"


def _take_over(report: pytest.TestReport, own: RankStep, together: AllRanks) -> None:
    if together.outcome == "xfailed" and own.outcome != "xfailed":
        report.outcome, report.wasxfail = "skipped", together.message
        report.longrepr = together.message
    elif together.detail and is_failure(report):
        report.sections.append(("Other ranks", together.detail))
    elif together.detail:
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "failed", f"{together.message}\n\n{together.detail}"
        vars(report)[OWN_MESSAGE] = together.message
