"""The timings that a command reports on."""

from __future__ import annotations

from pathlib import Path

from ..durations.errors import ShardctlError
from ..durations.files import exists
from ..durations.loading import load_timings
from ..durations.maintenance import check_profile
from ..durations.operators.following import Renames
from ..durations.storage import as_store, project_root
from ..durations.store import Store
from . import options
from .terminal import warn

source_options = options.combined(
    options.profile_option, options.durations_option, options.select_option, options.store_option
)


def read_source(
    store: Path, durations: Path | None, select: str | None, profile: str | None
) -> tuple[Store, Renames]:
    """The store, or any timing file as a store of one run."""
    found, renames = load_timings(store, durations, select=select, root=project_root(), warn=warn)
    content = as_store(found, durations or store)
    if content.profiles:
        check_profile(content, profile)
    return content, renames


def require_store(path: Path) -> None:
    if not exists(path):
        raise ShardctlError(
            f"{path}: there is no store yet",
            hint="record timings with `shardctl run`, or bring yours with `shardctl import FILE`",
        )
