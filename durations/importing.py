"""Adding the timings in other tools' files to the store."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from .files import as_unicode
from .formats import Reading, Source
from .ids import file_of
from .matching import NameIndex
from .store import Profile, RunRecord, Store, Timing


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


class Importer:
    """Adds the files of one command, in order, to one profile. It scans the store only once."""

    def __init__(self, store: Store, profile: str | None, time: float) -> None:
        self.store = store
        self.profile = profile or store.default_profile
        self._time = time
        self._run: RunRecord | None = None
        self._in_run: set[str] = set()
        self._known = NameIndex(store.tests())
        self._digests = set(store.folded())
        self._divided = _with_class_totals(store.profiles.get(self.profile, Profile()).tests)

    def add(self, source: Source, reading: Reading) -> Imported:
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
            repeated=digest in self._digests,
        )
        if reading.seconds and not report.repeated:
            report.added = self._add_samples(source, reading, digest)
        return report

    def _count_known(self, reading: Reading) -> int:
        if reading.unit == "test":
            return self._known.count(reading.seconds)
        paths = self._known.paths(reading.seconds)
        return sum(file_of(name) in paths for name in reading.seconds)

    def _digest(self, source: Source, reading: Reading) -> str:
        digest = hashlib.sha256(repr((self.profile, reading.selected)).encode())
        # git may check the same file out with other line ends.
        digest.update(source.data.replace(b"\r\n", b"\n"))
        return f"import:{digest.hexdigest()[:16]}"

    def _add_samples(self, source: Source, reading: Reading, digest: str) -> int:
        if not any(profile.tests for profile in self.store.profiles.values()):
            self.store.default_profile = self.profile
        tests = self.store.profile(self.profile).tests
        run = self._run_for(source, reading)
        run.writers[digest] = len(reading.seconds)
        for name, seconds in reading.seconds.items():
            if name not in tests:
                tests[name] = Timing()
            tests[name].add(seconds, run.serial, reading.outcome(name))
        self._known.add(reading.seconds)
        self._digests.add(digest)
        self._divided |= _with_class_totals(reading.seconds)
        for file in self._divided.intersection(map(file_of, reading.seconds)):
            tests.pop(file, None)  # It would count a second time beside its parts.
        return sum(name in tests for name in reading.seconds)

    def _run_for(self, source: Source, reading: Reading) -> RunRecord:
        """Files without a test in common are one run, or a report a class would flush `runs`."""
        if self._run is None or not self._in_run.isdisjoint(reading.seconds):
            name = as_unicode(source.path.name)
            self._run = self.store.add_run(name, self._time, {}, source=name)
            self._in_run = set()
        self._in_run.update(reading.seconds)
        return self._run


def known_files(store: Store) -> frozenset[str]:
    """The files of pytest's that the store has tests of."""
    files = {file for file in map(file_of, store.tests()) if file.endswith(".py")}
    return frozenset(files.union(*(profile.files for profile in store.profiles.values())))


def _with_class_totals(names: Iterable[str]) -> set[str]:
    return {file_of(name) for name in names if _is_class_total(name)}


def _is_class_total(name: str) -> bool:
    file, _, rest = name.partition("::")
    own_name = rest and "::" not in rest and "[" not in rest and "." not in rest
    return bool(own_name) and file.endswith(".py") and not rest.startswith("test")


def _count_present(root: Path, names: Collection[str]) -> int:
    files = {file for file in set(map(file_of, names)) if os.path.isfile(root / file)}
    return sum(file_of(name) in files for name in names)
