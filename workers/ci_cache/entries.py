"""The unit in which the cache is restored and pruned."""

from __future__ import annotations

import os
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ...durations.store.contents import Time

Part = Literal["bytecode", "kernels", "graphs"]
"""The name of the field of `CacheConditions` that decides whether an entry may be used."""

PROJECT = "project"
"""The `CacheEntry.folder` of bytecode."""


class CacheEntry(Struct):
    """Files that are of use only together."""

    part: Part
    folder: str
    """`PROJECT`, or a key of `kernel_folders`."""
    files: Annotated[list[str], Meta(min_length=1)]
    """Their paths below that folder."""
    used: Time
    """When a job last read or wrote one of them."""

    def member(self, file: str) -> str:
        """The name of one of its files in the archive."""
        return f"{self.folder}/{file}"


def last_use(details: os.stat_result) -> float:
    """When a file was last read or, where the file system does not note reads, written."""
    return max(details.st_atime, details.st_mtime, 0.0)
