"""Decoding JSON with errors that name the file, the place and the remedy."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .errors import ShardctlError

T = TypeVar("T")

MAX_DEPTH = 64
"""The deepest nesting that is read. No format that shardctl knows goes beyond 8."""

_FORMAT = re.compile(rb'"format"\s*:\s*"(shardctl-[a-z]+)"')


class Header(msgspec.Struct):
    """The two fields by which each of shardctl's own files names its format."""

    format: object = None
    version: object = None


def own_format(data: bytes) -> str | None:
    """The name of the shardctl format that the data declares, if any."""
    if b'"shardctl-' not in data:  # Much quicker than the pattern on a large file.
        return None
    match = _FORMAT.search(data)
    return match[1].decode() if match else None


def decode(data: bytes, path: Path | str) -> Any:
    """Decode any JSON value. NaN and Infinity come through, for the caller to refuse by name."""
    try:
        try:
            value = msgspec.json.decode(data)
        except msgspec.DecodeError:
            # The standard library is slower, but it takes NaN and names the line of an error.
            value = json.loads(data)
    except json.JSONDecodeError as error:
        raise _malformed(path, data, error) from error
    except RecursionError as error:
        raise _too_deep(path) from error
    except ValueError as error:
        raise ShardctlError(f"{path}: is not JSON text", hint="save it as UTF-8 JSON") from error
    _check_depth(value, path)
    return value


def decode_versioned(
    data: bytes, path: Path | str, kind: type[T], *, name: str, version: int, remedy: str
) -> T:
    """Decode a file in shardctl's format `name`, of this `version` or an older one.

    `remedy` is the hint for a file that is damaged or has another format.
    """
    try:
        header = msgspec.json.decode(data, type=Header)
        if header.format != name:
            raise ShardctlError(f"{path}: is not a {name} file", hint=remedy)
        _check_version(header.version, version, path)
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        decode(data, path)  # Names the line if the syntax is at fault.
        raise ShardctlError(f"{path}: is damaged: {error}", hint=remedy) from error


def _check_version(found: object, newest: int, path: Path | str) -> None:
    if type(found) is not int or found < 1:
        raise ShardctlError(f"{path}: has no valid format version", hint="restore a good copy")
    if found > newest:
        raise ShardctlError(
            f"{path}: was written by a newer shardctl "
            f"(format version {found}; this one reads up to {newest})",
            hint="upgrade shardctl",
        )


def _check_depth(value: object, path: Path | str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    raise _too_deep(path)


def _too_deep(path: Path | str) -> ShardctlError:
    return ShardctlError(
        f"{path}: is nested more than {MAX_DEPTH} levels deep",
        hint="check that this is the right file",
    )


def _malformed(path: Path | str, data: bytes, error: json.JSONDecodeError) -> ShardctlError:
    if not data.strip():
        return ShardctlError(f"{path}: is empty", hint="restore a good copy, or delete it")
    place = f"{path}: line {error.lineno}, column {error.colno}"
    if re.search(rb"^<{7} ", data, re.MULTILINE):
        return ShardctlError(
            f"{place}: holds an unresolved git conflict",
            hint="keep either side, or combine both with `shardctl store join`",
        )
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated string"):
        return ShardctlError(f"{place}: the JSON is cut off", hint="restore a complete copy")
    return ShardctlError(f"{place}: invalid JSON: {error.msg}", hint="correct it at that place")
