"""Short digests of plain data that are the same in every process."""

from __future__ import annotations

import hashlib
import zlib

import msgspec


def digest(*values: object) -> str:
    encoded = msgspec.json.encode(values, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:16]


def spread(name: str, count: int) -> int:
    """An index below `count` that depends on the name alone."""
    return zlib.crc32(name.encode()) % count
