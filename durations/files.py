"""Reading files as people save them, and replacing files without damage."""

from __future__ import annotations

import contextlib
import errno
import importlib
import io
import json
import os
import re
import stat
import sys
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from .decoding import decode_text, refuse_binary
from .errors import ShardctlError

MAX_BYTES = 1 << 30
"""The largest input, after unpacking. A store of a million tests takes about 280 MB."""

MAX_EXPANSION = 200
"""How many times its own size an archive may unpack to. Real timing files stay below 30."""

_ALWAYS_UNPACKED = 32 << 20
"""Up to this size an archive is unpacked however much it expands."""
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# Each group has the name of the module that unpacks it, which a Python build may lack.
_ARCHIVE = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<lzma>\xfd7zXZ\0)")


def read_bytes(path: Path, *, limit: int = MAX_BYTES) -> bytes:
    """The content of a file (``-`` is stdin), unpacked if it is compressed."""
    data = _read_raw(path, limit)
    if archive := _ARCHIVE.match(data):
        data = _unpack(path, data, str(archive.lastgroup), limit)
    if data.startswith(b"PK\x03\x04"):
        raise ShardctlError(
            f"{path}: is a zip archive or a spreadsheet workbook",
            hint="unpack an archive and give the files in it; save a workbook as CSV",
        )
    return data


def read_utf8(path: Path, *, limit: int = MAX_BYTES) -> bytes:
    """The content of a file that must be Unicode, such as a store, a plan or a run log."""
    return as_utf8(read_bytes(path, limit=limit))


def as_utf8(data: bytes) -> bytes:
    """Unicode text as UTF-8 without a byte-order mark, whichever form JSON allows it to have.

    Damaged bytes are left for the parser to refuse, since a run log is good up to its damage.
    """
    encoding = json.detect_encoding(data)
    if encoding == "utf-8":
        return data  # A large store is not copied.
    return data.decode(encoding, errors="backslashreplace").encode()


def read_text(path: Path, *, limit: int = MAX_BYTES) -> str:
    """The text of a file that a person has saved, with every line ending as a newline."""
    text = decode_text(read_bytes(path, limit=limit), path)
    refuse_binary(text, path)
    return text


def inflate(data: bytes) -> bytes:
    """Unpack what shardctl itself has packed with zlib or gzip. Damage raises `ValueError`."""
    either_header = zlib.MAX_WBITS | 32
    unpacker = zlib.decompressobj(either_header)
    try:
        content = unpacker.decompress(data, MAX_BYTES)
    except zlib.error as error:
        raise ValueError("the archive is damaged") from error
    if not unpacker.eof:
        raise ValueError("the archive is cut off, or too large")
    return content


def as_unicode(argument: str | Path) -> str:
    """A path or command-line argument in a form that JSON can hold, whatever the locale."""
    return os.fsencode(argument).decode(errors="backslashreplace")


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


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this never takes a path that cannot be looked at for an absent one."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise cannot_read(path, error) from error
    return True


def cannot_read(path: Path, error: OSError) -> ShardctlError:
    return ShardctlError(
        f"{path}: cannot be read: {error.strerror or error}",
        hint="give the path of a readable file",
    )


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


def _read_raw(path: Path, limit: int) -> bytes:
    try:
        if str(path) == "-":
            return _read_up_to(path, sys.stdin.buffer, lambda: limit)
        if path.stat().st_size > limit:
            raise _too_large(path, limit)
        with path.open("rb") as stream:
            return _read_up_to(path, stream, lambda: limit)
    except OSError as error:
        raise cannot_read(path, error) from error


def _read_up_to(path: Path, stream: IO[bytes], limit: Callable[[], int]) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(1 << 22):
        content.write(chunk)
        if content.tell() > limit():
            raise _too_large(path, limit())
    return content.getvalue()


def _unpack(path: Path, data: bytes, module_name: str, limit: int) -> bytes:
    packed = io.BytesIO(data)

    def allowed_size() -> int:
        """It grows with the part read so far, so a large bomb ends as soon as a small one."""
        return min(limit, max(_ALWAYS_UNPACKED, packed.tell() * MAX_EXPANSION))

    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise ShardctlError(
            f"{path}: this Python has no {module_name} module to unpack it", hint="unpack it first"
        ) from error
    damage_errors = (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError))
    try:
        with module.open(packed) as stream:
            return _read_up_to(path, stream, allowed_size)
    except damage_errors as error:
        raise ShardctlError(
            f"{path}: the archive is damaged or cut off",
            hint="download or compress it again",
        ) from error


def _too_large(path: Path, limit: int) -> ShardctlError:
    return ShardctlError(
        f"{path}: its content is larger than the limit of {limit >> 20} MiB",
        hint="check that this is the right file; unpack it first if it is a genuine archive",
    )
