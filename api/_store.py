"""Loading a store."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..durations import storage, store
from ..durations.history import History
from ..durations.maintenance import check_profile
from ..durations.operators.following import Renames
from ..durations.operators.names import OperatorNames

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Store:
    """A store as it was when `load_store` read it."""

    profiles: tuple[str, ...]
    default_profile: str
    _content: store.Store = field(repr=False)
    _names: OperatorNames = field(repr=False)

    def estimates(self, *, profile: str | None = None) -> dict[str, float]:
        """The seconds that each test with samples is expected to take."""
        return self._history(profile).seconds

    def _history(self, profile: str | None) -> History:
        if self.profiles:
            check_profile(self._content, profile)
        return History.of(self._content, profile, self._names)


def path_from(variable: str) -> Path | None:
    return Path(text) if (text := os.environ.get(variable)) else None


def load_store(*, path: StrPath | None = None) -> Store:
    """Read a store, by default the project's. Where there is no file, the store is empty."""
    root = storage.project_root()
    file = path_from("SHARDCTL_STORE") if path is None else Path(path)
    content = storage.load_store(file or storage.store_path(root))
    renames = Renames.load(root)
    renames.follow_checkout(content)
    return Store(
        profiles=tuple(sorted(content.profiles)),
        default_profile=content.default_profile,
        _content=content,
        _names=renames.names,
    )
