"""Every way in which a store can change, as data.

A file takes a change at once. A bucket keeps it, and each reader applies it to the store as that
then is. So a change says what to do and never what the result is: a writer with an old view can
undo nobody else's work. `apply` says whether it had any effect, and never refuses.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec import Struct

from ..store.contents import StoreContents, Time
from ..trend import updating
from ..trend.records import Trend
from . import joining, maintenance
from .adding import add_measured, logs_with_news
from .imported import ImportedFile, ImportedRuns
from .measured import MeasuredLog, MeasuredRun


class _Change(Struct, tag=True, tag_field="change"):
    """The name of each subclass is its tag in a bucket's objects, and so must never change."""


class AddRun(_Change):
    """Add the samples of a run that shardctl has measured."""

    run: MeasuredRun

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        logs = logs_with_news(store, self.run)
        if not logs:
            return False
        if trend is None:
            add_measured(store, self.run, logs)
            return True
        slow_tests = _tests_that_may_have_risen(logs)
        for profile in slow_tests:
            updating.begin_week(trend, store, profile, self.run.time)
        add_measured(store, self.run, logs)
        if slow_tests:
            updating.add_summaries(trend, [self.run.summary])
        for profile, tests in slow_tests.items():
            updating.note_rises(trend, store, profile, tests)
        return True


def _tests_that_may_have_risen(logs: list[MeasuredLog]) -> dict[str, set[str]]:
    """For each profile that has run any test, those tests that took long enough for a rise."""
    slow_tests: dict[str, set[str]] = {log.profile: set() for log in logs if log.tests}
    for log in logs:
        for sample in log.tests:
            if sample.seconds >= updating.LEAST_SECONDS:
                slow_tests[log.profile].add(sample.test)
    return slow_tests


class ExpectSuites(_Change):
    """Note which suites a merge expects. A missing one stays until ``--expect-suite`` omits it."""

    present: dict[str, Time]
    """The suites of this run, each with the time at which it began."""
    named: list[str]
    """The suites that ``--expect-suite`` names."""

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        before = store.suites
        # A lone suite without a name needs no record: a merge without any log fails anyway.
        store.suites = {} if list(self.present) == [""] else dict(self.present)
        for name, since in before.items():
            if name in self.present or name in self.named or not self.named:
                store.suites[name] = since
        return store.suites != before


class Import(_Change):
    """Add timings that another tool has measured."""

    profile: str
    time: Time
    files: list[ImportedFile]

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        runs = ImportedRuns(store, self.profile, self.time)
        new_files = [file for file in self.files if not runs.holds(file.digest)]
        for file in new_files:
            runs.add(file)
        return bool(new_files)


class DropTests(_Change):
    """Forget tests that no longer exist."""

    tests: dict[str, list[str]]
    """By profile."""

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        maintenance.drop_tests(store, self.tests)
        return bool(self.tests)


class DropProfile(_Change):
    """Forget all that was measured on one kind of hardware."""

    profile: str

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        if self.profile not in store.profiles:
            return False
        maintenance.drop_profile(store, self.profile)
        if trend is not None:
            updating.drop_profile(trend, self.profile)
        return True


class Rename(_Change):
    """A folder, file or class has moved."""

    old: str
    new: str

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        moved = maintenance.mover(self.old, self.new)
        maintenance.rename(store, moved)
        if trend is not None:
            updating.rename_tests(trend, moved)
        return True


class MoveTests(_Change):
    """Single tests have new ids, since their operators have."""

    moves: dict[str, str]

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        if not self.moves:
            return False
        maintenance.move_tests(store, self.moves)
        if trend is not None:
            updating.rename_tests(trend, lambda test: self.moves.get(test, test))
        return True


class Join(_Change):
    """Add another store and its trend."""

    store: StoreContents
    trend: Trend

    def apply(self, store: StoreContents, trend: Trend | None) -> bool:
        if trend is not None:
            updating.join_trend(trend, store, self.trend, self.store)
        # A join numbers the runs anew, so an empty store takes the other as it is: an exact copy.
        joined = self.store if store == StoreContents() else joining.join(store, self.store)
        for name in store.__struct_fields__:
            setattr(store, name, getattr(joined, name))
        return True


Change = AddRun | ExpectSuites | Import | DropTests | DropProfile | Rename | MoveTests | Join


@dataclass
class Edit:
    """A store that is being changed. A bucket saves only what is in `changes`."""

    store: StoreContents
    trend: Trend | None = None
    """None leaves the trend as it is."""
    changes: list[Change] = field(default_factory=list)

    def apply(self, change: Change) -> None:
        if change.apply(self.store, self.trend):
            self.changes.append(change)
