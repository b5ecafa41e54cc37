"""Telling whether two shards ran on the same code."""

from __future__ import annotations

import hashlib
import subprocess
from collections.abc import Mapping
from pathlib import Path

# Tests may write data files and logs into the checkout, but hardly these.
_SOURCES = "py pyi pyx pxd c cc cpp h hpp cu cuh rs go toml ini cfg"


def commit_of(folder: Path) -> str | None:
    return _git(folder, "rev-parse", "--verify", "HEAD").decode().strip() or None


def edits_of(folder: Path) -> str:
    """A digest of the uncommitted changes to tracked source files."""
    patterns = [f":(top)*.{suffix}" for suffix in _SOURCES.split()]
    changes = _git(folder, "diff-index", "--patch", "HEAD", "--", *patterns)
    return hashlib.sha256(changes).hexdigest()[:16]


def fingerprint(commit: str | None, sources: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256((commit or "").encode())
    for name in sorted(sources):
        digest.update(b"\0%s\0%s" % (name.encode(), sources[name].replace(b"\r\n", b"\n")))
    return digest.hexdigest()[:16]


def _git(folder: Path, *arguments: str) -> bytes:
    command = ["git", "-C", str(folder), "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return done.stdout if done.returncode == 0 else b""
