"""Which files a suite has looked at while it was imported, and whether they are still the same.

A new process would look again. A conftest.py that removes a database if there is one, or reads
what the controller has prepared, would then act on what it finds now.
"""

from __future__ import annotations

import os
import stat
from types import FrameType

from ..installed import is_installed
from .callers import CallerKind, caller_of

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_CACHES = {"__pycache__", ".pytest_cache", ".shardctl"}

_stat, _listdir = os.stat, os.listdir  # The watch replaces the first.


class SeenFiles:
    """Remembers the state of each file and folder at the time when the suite first looked at it."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, bool], tuple[object, str]] = {}
        """By path and whether it was listed: its state, and the place in the code that looked."""
        self._is_looking = False

    def note(self, path: object, frame: FrameType, *, is_listed: bool = False) -> None:
        if self._is_looking or not isinstance(path, str | bytes | os.PathLike):
            return
        # `inspect` asks thousands of times for the real path of each module, as torch loads.
        if "realpath" in frame.f_code.co_name or is_installed(os.fsdecode(path)):
            return
        caller = caller_of(frame)
        # Looking for a package lists every folder on the path, in some of which tests write.
        seeks_package = any("importlib" in file and "metadata" in file for file in caller.files)
        if caller.kind is not CallerKind.SUITE or seeks_package:
            return
        absolute = os.path.abspath(os.fsdecode(path))
        key = absolute, is_listed
        if key not in self._seen and not absolute.startswith(_NOT_FILES):
            self._seen[key] = self._state_of(absolute, is_listed), caller.place

    def first_change(self) -> str | None:
        """A phrase that names a file which is no longer as the suite found it."""
        for (path, is_listed), (earlier_state, place) in self._seen.items():
            if self._state_of(path, is_listed) != earlier_state:
                return f"{path} has changed since {place} looked at it"
        return None

    def _state_of(self, path: str, is_listed: bool) -> object:
        """A value that changes when the file does, or a listed folder. None if it is missing."""
        self._is_looking = True
        try:
            if is_listed:
                return set(_listdir(path)) - _CACHES
            status = _stat(path)
            if stat.S_ISDIR(status.st_mode):
                return "folder"
            return status.st_mtime_ns, status.st_size
        except (OSError, ValueError):
            return None
        finally:
            self._is_looking = False
