"""The steps of ``shardctl try``: two runs of the suite, and a search for why they differ."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from ...durations.errors import ShardctlError, quote
from ...durations.units import show_count
from ...scheduler.planning.plan import Keep
from ...scheduler.planning.planner import Forecast
from ...scheduler.results.events import TryResult
from ..system import catching_signals
from ..text import with_last_lines
from .causes import Cause, CauseFinder, Experimenter
from .cures import CureRule, cure_rules
from .prediction import predict_shards
from .results import (
    Difference,
    PlainResult,
    WorkersResult,
    differences_outside_tests,
    differing_tests,
)
from .sessions import MOST_ERROR_LINES, Sessions, WorkersCommand
from .sharing import ResourceSharing, SharedResource

# Without --timeout, a test counts as hanging once it has taken this many times as long as plain
# pytest's slowest. Two tests that wait for one port or lock would otherwise never end.
_HANG_FACTOR = 10
_SHORTEST_HANG_SECONDS = 60.0

# The search for causes may take this many times as long as plain pytest. Finding one earlier
# test among all takes up to four runs' time. The least is for suites that mostly start up.
_SEARCH_FACTOR = 4
_SHORTEST_SEARCH_SECONDS = 120.0


class ProgressDisplay(Protocol):
    def begin(self, step: str, total: int | None = None) -> None: ...

    def advance(self, done: int, total: int | None) -> None: ...


@dataclass(frozen=True, kw_only=True)
class ComparisonRequest:
    arguments: Sequence[str]
    """For pytest."""
    workers: int
    command: WorkersCommand
    timeout: float | None
    keep: Keep | None


@dataclass(frozen=True, kw_only=True)
class SuiteComparison:
    plain: PlainResult
    workers: WorkersResult
    worker_count: int
    differences: list[Difference]
    causes: dict[str, Cause]
    other_differences: list[str]
    at_risk: list[SharedResource]
    """What tests share, though that has made none of them differ."""
    cures: list[CureRule]
    forecasts: list[Forecast]

    @property
    def agrees(self) -> bool:
        return not self.differences and not self.other_differences

    @property
    def speed_up(self) -> float:
        return self.plain.seconds / self.workers.seconds

    @property
    def busy_workers(self) -> int:
        """How many of the workers have run a test."""
        logs = self.workers.verdict.run.logs
        return len({log.started.worker for log in logs if any(log.all(TryResult))})


def compare(request: ComparisonRequest, progress: ProgressDisplay) -> SuiteComparison:
    with (
        tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as scratch,
        catching_signals() as signals,
    ):
        sessions = Sessions(request.arguments, Path(scratch), signals)
        return _compare_in(sessions, request, progress)


def _compare_in(
    sessions: Sessions, request: ComparisonRequest, progress: ProgressDisplay
) -> SuiteComparison:
    progress.begin("plain pytest")
    plain = sessions.run_plain(progress.advance, test_limit=request.timeout or float("inf"))
    _refuse_unless_whole(plain)
    assert plain.listed is not None
    sessions.use_seeds(plain.listed.seeds)

    slowest = max(plain.test_seconds.values())
    timeout = request.timeout or max(_HANG_FACTOR * slowest, _SHORTEST_HANG_SECONDS)
    flags = [*request.command.flags, f"--jobs={request.workers}", f"--timeout={timeout:.3f}"]
    command = replace(request.command, flags=flags)
    progress.begin(show_count(request.workers, "worker"), len(plain.test_seconds))
    workers = sessions.run_on_workers(command, plain.test_seconds, progress.advance)
    # The experiments below add their own timings to the store.
    forecasts = predict_shards(sessions.store, plain, workers, request.keep)

    differences = differing_tests(plain, workers)
    sharing = ResourceSharing(workers)
    experimenter = Experimenter(
        run_plain=lambda order: sessions.run_plain(_show_nothing, order, timeout),
        run_on_workers=lambda order: sessions.run_on_workers(
            command, plain.test_seconds, _show_nothing, order
        ),
        announce=lambda test: progress.begin(f"finding out why {test} differs"),
    )
    search_seconds = max(_SEARCH_FACTOR * plain.seconds, _SHORTEST_SEARCH_SECONDS)
    finder = CauseFinder(plain, workers, sharing, experimenter, search_seconds)
    causes = finder.find_all(differences)

    blamed = {cause.shared.resource for cause in causes.values() if cause.shared}
    at_risk = [shared for shared in sharing.at_risk() if shared.resource not in blamed]
    return SuiteComparison(
        plain=plain,
        workers=workers,
        worker_count=request.workers,
        differences=differences,
        causes=causes,
        other_differences=differences_outside_tests(plain, workers),
        at_risk=at_risk,
        cures=cure_rules(causes, at_risk, plain.listed.tests, sharing.needs),
        forecasts=forecasts,
    )


def _show_nothing(done: int, total: int | None) -> None:
    """An experiment's tests are no measure of how far the search is."""


def _refuse_unless_whole(plain: PlainResult) -> None:
    """Plain pytest is the standard, so it must have given every test an outcome."""
    hint = "make plain pytest run the suite to its end first; its arguments follow `try --`"
    if plain.stopped_in is not None:
        message = f"plain pytest did not get past {quote(plain.stopped_in)}"
        hint = "fix that test, or leave it out with `shardctl try -- --deselect TEST`"
    elif plain.listed is None:
        message = "plain pytest ran no test"
    elif not plain.listed.runs_tests:
        raise ShardctlError("with these arguments pytest runs no test", hint=hint)
    elif not plain.test_seconds:
        message = "plain pytest ran no test"
    elif len(plain.test_seconds) < len(set(plain.listed.tests)):
        total = show_count(len(plain.listed.tests), "test")
        message = f"plain pytest stopped after {len(plain.test_seconds):,} of {total}"
    else:
        return
    raise ShardctlError(with_last_lines(message, plain.output, MOST_ERROR_LINES), hint=hint)
