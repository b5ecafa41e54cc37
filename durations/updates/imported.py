"""Adding timings that another tool has measured to the store."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from ..ids import file_of
from ..store.contents import PASSED, Profile, RunRecord, Seconds, StoreContents, Timing


class ImportedFile(Struct):
    """The samples that were read from one timing file."""

    name: str
    digest: str
    seconds: dict[str, Seconds]
    outcomes: dict[str, str] = {}
    """A test that is not named here has passed."""


class ImportedRuns:
    """Adds the files of one command, in order, to one profile. It scans the store only once."""

    def __init__(self, store: StoreContents, profile: str, time: float) -> None:
        self._store = store
        self._profile = profile
        self._time = time
        self._run: RunRecord | None = None
        self._names_in_run: set[str] = set()
        self._digests = set(store.events_by_writer())
        self._files_with_class_totals = _with_class_totals(
            store.profiles.get(profile, Profile()).tests
        )

    def holds(self, digest: str) -> bool:
        return digest in self._digests

    def add(self, file: ImportedFile) -> int:
        """Add a file's samples, and return how many of its entries the profile then has."""
        store = self._store
        if not any(profile.tests for profile in store.profiles.values()):
            store.default_profile = self._profile
        tests = store.profile(self._profile).tests
        run = self._run_for(file)
        run.writers[file.digest] = len(file.seconds)
        for name, seconds in file.seconds.items():
            if name not in tests:
                tests[name] = Timing()
            tests[name].add(seconds, run.serial, file.outcomes.get(name, PASSED))
        self._digests.add(file.digest)
        self._files_with_class_totals |= _with_class_totals(file.seconds)
        for path in self._files_with_class_totals.intersection(map(file_of, file.seconds)):
            tests.pop(path, None)  # It would count a second time beside its parts.
        return sum(name in tests for name in file.seconds)

    def _run_for(self, file: ImportedFile) -> RunRecord:
        """The run that a file's samples belong to.

        Files without a test in common share a run. Some runners write a report for each class, and
        a run for each of those would push all others out of `StoreContents.runs`.
        """
        if self._run is None or not self._names_in_run.isdisjoint(file.seconds):
            self._run = self._store.add_run(file.name, self._time, {}, source=file.name)
            self._names_in_run = set()
        self._names_in_run.update(file.seconds)
        return self._run


def _with_class_totals(names: Iterable[str]) -> set[str]:
    return {file_of(name) for name in names if _is_class_total(name)}


def _is_class_total(name: str) -> bool:
    file, _, rest = name.partition("::")
    is_single_name = bool(rest) and "::" not in rest and "[" not in rest and "." not in rest
    return is_single_name and file.endswith(".py") and not rest.startswith("test")
