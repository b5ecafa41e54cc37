"""Replacing files without damage, and the errors of writing."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import uuid
from pathlib import Path

from .errors import ShardctlError

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_atomic(path: Path, data: bytes) -> None:
    """Replace a file so that a reader, a kill or a full disk sees the old content or the new."""
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            path.write_bytes(data)  # A pipe or /dev/stdout must be written to, not replaced.
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise cannot_write(path, error) from error


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of a file have left. Only safe while nobody else may write it."""
    scratch_name = re.escape(_scratch_prefix(path)) + r"[0-9a-f]{8}\.tmp"
    with contextlib.suppress(OSError):
        for name in os.listdir(path.parent):
            if re.fullmatch(scratch_name, name):
                path.with_name(name).unlink()


def cannot_write(path: Path, error: OSError) -> ShardctlError:
    return ShardctlError(
        f"{path}: cannot be written: {error.strerror or error}",
        hint="check the path, its permissions and the free disk space",
    )


def is_disk_full(error: BaseException) -> bool:
    """Whether an error means a full disk, which ``tempfile`` reports as a missing folder."""
    if not isinstance(error, OSError):
        return False
    return error.errno in _DISK_FULL or "No usable temporary directory" in str(error)


def _scratch_prefix(path: Path) -> str:
    # A long name is cut, so that the scratch file's name fits the file system too.
    return f".{path.name[:100]}."


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_scratch_prefix(path)}{uuid.uuid4().hex[:8]}.tmp")
    try:
        with scratch.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            scratch.chmod(stat.S_IMODE(path.stat().st_mode))
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
