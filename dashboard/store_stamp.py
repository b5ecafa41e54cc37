"""Noticing that the store or its kernel profiles have changed, with few requests to a bucket."""

from __future__ import annotations

import contextlib
import math
import time

from ..durations.backends import open_store
from ..durations.operators.storage import profile_files
from ..durations.store.location import StoreLocation, StoreUnavailable, is_local
from ..scheduler.digest import digest

_BUCKET_LISTING_PAUSE_SECONDS = 15
"""A page polls every 2 s, but requests to a bucket cost money. A bucket's own stamp waits too."""


class StoreStamp:
    """Gives a stamp that changes when the timings or the kernel profiles change."""

    def __init__(self, timings: StoreLocation, profiles_beside: StoreLocation | None) -> None:
        self._timings = timings
        self._profiles_beside = profiles_beside
        self._listed_files: list[str] = []
        self._pause_ends = -math.inf

    def read(self) -> str:
        return digest(open_store(self._timings).stamp(), self._profile_files())

    def _profile_files(self) -> list[str]:
        store = self._profiles_beside
        if store and (is_local(store) or time.monotonic() > self._pause_ends):
            # The code that loads the profiles reports what is wrong with the bucket.
            with contextlib.suppress(StoreUnavailable):
                self._listed_files = profile_files(store)
            self._pause_ends = time.monotonic() + _BUCKET_LISTING_PAUSE_SECONDS
        return self._listed_files
