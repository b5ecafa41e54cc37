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
from .latest_runs import file_states, first_lines, latest_runs
from .liveness import AttemptLiveness, Liveness
from .run_payload import run_title


class Merge(Protocol):
    """Judges runs as ``merge --no-update`` does, in the page's project and environment."""

    def judge(self, run_id: str | None) -> list[Verdict]:
        """Judge the run that the user has named, or else `run_id`, or else ``merge``'s default."""

    def check_suites_and_lanes(self, verdicts: list[Verdict]) -> None:
        """Add the missing suites and lanes to the verdicts, as ``merge --run-id`` would."""


@dataclass(frozen=True)
class Unjudged:
    """The run that ``merge`` would judge, where the page has no readable log of it."""

    id: str | None
    reason: str


@dataclass(frozen=True)
class ShownRun:
    """One suite or lane of a run, as the page shows it."""

    verdict: Verdict
    liveness: dict[str, AttemptLiveness]
    """For each attempt that has not ended, by its id."""
    stamp: str
    """Changes whenever the page has something new to show of the run."""
    is_latest: bool
    """Whether this is one of the suites and lanes that ``merge`` would judge now."""

    @property
    def is_running(self) -> bool:
        return any(attempt.is_alive for attempt in self.liveness.values())


@dataclass
class RunSource:
    """Reads and judges the runs in `paths`, and caches each verdict until its inputs change."""

    paths: list[Path]
    user_named_paths: bool = False
    run_id: str | None = None
    """The run that the user or the CI system has named. Only that run can then be the latest."""
    merge: Merge | None = None
    """Checks the runs against the store, and the latest run against the checkout too."""
    checkout: CheckoutStamp | None = None
    """A server needs this, or its cached verdict of the latest run would outlast an edit."""
    liveness: Liveness | None = field(default=None, init=False)
    """Without this, a run in progress is shown as it would be judged if it ended now."""
    _verdicts: dict[str, list[Verdict]] = field(default_factory=dict, init=False)
    """The verdicts that the last `read` has used, by stamp."""
    _earlier_verdicts: dict[str, list[Verdict]] = field(default_factory=dict, init=False)
    """During a `read`, those of the one before. It drops the ones that it does not use."""

    def follow_live_runs(self) -> None:
        """From now on, show a run in progress as running, and not as incomplete."""
        self.liveness = Liveness()

    def files(self) -> list[Path]:
        files: list[Path] = []
        for path in self.paths:
            files += log_files(path)
        return files

    def read(
        self, store_stamp: str, kept: Collection[str], warn: Warn
    ) -> tuple[list[ShownRun], list[Started]]:
        """Return the runs, the latest first, and every log's first line.

        `kept` has the titles or attempt ids of runs that must be shown however old they are.
        """
        files = self.files()
        starts = first_lines(files, lambda message: None)  # `latest_runs` gives the warnings.
        may_be_latest = {
            path for path, started in starts.items() if self.run_id in (None, started.run)
        }
        shown: list[ShownRun] = []

        def judge(build: Build) -> list[Verdict]:
            # `found` holds a build's own logs and all older ones, so only the first has them all.
            is_first = len(build.found) == len(may_be_latest)
            if is_first and may_be_latest.issuperset(build.logs):
                runs = self._latest(build, store_stamp, len(files))
            else:
                runs = self._earlier(build, store_stamp)
            shown.extend(runs)
            return [run.verdict for run in runs]

        def is_kept(started: Started) -> bool:
            return started.attempt in kept or run_title(started) in kept

        self._earlier_verdicts = self._verdicts
        self._verdicts = {}
        latest_runs(
            files,
            warn,
            user_named_files=self.user_named_paths,
            run_id=self.run_id,
            judge=judge,
            is_wanted=is_kept,
        )
        self._earlier_verdicts = {}
        return shown, list(starts.values())

    def unjudged(self, shown: list[ShownRun]) -> Unjudged | None:
        """If no shown run is the latest, say why, so that no other verdict takes its place."""
        if not self.paths or any(run.is_latest for run in shown):
            return None
        if self.run_id:
            reason = f"there is no readable log of the run {quote(self.run_id)}"
            return Unjudged(self.run_id, reason)
        if shown:
            return Unjudged(None, "the logs of the latest run cannot be read")
        return None

    def _latest(self, build: Build, store_stamp: str, log_count: int) -> list[ShownRun]:
        logs_stamp = digest(file_states(build.logs))
        if self.liveness:
            # A run in progress has no verdict yet. Skip ``merge``, which reads the whole checkout.
            runs = self._shown_runs(build, logs_stamp, judge_build, is_latest=True)
            if any(run.is_running for run in runs):
                return runs
        stamp = digest(logs_stamp, store_stamp, log_count)
        if self.checkout:
            stamp = digest(stamp, self.checkout.read(stamp))
        return self._shown_runs(build, stamp, self._judge_as_latest, is_latest=True)

    def _earlier(self, build: Build, store_stamp: str) -> list[ShownRun]:
        logs_stamp = digest(file_states(build.logs))
        stamp = digest(logs_stamp, store_stamp)
        return self._shown_runs(build, stamp, self._judge_as_named, is_latest=False)

    def _shown_runs(
        self, build: Build, stamp: str, judge: Callable[[Build], list[Verdict]], *, is_latest: bool
    ) -> list[ShownRun]:
        """Return the build's suites and lanes. Call `judge` only if the `stamp` is new."""
        verdicts = self._earlier_verdicts.get(stamp) or judge(build)
        self._verdicts[stamp] = verdicts
        runs = []
        for verdict in verdicts:
            liveness = self.liveness.of_run(verdict.run) if self.liveness else {}
            run_stamp = digest(stamp, verdict.run.started.writer, liveness)
            runs.append(ShownRun(verdict, liveness, run_stamp, is_latest))
        return runs

    def _judge_as_named(self, build: Build) -> list[Verdict]:
        """Judge as ``merge --run-id`` does, which does not look at the checkout."""
        verdicts = judge_build(build)
        if self.merge:
            self.merge.check_suites_and_lanes(verdicts)
        return verdicts

    def _judge_as_latest(self, build: Build) -> list[Verdict]:
        """Judge as a plain ``merge`` does."""
        if self.merge is None:
            return judge_build(build)
        try:
            verdicts = self.merge.judge(None if self.run_id else build.run_id)
        except ShardctlError as error:
            verdicts = judge_build(build)
            verdicts[0].add_gap(f"merge gives no verdict: {error.message}", error.hint or "")
            return verdicts
        judged_logs: set[str] = set()
        for verdict in verdicts:
            judged_logs.update(log.started.writer for log in verdict.run.logs)
        logs_of_build = {started.writer for started in build.logs.values()}
        if judged_logs and judged_logs <= logs_of_build:
            return verdicts
        # A new log has appeared meanwhile, so ``merge`` has judged something other than this build.
        return self._judge_as_named(build)
