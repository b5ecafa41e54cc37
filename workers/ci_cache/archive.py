"""Restoring the archive before a job's tests, and saving it after them.

The archive is a zip file, so every member has a checksum. It names the conditions that it was made
under, and a CI system that hands a job the wrong one therefore costs only time.
"""

from __future__ import annotations

import contextlib
import enum
import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from ...durations.errors import ShardctlError
from ...durations.project import FOLDER, make_folder
from ...durations.writing import write_atomic
from .bytecode import Bytecode
from .conditions import CacheConditions
from .entries import PROJECT, CacheEntry, Part
from .kernels import hide_from_version, is_cut_short, kernel_entries, usable_folders

_INDEX = "index-1.json"
"""The number rises whenever an older archive must not be used."""
_COMPRESSION_LEVEL = 1
"""A precompiled header has 150 MB. Higher levels take several times as long for little gain."""


class _Index(Struct):
    """The archive's table of contents."""

    conditions: CacheConditions
    entries: list[CacheEntry]


class _RestoreRecord(Struct):
    """What `restore` tells `save`. The file's time is when the job's own writing began."""

    conditions: CacheConditions
    """The conditions before the tests, which may write into the checkout."""
    restored: dict[str, int] = {}
    """For each member that is in place, its file's time in nanoseconds."""


class _Origin(enum.Enum):
    """Where a file on the disk has come from."""

    ARCHIVE = enum.auto()
    THIS_JOB = enum.auto()
    UNKNOWN = enum.auto()
    """Never saved: a machine that outlives its jobs has other branches' and compilers' files."""


@dataclass
class CacheSummary:
    """What a restore or a save has done."""

    kept: Counter[Part] = field(default_factory=Counter)
    """How many entries were restored or saved."""
    left_out: int = 0
    """How many were stale, or did not fit."""
    size: int = 0
    changed: bool = False
    """The saved archive holds something that the restored one did not."""
    problem: str | None = None


class CacheArchive:
    """A project's cache archive, and the folders that it is unpacked into."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root))
        self.path = self._root / FOLDER / "cache" / "compiled.zip"
        self._record_path = self.path.with_name("restored.json")
        self._bytecode = Bytecode(self._root)
        self._folders = usable_folders(self._root)

    def restore(self, conditions: CacheConditions) -> CacheSummary:
        """Unpack the entries that were made under these conditions. Damage is no error."""
        make_folder(self.path.parent)
        if conditions.kernels:
            for folder in sorted(self._folders.values()):
                hide_from_version(folder, self._root)
        record = _RestoreRecord(conditions)
        summary = CacheSummary()
        try:
            self._unpack(record, summary)
        except Exception as error:  # Damage makes zipfile and zlib raise errors of many kinds.
            summary.problem = f"{self.path}: cannot be restored in full: {error}"
        write_atomic(self._record_path, msgspec.json.encode(record))
        return summary

    def save(self, max_size: int) -> CacheSummary:
        """Keep the most recently used entries that fit in `max_size` bytes, before compression."""
        record = self._read_record()
        began = self._record_path.stat().st_mtime_ns
        entries = sorted(self._entries_on_disk(record.conditions), key=lambda entry: -entry.used)
        summary = CacheSummary()
        saved = []
        with (
            _replacing(self.path) as unfinished,
            zipfile.ZipFile(
                unfinished, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL
            ) as archive,
        ):
            for entry in entries:
                origins = self._origins(entry, record, began)
                if _Origin.UNKNOWN in origins:
                    continue
                is_restored = origins == {_Origin.ARCHIVE}
                contents = self._read(entry, is_restored=is_restored)
                if contents is None:
                    continue
                size = sum(map(len, contents.values()))
                if summary.size + size > max_size:
                    summary.left_out += 1
                    continue
                for file, data in contents.items():
                    archive.writestr(entry.member(file), data)
                saved.append(entry)
                summary.size += size
                summary.kept[entry.part] += 1
                if not is_restored:
                    summary.changed = True
            archive.writestr(_INDEX, msgspec.json.encode(_Index(record.conditions, saved)))
        return summary

    def _unpack(self, record: _RestoreRecord, summary: CacheSummary) -> None:
        if not self.path.exists():
            return
        with zipfile.ZipFile(self.path) as archive:
            index = msgspec.json.decode(archive.read(_INDEX), type=_Index)
            for entry in index.entries:
                made_under = getattr(index.conditions, entry.part)
                applies = made_under and made_under == getattr(record.conditions, entry.part)
                if not applies or not self._has_safe_paths(entry):
                    summary.left_out += 1
                    continue
                # Every checksum is checked before any file of the entry is written.
                contents = {file: archive.read(entry.member(file)) for file in entry.files}
                if not self._is_current(entry, contents):
                    summary.left_out += 1
                    continue
                record.restored.update(self._write(entry, contents))
                summary.kept[entry.part] += 1
                summary.size += sum(map(len, contents.values()))

    def _has_safe_paths(self, entry: CacheEntry) -> bool:
        """Whether all of an entry's files would land inside one of the cache's folders."""
        if entry.folder != PROJECT and entry.folder not in self._folders:
            return False
        paths = map(Path, entry.files)
        return not any(path.is_absolute() or ".." in path.parts for path in paths)

    def _is_current(self, entry: CacheEntry, contents: dict[str, bytes]) -> bool:
        if entry.folder != PROJECT:
            return True
        # Python checks the hash too. But writing a deleted package's bytecode would bring back its
        # folder, which Python could then import.
        return all(self._bytecode.is_current(file, data) for file, data in contents.items())

    def _write(self, entry: CacheEntry, contents: dict[str, bytes]) -> dict[str, int]:
        """Write all of an entry's files or none. Return its part of `_RestoreRecord.restored`."""
        restored = {}
        with contextlib.ExitStack() as undo:
            for file, data in contents.items():
                path = self._path_of(entry, file)
                # A file that is there stays: git may track it, or another job may have it open.
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with _replacing(path) as unfinished:
                        unfinished.write_bytes(data)
                        # With both times equal, Linux notes the next read even under `relatime`.
                        os.utime(unfinished, (entry.used, entry.used))
                    undo.callback(path.unlink)
                elif path.read_bytes() != data:
                    continue
                restored[entry.member(file)] = path.stat().st_mtime_ns
            undo.pop_all()
        return restored

    def _read_record(self) -> _RestoreRecord:
        try:
            return msgspec.json.decode(self._record_path.read_bytes(), type=_RestoreRecord)
        except (OSError, ValueError) as error:
            raise ShardctlError(
                "nothing says under which conditions this job has compiled",
                hint="run `shardctl cache restore` before the tests, even without an archive",
            ) from error

    def _entries_on_disk(self, conditions: CacheConditions) -> Iterator[CacheEntry]:
        yield from self._bytecode.entries()
        if conditions.kernels:
            yield from kernel_entries(self._folders)

    def _origins(self, entry: CacheEntry, record: _RestoreRecord, began: int) -> set[_Origin]:
        """Where an entry's files have come from. `began` is the time of the restore."""
        origins = set()
        for file in entry.files:
            try:
                written = self._path_of(entry, file).stat().st_mtime_ns
            except OSError:
                return {_Origin.UNKNOWN}
            if written == record.restored.get(entry.member(file)):
                origins.add(_Origin.ARCHIVE)
            elif written >= began or self._bytecode.is_compiled_anew(file):
                origins.add(_Origin.THIS_JOB)
            else:
                origins.add(_Origin.UNKNOWN)
        return origins

    def _read(self, entry: CacheEntry, *, is_restored: bool) -> dict[str, bytes] | None:
        """The contents of an entry's files, or None if it is not fit to be kept."""
        contents = {}
        for file in entry.files:
            try:
                file.encode()  # A zip file has no way to hold a name that is not Unicode.
                if entry.folder == PROJECT:
                    data = self._bytecode.to_keep(file, was_restored=is_restored)
                else:
                    data = self._path_of(entry, file).read_bytes()
            except (OSError, UnicodeError):
                return None
            if data is None or is_cut_short(file, data):
                return None
            contents[file] = data
        return contents

    def _path_of(self, entry: CacheEntry, file: str) -> Path:
        if entry.folder == PROJECT:
            return self._bytecode.path(file)
        return self._folders[entry.folder] / file


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes the place of `path`. A cache is not worth an fsync."""
    unfinished = path.with_name(f".{os.getpid()}.{os.urandom(4).hex()}.tmp")
    try:
        yield unfinished
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
