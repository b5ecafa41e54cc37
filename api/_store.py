"""Loading a store."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, field

from ..durations.backends import open_store
from ..durations.estimates.history import History
from ..durations.estimates.loading import load_timings
from ..durations.operators.names import OperatorNames
from ..durations.project import project_root
from ..durations.settings.lookup import CommandSettings
from ..durations.store import contents, store_file
from ..durations.store.location import parse_location
from ..durations.updates.maintenance import check_profile

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Store:
    """A store as it was when `load_store` read it."""

    profiles: tuple[str, ...]
    default_profile: str
    _content: contents.StoreContents = field(repr=False)
    _names: OperatorNames = field(repr=False)

    def estimates(self, *, profile: str | None = None) -> dict[str, float]:
        """Return the seconds that each test with samples is expected to take."""
        return self._history(profile).seconds

    def _history(self, profile: str | None) -> History:
        if self.profiles:
            check_profile(self._content, profile)
        return History.of(self._content, profile or self.default_profile, self._names)


def load_store(*, path: StrPath | None = None) -> Store:
    """Read a store, by default the one that ``shardctl plan`` would. `path` may be a URL.

    If the file does not exist, the store is empty.
    """
    root = project_root()
    settings = CommandSettings(root, "plan")
    if path is None:
        location = settings.store()
        durations = settings.path("durations")
    else:
        location = parse_location(os.fspath(path))
        durations = None
    timings, renames = load_timings(
        open_store(location), durations, select=settings.text("select"), root=root, warn=warn
    )
    content = store_file.as_store(timings, durations or location)
    return Store(
        profiles=tuple(sorted(content.profiles)),
        default_profile=settings.text("profile") or content.default_profile,
        _content=content,
        _names=renames.names,
    )


def warn(message: str) -> None:
    """Give a Python warning where a command would print one."""
    warnings.warn(message, stacklevel=2)
