"""From the files on disk to the page's data, again whenever they change."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..durations.errors import Warn
from ..durations.operators.following import Renames
from ..durations.operators.shelf import load_profiles, profile_files
from ..durations.store import Store
from ..scheduler.digest import digest
from ..scheduler.results.events import MAX_SHARDS
from ..scheduler.results.runs import log_files
from ..scheduler.results.save_timings import fold
from ..scheduler.results.verdict import Verdict
from .kernels import kernel_section
from .lastruns import latest_runs
from .payload import Section, history_sections
from .run_payload import run_section

_SILENCE = 3600
"""A run whose logs have been still for this many seconds was killed, and is not going on."""


@dataclass
class Report:
    title: str
    timings: Path
    load: Callable[[], tuple[Store, Renames]]
    """Reads `timings`."""
    logs: list[Path]
    warn: Warn
    profile: str | None = None
    shards: int | None = None
    live: bool = False
    store: Path | None = None
    """The kernel profiles lie beside it."""
    _history: tuple[str, Section] = field(default=("", {}), init=False)
    _verdicts: tuple[str, list[Verdict]] = field(default=("", []), init=False)

    def log_files(self) -> list[Path]:
        return [file for path in self.logs for file in log_files(path)]

    def sections(self, *, history_seen: str = "", runs_seen: str = "") -> Section:
        """The page's data, less the parts that the reader has seen, by their stamps."""
        files = self.log_files()
        states = _states(files)
        runs_stamp = digest(states)
        if self._verdicts[0] != runs_stamp:
            self._verdicts = runs_stamp, latest_runs(files, self.warn)
        verdicts = self._verdicts[1]
        history_stamp = self._refresh_history(verdicts, runs_stamp)
        data: Section = {"title": self.title, "live": self.live, "written": time.time()}
        if history_stamp != history_seen:
            data |= {"historyStamp": history_stamp, **self._history[1]}
        if runs_stamp != runs_seen:
            last_write = max((changed for _, changed, _ in states), default=0.0)
            now = time.time() if self.live and time.time() - last_write < _SILENCE else None
            runs = [run_section(v, None if at else now) for at, v in enumerate(verdicts)]
            # A test that is running grows longer without a word in its log.
            going_on = bool(runs) and runs[0]["verdict"] == "running"
            data |= {"runsStamp": "" if going_on else runs_stamp, "runs": runs}
        return data

    def _refresh_history(self, verdicts: list[Verdict], runs_stamp: str) -> str:
        shards = self.shards or _workers(verdicts)
        stored = _states([self.timings])
        profiled = profile_files(self.store) if self.store else []
        stamp = digest([stored or runs_stamp, shards, _states(profiled)])
        if self._history[0] != stamp:
            store, renames = self.load()
            if not stored:  # Before the first merge, the logs are all that there is.
                for verdict in reversed(verdicts):
                    fold(store, verdict, renames)
                renames.follow_checkout(store)
            profile = self.profile or store.default_profile
            kernels = kernel_section(load_profiles(profiled, self.warn))
            sections = history_sections(store, profile, shards, renames.names)
            self._history = stamp, sections | {"kernels": kernels}
        return stamp


def _workers(verdicts: list[Verdict]) -> int | None:
    if not verdicts:
        return None
    run = verdicts[0].run
    seen = max(len({log.started.worker for log in each.logs} - {None}) for each in run.attempts)
    return min(run.started.shards * max(run.started.workers, seen, 1), MAX_SHARDS)


def _states(files: Iterable[Path]) -> list[tuple[int, float, int]]:
    states = []
    for file in files:
        with contextlib.suppress(OSError):
            stat = file.stat()
            states.append((stat.st_ino, stat.st_mtime, stat.st_size))
    return states
