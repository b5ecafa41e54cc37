"""Unpacking gzip, bzip2 and xz, without letting a small archive fill the memory."""

from __future__ import annotations

import importlib
import io
import re
import zlib
from pathlib import Path

from .errors import ShardctlError
from .size_limit import MAX_BYTES, read_up_to

MAX_EXPANSION = 200
"""How many times its own size an archive may unpack to. Real timing files stay below 30."""
_ALWAYS_UNPACKED = 32 << 20
"""Up to this size an archive is unpacked however much it expands."""

# Each group has the name of the module that unpacks it, which a Python build may lack.
_ARCHIVE = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<lzma>\xfd7zXZ\0)")


def unpacked(path: Path, data: bytes, limit: int) -> bytes:
    """`data`, unpacked if it is compressed. `path` names it in errors."""
    if archive := _ARCHIVE.match(data):
        data = _unpack(path, data, str(archive.lastgroup), limit)
    if data.startswith(b"PK\x03\x04"):
        raise ShardctlError(
            f"{path}: is a zip archive or a spreadsheet workbook",
            hint="unpack an archive and give the files in it; save a workbook as CSV",
        )
    return data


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
            return read_up_to(path, stream, allowed_size)
    except damage_errors as error:
        raise ShardctlError(
            f"{path}: the archive is damaged or cut off",
            hint="download or compress it again",
        ) from error
