"""The bound on what is read into memory."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import Path
from typing import IO

from .errors import ShardctlError

MAX_BYTES = 1 << 30
"""The largest input, after unpacking. A store of a million tests takes about 280 MB."""


def read_up_to(path: Path, stream: IO[bytes], limit: Callable[[], int]) -> bytes:
    """Read a whole stream, or refuse it as soon as it exceeds `limit`, which may grow meanwhile."""
    content = io.BytesIO()
    while chunk := stream.read(1 << 22):
        content.write(chunk)
        if content.tell() > limit():
            raise too_large(path, limit())
    return content.getvalue()


def too_large(path: Path, limit: int) -> ShardctlError:
    return ShardctlError(
        f"{path}: its content is larger than the limit of {limit >> 20} MiB",
        hint="check that this is the right file; unpack it first if it is a genuine archive",
    )
