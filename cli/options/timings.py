"""The timings that a command reports on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ...durations.backends import open_store
from ...durations.backends.base import NoTimings, Readable
from ...durations.errors import ShardctlError
from ...durations.estimates.loading import load_timings
from ...durations.operators.following import Renames
from ...durations.settings.lookup import CommandSettings
from ...durations.store.contents import StoreContents
from ...durations.store.location import StoreLocation, StoreUnavailable, is_local
from ...durations.store.store_file import as_store, project_root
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
    """The store, or any timing file as a store of one run."""
    root = project_root()
    found, renames = load_timings(open_store(store), durations, select=select, root=root, warn=warn)
    content = as_store(found, durations or store)
    if content.profiles:
        check_profile(content, profile)
    return content, renames


def store_to_plan_from(
    store: StoreLocation, durations: Path | None, lane: str | None, lists_shard: bool
) -> Readable:
    """A lane and a listed shard are planned in several jobs, which must have one snapshot."""
    from ...workers.runs.timings import shared_run

    backend = open_store(store)
    if durations is not None or is_local(store):
        return backend
    root, run = project_root(), None
    if lane or lists_shard:
        settings = CommandSettings(root, "run")
        run = shared_run(root, settings.text("run-id"), no_update=settings.switch("no-update"))
    try:
        return backend.fetch(run, warn)
    except StoreUnavailable as error:
        if lists_shard:  # Another runner has no verdict to notice the tests that nobody ran.
            raise
        backend.warn_of(error, "PLANNING WITHOUT THE STORE", warn)
        return NoTimings()


def hand_on_suites(plan: ShardPlan, store: StoreLocation) -> None:
    """By the shards' logs, they reach a ``merge`` that cannot read the bucket."""
    from ...workers.runs.timings import read_known_suites

    if known := read_known_suites(store, project_root()):
        plan.known_suites = known


def require_store(store: StoreLocation) -> None:
    if not open_store(store).exists():
        raise ShardctlError(
            f"{store}: there is no store yet",
            hint="record timings with `shardctl run`, or bring yours with `shardctl import FILE`",
        )
