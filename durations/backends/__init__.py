"""Reading and changing a store, wherever it is. Only `open_store` tells the kinds apart."""

from __future__ import annotations

import functools
from pathlib import Path

from ..store.location import StoreLocation, StoreUrl
from .base import Backend
from .file import FileStore


def open_store(location: StoreLocation) -> Backend:
    """It reads nothing yet."""
    if isinstance(location, Path):
        return FileStore(location)
    return _open_url(location)


@functools.cache
def _open_url(url: StoreUrl) -> Backend:
    """One for the process, so that it downloads a store once and waits for a dead bucket once."""
    from .bucket import BucketStore  # A run on a file does not pay for these imports.

    return BucketStore(url)
