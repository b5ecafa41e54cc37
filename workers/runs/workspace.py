"""The version of the code in a checkout, apart from what its own tests have written into it."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.project import FOLDER, make_folder
from ...durations.store.location import StoreLocation, is_local
from ...durations.writing import write_atomic
from ...scheduler.digest import digest
from ...scheduler.results.events import UNKNOWN_VERSION, Version
from .. import system
from .checkout import CheckoutState, is_source, take_snapshot


class _CheckoutRecord(Struct):
    """What one checkout remembers between runs. The field names are those of a stored file."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    seen: CheckoutState | None = None
    """The state at the last look."""
    originals: dict[str, str | None] = {}
    """For each `compared` file that tests have written, its state before. None if it had none."""
    outputs: set[str] = set()
    """The `local` files that tests write."""
    local_edits: int = 0
    """How often someone has edited a `local` file."""

    def update(self, now: CheckoutState, *, tests_ran: bool) -> None:
        """Put each change since the last look down to the tests, or else to an edit."""
        before = self.seen
        self.seen = now
        if before is None or before.commit != now.commit:
            self.originals = {}
            return
        self._update_originals(before, now, tests_ran=tests_ran)
        self._update_outputs(before, now, tests_ran=tests_ran)

    def _update_originals(
        self, before: CheckoutState, now: CheckoutState, *, tests_ran: bool
    ) -> None:
        for name, old in _changes(before.compared, now.compared):
            # With git, a file that is not listed exists all the same: it is as in the commit.
            is_new = old is None and now.commit is None
            # People edit source code while a long run goes on, and tests hardly ever do.
            may_be_output = is_new or name in self.originals or not is_source(name)
            if tests_ran and may_be_output:
                self.originals.setdefault(name, old)
            else:
                self.originals.pop(name, None)
        for name, original in list(self.originals.items()):
            if now.compared.get(name) == original:  # The file has been restored.
                del self.originals[name]

    def _update_outputs(
        self, before: CheckoutState, now: CheckoutState, *, tests_ran: bool
    ) -> None:
        for name, old in _changes(before.local, now.local):
            may_be_output = old is None or name in self.outputs or not is_source(name)
            # A data file that has only come or gone is a report or a log, and no edit.
            is_rewritten = old is not None and name in now.local
            if tests_ran and may_be_output:
                self.outputs.add(name)
            elif is_source(name):
                self.outputs.discard(name)
                self.local_edits += 1
            elif is_rewritten and name not in self.outputs:
                self.local_edits += 1
        self.outputs.intersection_update(now.local)

    def version(self) -> Version:
        assert self.seen is not None
        if not self.seen.complete:
            return Version(UNKNOWN_VERSION, workspace=self.id)
        before_tests = self.seen.compared | self.originals
        states = {name: state for name, state in before_tests.items() if state is not None}
        return Version(
            digest(self.seen.commit, states),
            edited=bool(self.seen.commit and self.seen.compared),
            workspace=self.id,
            local_edits=self.local_edits,
        )


def _changes(before: dict[str, str], now: dict[str, str]) -> Iterator[tuple[str, str | None]]:
    """Each file whose state differs, with its former state."""
    for name in before.keys() | now.keys():
        if before.get(name) != now.get(name):
            yield name, before.get(name)


@dataclass(frozen=True)
class CodeState:
    """The state of the code that a run tests."""

    commit: str | None = None
    version: Version | None = None
    contents: str = ""
    """A digest of the tracked files with what tests have written. "" while tests are running."""


def running_tests(
    root: Path, logs: Path | None, store: StoreLocation, *, is_bundled: bool
) -> contextlib.AbstractContextManager[CodeState]:
    """`Workspace.running_tests`, except for the bundled suite, which tests no project's code."""
    if is_bundled:
        return contextlib.nullcontext(CodeState())
    return Workspace(root, logs, [store]).running_tests()


class Workspace:
    """A checkout with its record, which tells an edit from a test's output."""

    def __init__(
        self, root: Path, logs: Path | None, stores: Collection[StoreLocation] = ()
    ) -> None:
        """The record is kept in `logs` if that is given, since the root may be read-only."""
        self._root = root
        local_stores = [open_store(store) for store in stores if is_local(store)]
        self._own_files = [file for store in local_stores for file in store.local_files()]
        # A folder of logs can travel, and another checkout must not take this record for its own.
        name = f".checkout-{digest(os.fsencode(root), root.stat().st_ino)[:8]}"
        folder = logs or root / FOLDER
        self._path = folder / f"{name}.json"
        self._editing_lock = folder / f"{name}.lock"
        self._running_lock = folder / f"{name}.running"
        """Every run holds it, shared, for as long as its tests may write."""

    def look(self) -> CodeState:
        """The code as it is now. Nothing is written."""
        return self._refresh(self._load(), tests_ran=system.is_locked(self._running_lock))

    @contextlib.contextmanager
    def running_tests(self) -> Iterator[CodeState]:
        """The code as it is before the tests. What they write will not count as an edit."""
        with contextlib.suppress(ShardctlError):  # Writing the logs will fail too, and say why.
            make_folder(self._path.parent)
        with contextlib.ExitStack() as running:
            with self._editing() as record:
                # Shards that run side by side in one checkout see each other's output.
                code = self._refresh(record, tests_ran=system.is_locked(self._running_lock))
                running.enter_context(system.locked(self._running_lock, shared=True))
            try:
                yield code
            finally:
                with self._editing() as record:
                    self._refresh(record, tests_ran=True)

    def _refresh(self, record: _CheckoutRecord, *, tests_ran: bool) -> CodeState:
        snapshot = take_snapshot(self._root, self._own_files)
        record.update(snapshot, tests_ran=tests_ran)
        is_settled = snapshot.commit is not None and not tests_ran
        contents = digest(snapshot.compared) if is_settled else ""
        return CodeState(snapshot.commit, record.version(), contents)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[_CheckoutRecord]:
        with system.locked(self._editing_lock):
            record = self._load()
            yield record
            with contextlib.suppress(ShardctlError):
                write_atomic(self._path, msgspec.json.encode(record))

    def _load(self) -> _CheckoutRecord:
        """Without a record, what tests have written counts as an edit, which is the safe side."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_CheckoutRecord)
        except (OSError, ValueError):
            return _CheckoutRecord()
