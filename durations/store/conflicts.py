"""The two sides of a store's file in which git has left a merge conflict."""

from __future__ import annotations

import re
from pathlib import Path

from ..errors import ShardctlError

# Each section of a file is known by the character of the marker that begins it.
_OURS = b"<"
_ANCESTOR = b"|"
_THEIRS = b"="
_COMMON = b">"

_MARKER = re.compile(rb"([<|=>])\1{6,}(?:\s|$)")
_MAY_FOLLOW = {
    _COMMON: (_OURS,),
    _OURS: (_ANCESTOR, _THEIRS),
    _ANCESTOR: (_THEIRS,),
    _THEIRS: (_COMMON,),
}


def has_conflict(data: bytes) -> bool:
    return data.startswith(b"<<<<<<<") or b"\n<<<<<<<" in data


def conflict_sides(data: bytes, path: Path) -> tuple[bytes, bytes]:
    """Our and their version of the file.

    A blank line stands for each line that is left out, which keeps the line numbers in errors true.
    """
    ours = []
    theirs = []
    section = _COMMON
    for number, line in enumerate(data.splitlines(keepends=True), 1):
        if marker := _MARKER.match(line):
            if marker[1] not in _MAY_FOLLOW[section]:
                raise _bad_markers(f"{path}: line {number}")
            section = marker[1]
            line = b"\n"
        ours.append(line if section in (_COMMON, _OURS) else b"\n")
        theirs.append(line if section in (_COMMON, _THEIRS) else b"\n")
    if section != _COMMON:
        raise _bad_markers(str(path))
    return b"".join(ours), b"".join(theirs)


def _bad_markers(place: str) -> ShardctlError:
    return ShardctlError(
        f"{place}: the conflict markers are incomplete",
        hint="bring them back with `git checkout --merge FILE`",
    )
