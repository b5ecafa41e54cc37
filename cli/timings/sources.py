"""Opening the timings that a command plans with or reports on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ...durations.backends import open_store
from ...durations.backends.base import NoTimings, Readable
from ...durations.errors import ShardctlError
from ...durations.estimates.loading import load_timings
from ...durations.operators.following import Renames
from ...durations.project import project_root
from ...durations.settings.lookup import CommandSettings
from ...durations.store.contents import StoreContents
from ...durations.store.location import StoreLocation, StoreUnavailable, is_local
from ...durations.store.store_file import as_store
from ...durations.updates.maintenance import check_profile
from .. import options
from ..output.terminal import warn

if TYPE_CHECKING:
    from ...scheduler.planning.plan import ShardPlan

source_options = options.combined(
    options.profile_option, options.durations_option, options.select_option, options.store_option
)


def read_source(
    store: StoreLocation, durations: Path | None, select: str | None, profile: str | None
) -> tuple[StoreContents, Renames]:
    """Read the store, or the timing file `durations` as if it were a store with one run."""
    root = project_root()
    timings, renames = load_timings(
        open_store(store), durations, select=select, root=root, warn=warn
    )
    content = as_store(timings, durations or store)
    if content.profiles:
        check_profile(content, profile)
    return content, renames


def store_to_plan_from(
    store: StoreLocation, durations: Path | None, lane: str | None, lists_shard: bool
) -> Readable:
    """Open the store for ``plan``. If a bucket cannot be reached, plan without timings.

    The lanes of a run, and the shards that ``--format list`` prints, are planned in separate
    jobs. Those jobs must all read the same snapshot of a bucket.
    """
    from ...workers.runs.timings import shared_run

    backend = open_store(store)
    if durations is not None or is_local(store):
        return backend
    root = project_root()
    run = None
    if lane or lists_shard:
        settings = CommandSettings(root, "run")
        run = shared_run(root, settings.text("run-id"), no_update=settings.switch("no-update"))
    try:
        return backend.fetch(run, warn)
    except StoreUnavailable as error:
        if lists_shard:
            # The list is for another test runner, so no verdict would notice a test left out.
            raise
        backend.warn_of(error, "PLANNING WITHOUT THE STORE", warn)
        return NoTimings()


def copy_known_suites(plan: ShardPlan, store: StoreLocation) -> None:
    """Copy the store's list of suites into the plan.

    The shards log it, so ``merge`` knows which suites to expect even if it cannot read the bucket.
    """
    from ...workers.runs.timings import read_known_suites

    if known := read_known_suites(store, project_root()):
        plan.known_suites = known


def require_store(store: StoreLocation) -> None:
    if not open_store(store).exists():
        raise ShardctlError(
            f"{store}: there is no store yet",
            hint="record timings with `shardctl run`, or bring yours with `shardctl import FILE`",
        )
