"""Adding the timings in other tools' files to the store."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..files import as_unicode
from ..ids import file_of
from ..store.contents import StoreContents
from ..store.matching import NameIndex
from ..updates.imported import ImportedFile, ImportedRuns
from . import InputFile, Reading


@dataclass
class Imported:
    """What one file held, and what became of it."""

    file: str
    kind: str
    selected: str | None
    unit: str
    entries: int
    seconds: float
    left_out: int
    known: int
    """Entries that match a test that the store knew; for totals, a file that it knew."""
    in_checkout: int
    """Entries whose file is in the checkout."""
    profile: str
    added: int = 0
    repeated: bool = False
    """The store held this file already."""


class TimingsImporter:
    """Adds the files of one command to one profile, and reports on each."""

    def __init__(self, store: StoreContents, profile: str | None, time: float) -> None:
        self.store = store
        self.profile = profile or store.default_profile
        self.files: list[ImportedFile] = []
        """The files that were added."""
        self._known = NameIndex(store.tests())
        self._runs = ImportedRuns(store, self.profile, time)

    def add(self, source: InputFile, reading: Reading) -> Imported:
        digest = self._digest(source, reading)
        report = Imported(
            file=as_unicode(source.path),
            kind=reading.kind,
            selected=reading.selected,
            unit=reading.unit,
            entries=len(reading.seconds),
            seconds=round(sum(reading.seconds.values()), 6),
            left_out=reading.left_out,
            known=self._count_known(reading),
            in_checkout=_count_present(source.root, reading.seconds),
            profile=self.profile,
            repeated=self._runs.holds(digest),
        )
        if reading.seconds and not report.repeated:
            report.added = self._add_samples(source, reading, digest)
        return report

    def _count_known(self, reading: Reading) -> int:
        if reading.unit == "test":
            return self._known.count(reading.seconds)
        paths = self._known.paths(reading.seconds)
        return sum(file_of(name) in paths for name in reading.seconds)

    def _digest(self, source: InputFile, reading: Reading) -> str:
        """What the store recognises a file by that is imported a second time."""
        digest = hashlib.sha256(repr((self.profile, reading.selected)).encode())
        # The text and not the bytes, since git may check the same file out with other line ends.
        digest.update(source.text.encode(errors="backslashreplace"))
        return f"import:{digest.hexdigest()[:16]}"

    def _add_samples(self, source: InputFile, reading: Reading, digest: str) -> int:
        file = ImportedFile(as_unicode(source.path.name), digest, reading.seconds, reading.outcomes)
        self.files.append(file)
        self._known.add(reading.seconds)
        return self._runs.add(file)


def known_files(store: StoreContents) -> frozenset[str]:
    """The Python test files that the store has tests or import times of."""
    files = {file for file in map(file_of, store.tests()) if file.endswith(".py")}
    for profile in store.profiles.values():
        files.update(profile.files)
    return frozenset(files)


def _count_present(root: Path, names: Collection[str]) -> int:
    files = {file for file in set(map(file_of, names)) if os.path.isfile(root / file)}
    return sum(file_of(name) in files for name in names)
