"""The timings that a command plans or reports by, under the ids that the tests have today."""

from __future__ import annotations

from pathlib import Path

from ..backends.base import Readable
from ..errors import Warn
from ..operators.following import Renames
from ..store.contents import StoreContents


def load_timings(
    store: Readable, durations: Path | None, *, select: str | None, root: Path, warn: Warn
) -> tuple[StoreContents | dict[str, float], Renames]:
    """Read the timings from `durations`, which may be any timing file, or else from the store."""
    if durations is None:
        content = store.read()
    else:
        from ..formats import read_durations  # Every shard comes here, mostly for the store.

        content = read_durations(durations, select=select, warn=warn, root=root)
    renames = Renames.load(root)
    if isinstance(content, StoreContents):
        renames.follow_checkout(content)
    elif moves := renames.moves_in_checkout(content):
        content = {moves.get(test, test): seconds for test, seconds in content.items()}
    return content, renames
