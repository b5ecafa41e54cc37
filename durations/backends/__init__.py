"""Reading and changing a store, wherever it is. Only `open_store` tells the kinds apart."""

from __future__ import annotations

import functools
from pathlib import Path

from ..store.location import StoreLocation, StoreUrl
from .base import Backend
from .file import FileStore


def open_store(location: StoreLocation) -> Backend:
    """The backend for a location. Nothing is read yet."""
    if isinstance(location, Path):
        return FileStore(location)
    return _open_url(location)


@functools.cache
def _open_url(url: StoreUrl) -> Backend:
    """A process has one backend for a URL, so it downloads once and waits for an outage once."""
    from .bucket import BucketStore  # A run on a file does not pay for these imports.

    return BucketStore(url)
