"""The runs that the page shows. Their logs are read again only when they have changed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..durations.errors import ShardctlError, Warn, quote
from ..scheduler.digest import digest
from ..scheduler.results.events import Started
from ..scheduler.results.merging import Build, judge_build
from ..scheduler.results.runs import log_files
from ..scheduler.results.verdict import Verdict
from .checkout_stamp import CheckoutStamp
from .lastruns import file_states, first_lines, latest_runs
from .liveness import Life, Liveness
from .run_payload import run_title


class Merge(Protocol):
    """``merge --no-update``, in the project and the environment of the page."""

    def judge(self, run_id: str | None) -> list[Verdict]:
        """`run_id` stands for a ``--run-id``, where the user has given none."""

    def check_suites_and_lanes(self, verdicts: list[Verdict]) -> None:
        """Add all the gaps that ``merge --run-id`` finds beyond a run's logs."""


@dataclass(frozen=True)
class Unjudged:
    """The run that ``merge`` is about, where the page has no log to show of it."""

    id: str | None
    reason: str


@dataclass(frozen=True)
class ShownRun:
    verdict: Verdict
    lives: dict[str, Life]
    stamp: str
    """It differs whenever the page has something new to show of the run."""
    is_latest: bool
    """It is one of the suites and lanes that ``merge`` judges now."""

    @property
    def is_running(self) -> bool:
        return any(life.is_alive for life in self.lives.values())


@dataclass
class RunSource:
    paths: list[Path]
    given: bool = False
    """The user has named the paths."""
    run_id: str | None = None
    """The user's or the CI system's. No other run may then pass for the latest."""
    merge: Merge | None = None
    """It also holds the runs against the store, and the latest against the checkout."""
    checkout: CheckoutStamp | None = None
    """For a server, whose latest verdict would else outlast an edit."""
    liveness: Liveness | None = None
    """Without it, a run is shown as it would be judged if it ended now."""
    _judged: dict[str, list[Verdict]] = field(default_factory=dict, init=False)

    def files(self) -> list[Path]:
        return [file for path in self.paths for file in log_files(path)]

    def look(
        self, store_stamp: str, kept: Collection[str], warn: Warn
    ) -> tuple[list[ShownRun], list[Started]]:
        """The runs, the latest first, and every log's first line.

        `kept` has the titles or attempts of runs that must not make way for newer ones.
        """
        files = self.files()
        found = first_lines(files, lambda message: None)  # `latest_runs` warns.
        candidates = {path for path, each in found.items() if self.run_id in (None, each.run)}
        earlier, self._judged = self._judged, {}
        shown: list[ShownRun] = []

        def runs_of(stamp: str, judge: Callable[[], list[Verdict]], latest: bool) -> list[ShownRun]:
            self._judged[stamp] = earlier.get(stamp) or judge()
            return [self._shown(verdict, stamp, latest) for verdict in self._judged[stamp]]

        def judge_latest(build: Build, of_logs: str) -> list[ShownRun]:
            if self.liveness:
                runs = runs_of(of_logs, lambda: judge_build(build), True)
                # Asking costs a look at the whole checkout, and there is no verdict yet.
                if any(run.is_running for run in runs):
                    return runs
            stamp = digest(of_logs, store_stamp, len(files))
            if self.checkout:
                stamp = digest(stamp, self.checkout.read(stamp))
            return runs_of(stamp, lambda: self._as_merge(build), True)

        def judge(build: Build) -> list[Verdict]:
            of_logs = digest(file_states(build.logs))
            if len(build.found) == len(candidates) and build.logs.keys() <= candidates:
                runs = judge_latest(build, of_logs)
            else:
                runs = runs_of(digest(of_logs, store_stamp), lambda: self._as_named(build), False)
            shown.extend(runs)
            return [run.verdict for run in runs]

        def is_kept(started: Started) -> bool:
            return started.attempt in kept or run_title(started) in kept

        latest_runs(
            files, warn, given=self.given, run_id=self.run_id, judge=judge, is_wanted=is_kept
        )
        return shown, list(found.values())

    def unjudged(self, shown: list[ShownRun]) -> Unjudged | None:
        """Why none of the runs is the latest. Another's verdict must not take its place."""
        if not self.paths or any(run.is_latest for run in shown):
            return None
        if self.run_id:
            return Unjudged(
                self.run_id, f"there is no readable log of the run {quote(self.run_id)}"
            )
        if shown:
            return Unjudged(None, "the logs of the latest run cannot be read")
        return None

    def _shown(self, verdict: Verdict, stamp: str, is_latest: bool) -> ShownRun:
        lives = self.liveness.of_run(verdict.run) if self.liveness else {}
        return ShownRun(verdict, lives, digest(stamp, verdict.run.started.writer, lives), is_latest)

    def _as_named(self, build: Build) -> list[Verdict]:
        verdicts = judge_build(build)
        if self.merge:
            self.merge.check_suites_and_lanes(verdicts)
        return verdicts

    def _as_merge(self, build: Build) -> list[Verdict]:
        if self.merge is None:
            return judge_build(build)
        try:
            verdicts = self.merge.judge(None if self.run_id else build.run_id)
        except ShardctlError as error:
            verdicts = judge_build(build)
            verdicts[0].add_gap(f"merge gives no verdict: {error.message}", error.hint or "")
            return verdicts
        writers = {log.started.writer for verdict in verdicts for log in verdict.run.logs}
        if writers and writers <= {started.writer for started in build.logs.values()}:
            return verdicts
        return self._as_named(build)  # A log has appeared meanwhile.
