"""The store, as a run uses it: bad timings cost balance, never a test."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...durations.backends import open_store
from ...durations.backends.base import NoTimings, Readable, SharedRun
from ...durations.errors import ShardctlError, Warn
from ...durations.estimates.history import History
from ...durations.estimates.loading import load_timings
from ...durations.operators.following import Renames
from ...durations.project import project_root
from ...durations.store.contents import KnownSuites, StoreContents
from ...durations.store.location import StoreLocation, StoreUnavailable, is_local
from ...scheduler.planning.share import Sharding
from .checkout import git
from .ci import find_pipeline

if TYPE_CHECKING:
    from ...durations.updates.changes import Edit
    from ...durations.updates.measured import MeasuredRun


@dataclass(frozen=True)
class FetchedTimings:
    """What a run plans from."""

    store: Readable
    sharding: Sharding
    """What the run must cover. That grows if the store cannot be read."""
    warnings: list[str] = field(default_factory=list)


def fetch_timings(
    location: StoreLocation,
    sharding: Sharding,
    root: Path,
    *,
    run_id: str | None,
    has_durations: bool,
    no_update: bool = False,
    names_suite: bool = False,
) -> FetchedTimings:
    """Get the store before pytest starts: the same snapshot as the run's other jobs, if need be."""
    backend = open_store(location)
    warnings: list[str] = []
    derives_plan = sharding.plan is None and not has_durations
    # Jobs that each derive the plan get the same one only from the same timings.
    must_agree = derives_plan and (sharding.count > 1 or sharding.lane is not None)
    run = None
    if must_agree and not is_local(location):
        run = shared_run(root, run_id, no_update=no_update)
    try:
        store = backend.fetch(run, warnings.append)
    except StoreUnavailable as error:
        consequence = "RUNNING WITHOUT THE STORE"
        # The store may know of files whose tests depend on which others are imported.
        sharding = replace(sharding, collect_all=True)
        if must_agree and sharding.count > 1:
            # The others may have read it. Nothing tells which tests their plan leaves to this one.
            sharding = sharding.standing_in()
            consequence += ", so this shard runs every test"
        backend.warn_of(error, consequence, warnings.append)
        store = NoTimings()
    known = None
    if names_suite and not isinstance(store, NoTimings):
        known = read_known_suites(location, root)
    if known is None and sharding.plan is not None:
        known = sharding.plan.known_suites or None
    return FetchedTimings(store, replace(sharding, known_suites=known), warnings)


def read_known_suites(location: StoreLocation, root: Path) -> KnownSuites | None:
    """The suites of the last merge, for a merge that cannot reach the store. None for a file."""
    if is_local(location):
        return None
    try:
        since = open_store(location).read_suites()
    except StoreUnavailable:  # Another job may still read them, or `merge` itself.
        return None
    commit, _ = _head(root)
    return KnownSuites(str(location), commit, since)


def shared_run(root: Path, run_id: str | None, *, no_update: bool) -> SharedRun:
    """What a bucket needs to know to give all jobs of a run the same snapshot."""
    pipeline = find_pipeline()
    if not run_id:
        run_id = pipeline.run_id if pipeline else None
    commit, committed = _head(root)
    return SharedRun(
        id=run_id,
        commit=commit,
        committed=committed,
        may_write=not no_update,
        is_retry=pipeline is not None and pipeline.attempt > 1,
    )


def _head(root: Path) -> tuple[str | None, float | None]:
    """The checkout's commit, and when that was made."""
    head = git(root, "show", "--no-patch", "--no-show-signature", "--format=%H %ct", "HEAD") or ""
    commit, _, time = head.strip().partition(" ")
    committed = float(time) if time.isdecimal() else None
    return commit or None, committed


def load_history_or_warn(
    store: Readable,
    durations: Path | None,
    profile: str | None,
    warn: Warn,
    *,
    select: str | None = None,
    root: Path | None = None,
) -> History:
    """The timings to plan from. If they cannot be read: a warning, and an empty history.

    Inside pytest, give the `root`: a conftest.py may have changed the current folder.
    """
    try:
        content, renames = load_timings(
            store, durations, select=select, root=root or project_root(), warn=warn
        )
    except ShardctlError as error:
        warn(f"RUNNING WITHOUT TIMINGS: {error}")
        return History(profile_name=profile or "cpu")
    history = History.of(content, profile, renames.names)
    if durations is not None:  # Another tool's file cannot say which tests need all files imported.
        with contextlib.suppress(ShardctlError):
            stored = store.read()
            history.entangled = stored.entangled if isinstance(stored, StoreContents) else []
    return history


def add_runs(edit: Edit, runs: list[MeasuredRun]) -> int:
    """Add the runs' timings to the store. Returns how many samples were new."""
    from ...scheduler.results.save_timings import add_run  # A shard only reads timings.

    try:
        renames = Renames.load(project_root())
    except ShardctlError:  # Whoever plans reports a damaged map; it is not worth a run's samples.
        renames = None
    return sum(add_run(edit, run, renames) for run in runs)


def save_run_timings(location: StoreLocation, run: MeasuredRun) -> list[str]:
    """Save a run's timings, and return what the user should be warned of."""
    backend = open_store(location)
    warnings: list[str] = []
    try:
        with backend.editing(warnings.append) as edit:
            add_runs(edit, [run])
    except ShardctlError as error:
        backend.warn_of(error, "the timings were not saved", warnings.append)
    return warnings
