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
        self._session = session
        self._recorder = recorder
        self._meet = meet
        self._failed_subtests: list[pytest.TestReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if self._recorder.running is not None:  # Or else an earlier process's is being replayed.
            self._on_report(report)
        yield

    def _on_report(self, report: pytest.TestReport) -> None:
        if hasattr(report, "context"):  # Ranks may have different subtests, so they do not wait.
            if is_failure(report):
                self._failed_subtests.append(report)
        elif report.when != "setup" or not report.passed:
            self._meet_other_ranks(report)

    def _meet_other_ranks(self, report: pytest.TestReport) -> None:
        """Send this rank's outcome, wait for all ranks, and put theirs into the report."""
        failures = self._failed_subtests
        self._failed_subtests = []
        if is_failure(report):
            failures.append(report)
        step = RankStep(report.when == "teardown", _outcome(report, has_failed=bool(failures)))
        if step.outcome != "passed":
            step.message = message_of(failures[0] if failures else report)
            details = [detail_of(failure, self._session.config) for failure in failures]
            step.detail = "\n\n".join(details)
        all_ranks = self._meet(step)
        if all_ranks is None:
            return
        if all_ranks.is_last:
            # A failed collective leaves the ranks out of step. They tear everything down, and end.
            self._session.shouldstop = RANK_FAILED
        _apply_common_outcome(report, step, all_ranks)


def _outcome(report: pytest.TestReport, *, has_failed: bool) -> RankOutcome:
    if has_failed:
        is_strict_xpass = message_of(report).startswith("[XPASS(strict)]")
        return "xpassed strictly" if is_strict_xpass else "failed"
    if report.skipped and hasattr(report, "wasxfail"):
        return "xfailed"
    return "passed"


def _apply_common_outcome(report: pytest.TestReport, own: RankStep, all_ranks: AllRanks) -> None:
    if all_ranks.outcome == "xfailed" and own.outcome != "xfailed":
        report.outcome = "skipped"
        report.wasxfail = all_ranks.message
        report.longrepr = all_ranks.message
    elif all_ranks.detail and is_failure(report):
        report.sections.append(("Other ranks", all_ranks.detail))
    elif all_ranks.detail:
        vars(report).pop("wasxfail", None)
        report.outcome = "failed"
        report.longrepr = f"{all_ranks.message}\n\n{all_ranks.detail}"
        vars(report)[OWN_MESSAGE] = all_ranks.message
