"""Reading files: as bytes, as shardctl's own JSON, or as text that a person has saved."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from .archives import unpacked
from .decoding import decode_text, refuse_binary
from .errors import ShardctlError
from .size_limit import MAX_BYTES, read_up_to, too_large


def read_bytes(path: Path, *, limit: int = MAX_BYTES) -> bytes:
    """The content of a file (``-`` is stdin), unpacked if it is compressed."""
    return unpacked(path, _read_raw(path, limit), limit)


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


def as_unicode(argument: str | Path) -> str:
    """A path or command-line argument in a form that JSON can hold, whatever the locale."""
    return os.fsencode(argument).decode(errors="backslashreplace")


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this never takes a path that cannot be looked at for an absent one."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise cannot_read(path, error) from error
    return True


def holds_file(folder: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether such a file lies in or below a folder. Hidden folders are not searched."""
    for _, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if any(name.endswith(suffixes) for name in files):
            return True
    return False


def cannot_read(path: Path, error: OSError) -> ShardctlError:
    return ShardctlError(
        f"{path}: cannot be read: {error.strerror or error}",
        hint="give the path of a readable file",
    )


def _read_raw(path: Path, limit: int) -> bytes:
    try:
        if str(path) == "-":
            return read_up_to(path, sys.stdin.buffer, lambda: limit)
        if path.stat().st_size > limit:
            raise too_large(path, limit)
        with path.open("rb") as stream:
            return read_up_to(path, stream, lambda: limit)
    except OSError as error:
        raise cannot_read(path, error) from error
