"""From the files on disk to the page's data.

A served page polls for changes. Each part of its data has a *stamp*, a digest of all that the
part depends on. A part is computed and sent again only when its stamp has changed.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from ..durations.backends import open_store
from ..durations.errors import ShardctlError, Warn
from ..durations.operators.following import Renames
from ..durations.operators.storage import load_profiles
from ..durations.store.contents import StoreContents
from ..durations.store.location import StoreLocation
from ..durations.trend.records import Trend
from ..scheduler.digest import digest
from ..scheduler.results.save_timings import add_verdict
from .kernels import kernel_section
from .payload import Section, history_sections
from .per_test_fixtures import latest_whole_runs
from .planning_payload import PlanRequest
from .run_payload import run_section
from .run_source import RunSource, ShownRun
from .store_stamp import StoreStamp
from .todays_suite import sizes_by_selection


@dataclass(frozen=True)
class _HistorySections:
    """The sections that come from the timings, cached because they are slow to compute."""

    stamp: str = ""
    sections: Section = field(default_factory=dict)
    is_from_logs: bool = False
    """The store is empty, so the timings are those of the runs that are shown."""
    writers: frozenset[str] = frozenset()
    """The ids of the logs whose samples are in the timings."""
    warnings: tuple[str, ...] = ()


@dataclass
class Report:
    """Builds the page's data from the timings and the run logs."""

    title: str
    timings: StoreLocation
    load: Callable[[], tuple[StoreContents, Renames]]
    """Reads the store or the timing file at `timings`."""
    runs: RunSource
    warn: Warn
    profile: str | None = None
    request: PlanRequest = field(default_factory=PlanRequest)
    store: StoreLocation | None = None
    """The store that the kernel profiles lie beside, even if `timings` is another file."""
    _history: _HistorySections = field(default=_HistorySections(), init=False)

    def __post_init__(self) -> None:
        self._store_stamp = StoreStamp(self.timings, self.store)

    def sections(self, *, seen: Collection[str] = (), kept: Collection[str] = ()) -> Section:
        """Return the page's data, without the parts whose stamps the page has already `seen`.

        `kept` names the runs that the reader has open. They stay in the data however old they are.
        """
        warnings: list[str] = []
        store_stamp = self._store_stamp.read()
        runs, first_lines = self.runs.read(store_stamp, kept, warnings.append)
        whole_runs = latest_whole_runs(run.verdict for run in runs)
        sizes = sizes_by_selection(first_lines)
        request = replace(self.request, sizes=sizes, whole_runs=whole_runs)
        history = self._refresh_history(store_stamp, request, runs)
        warnings += history.warnings
        for warning in warnings:
            self.warn(warning)
        data: Section = {
            "title": self.title,
            "live": self.runs.liveness is not None,
            "written": time.time(),
            "warnings": warnings,
            "runs": [_run_entry(run, history, seen) for run in runs],
            "unjudged": self.runs.unjudged(runs),
        }
        if history.stamp not in seen:
            data |= {"historyStamp": history.stamp, **history.sections}
        return data

    def _refresh_history(
        self, store_stamp: str, request: PlanRequest, runs: list[ShownRun]
    ) -> _HistorySections:
        """Return the cached sections, after computing them again if their inputs have changed."""
        ended = [run for run in runs if not run.is_running]
        whole_run_ids = [verdict.run.started.writer for verdict in request.whole_runs.values()]
        stamp_of_store = digest(store_stamp, list(request.sizes.items()), whole_run_ids)
        stamp_with_logs = digest(stamp_of_store, [run.stamp for run in ended])
        current_stamp = stamp_with_logs if self._history.is_from_logs else stamp_of_store
        if self._history.stamp == current_stamp:
            return self._history
        store, renames = self.load()
        # Where the store has timings, `plan` goes by those alone, and so must the page.
        is_from_logs = not any(profile.tests for profile in store.profiles.values())
        if is_from_logs:
            for run in reversed(ended):
                add_verdict(store, run.verdict, renames)
            renames.follow_checkout(store)
        profile = self.profile or store.default_profile
        warnings: list[str] = []
        trend = self._read_trend(warnings.append)
        sections = history_sections(store, profile, request, renames.names, trend)
        profiles = load_profiles(self.store, self.warn) if self.store else []
        sections["kernels"] = kernel_section(profiles)
        stamp = stamp_with_logs if is_from_logs else stamp_of_store
        writers = frozenset(store.events_by_writer())
        self._history = _HistorySections(stamp, sections, is_from_logs, writers, tuple(warnings))
        return self._history

    def _read_trend(self, warn: Warn) -> Trend | None:
        """Read the trend. A damaged one is only a warning, since the other views do not need it."""
        try:
            return open_store(self.timings).read_trend()
        except ShardctlError as error:
            warn(f"the trend is left out: {error}")
            return None


def _run_entry(run: ShownRun, history: _HistorySections, seen: Collection[str]) -> Section:
    """Return a run's data, or only its stamp and flags if the page has `seen` the rest."""
    writers = {log.started.writer for log in run.verdict.run.logs}
    section: Section = {
        "stamp": run.stamp,
        "isLatest": run.is_latest,
        "isMerged": not writers.isdisjoint(history.writers),
    }
    if run.stamp not in seen:
        section |= run_section(run.verdict, run.liveness)
    return section
