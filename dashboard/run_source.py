"""The runs that the page shows. Their logs are read again only when they have changed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..durations.errors import ShardctlError, Warn
from ..scheduler.digest import digest
from ..scheduler.results.events import Started
from ..scheduler.results.merging import Build, NoLogs, judge_build
from ..scheduler.results.runs import log_files
from ..scheduler.results.verdict import Verdict
from .lastruns import file_states, first_lines, latest_runs
from .liveness import Life, Liveness
from .run_payload import run_title

AskMerge = Callable[[str | None], list[Verdict]]
"""``merge --no-update``, given a ``--run-id`` or none."""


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
    ask_merge: AskMerge | None = None
    """It also holds the latest run against the checkout and the store."""
    liveness: Liveness | None = None
    """Without it, a run is shown as it would be judged if it ended now."""
    _judged: dict[str, list[Verdict]] = field(default_factory=dict, init=False)

    def files(self) -> list[Path]:
        return [file for path in self.paths for file in log_files(path)]

    def look(
        self, store_stamp: str, kept: Collection[str], warn: Warn
    ) -> tuple[list[ShownRun], list[Started]]:
        """The runs, newest first, and every log's first line.

        `kept` has the titles or attempts of runs that must not make way for newer ones.
        """
        files = self.files()
        found = first_lines(files, lambda message: None)  # `latest_runs` warns.
        earlier, self._judged = self._judged, {}
        shown: list[ShownRun] = []

        def runs_of(stamp: str, judge: Callable[[], list[Verdict]], latest: bool) -> list[ShownRun]:
            self._judged[stamp] = earlier.get(stamp) or judge()
            return [self._shown(verdict, stamp, latest) for verdict in self._judged[stamp]]

        def judge(build: Build) -> list[Verdict]:
            is_latest = len(build.found) == len(found)
            stamp = digest(file_states(build.logs))
            runs = []
            if self.liveness or not is_latest:
                runs = runs_of(stamp, lambda: judge_build(build), is_latest)
            # Asking costs a look at the whole checkout, and a run in progress has no verdict yet.
            if is_latest and not any(run.is_running for run in runs):
                stamp = digest(stamp, store_stamp, len(files))
                runs = runs_of(stamp, lambda: self._as_merge(build), is_latest)
            shown.extend(runs)
            return [run.verdict for run in runs]

        def is_kept(started: Started) -> bool:
            return started.attempt in kept or run_title(started) in kept

        latest_runs(files, warn, given=self.given, judge=judge, is_wanted=is_kept)
        return shown, list(found.values())

    def _shown(self, verdict: Verdict, stamp: str, is_latest: bool) -> ShownRun:
        lives = self.liveness.of_run(verdict.run) if self.liveness else {}
        return ShownRun(verdict, lives, digest(stamp, verdict.run.started.writer, lives), is_latest)

    def _as_merge(self, build: Build) -> list[Verdict]:
        try:
            verdicts = self.ask_merge(build.run_id) if self.ask_merge else []
        except NoLogs:  # In CI a merge looks for its own pipeline, and these are another's logs.
            verdicts = []
        except ShardctlError as error:
            verdicts = judge_build(build)
            verdicts[0].add_gap(f"merge gives no verdict: {error.message}", error.hint or "")
            return verdicts
        writers = {log.started.writer for verdict in verdicts for log in verdict.run.logs}
        if writers and writers <= {started.writer for started in build.logs.values()}:
            return verdicts
        return judge_build(build)
