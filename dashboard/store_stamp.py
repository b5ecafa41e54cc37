"""Noticing that the store or its kernel profiles have changed, with few requests to a bucket."""

from __future__ import annotations

import contextlib
import math
import time

from ..durations.backends import open_store
from ..durations.operators.storage import profile_files
from ..durations.store.location import StoreLocation, StoreUnavailable, is_local
from ..scheduler.digest import digest

_LISTING_SECONDS = 15
"""As for a bucket's own stamp: the page asks every other second, and each request is paid for."""


class StoreStamp:
    def __init__(self, timings: StoreLocation, profiles_beside: StoreLocation | None) -> None:
        self._timings, self._profiles_beside = timings, profiles_beside
        self._profiles: list[str] = []
        self._listed = -math.inf

    def read(self) -> str:
        """It differs once the timings or the kernel profiles have changed."""
        return digest(open_store(self._timings).stamp(), self._profile_files())

    def _profile_files(self) -> list[str]:
        store = self._profiles_beside
        if store and (is_local(store) or time.monotonic() > self._listed + _LISTING_SECONDS):
            # Whoever reads the profiles says what is wrong with the bucket.
            with contextlib.suppress(StoreUnavailable):
                self._profiles = profile_files(store)
            self._listed = time.monotonic()
        return self._profiles
