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
from ...durations.files import write_atomic
from ...durations.store.location import StoreLocation, is_local
from ...durations.store.store_file import FOLDER, make_folder
from ...scheduler.digest import digest
from ...scheduler.results.events import UNKNOWN_VERSION, Version
from .. import system
from .checkout import CheckoutState, is_source, take_snapshot


class _Memory(Struct):
    """What one checkout remembers between runs."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    seen: CheckoutState | None = None
    originals: dict[str, str | None] = {}
    """For each `compared` file that tests have written, its state before. None if it had none."""
    outputs: set[str] = set()
    """The `local` files that tests write."""
    local_edits: int = 0

    def update(self, now: CheckoutState, *, tests_ran: bool) -> None:
        """Put each change since the last look down to the tests, or else to an edit."""
        before, self.seen = self.seen, now
        if before is None or before.commit != now.commit:
            self.originals = {}
            return
        for name, old in _changes(before.compared, now.compared):
            # With git, a file that is not listed exists all the same: it is as in the commit.
            is_new = old is None and now.commit is None
            if tests_ran and (is_new or name in self.originals or not is_source(name)):
                self.originals.setdefault(name, old)
            else:  # People edit source code while a long run goes on, and tests hardly ever do.
                self.originals.pop(name, None)
        for name, old in _changes(before.local, now.local):
            if tests_ran and (old is None or name in self.outputs or not is_source(name)):
                self.outputs.add(name)
            elif is_source(name):
                self.outputs.discard(name)
                self.local_edits += 1
            elif old is not None and name in now.local and name not in self.outputs:
                self.local_edits += 1  # A file that has only come or gone is a report or a log.
        self.outputs.intersection_update(now.local)
        for name, old in list(self.originals.items()):
            if now.compared.get(name) == old:
                del self.originals[name]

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
class Code:
    """What a run's tests are about."""

    commit: str | None = None
    version: Version | None = None
    contents: str = ""
    """A digest of the tracked files with what tests have written. "" while tests are running."""


def running_tests(
    root: Path, logs: Path | None, store: StoreLocation, *, is_bundled: bool
) -> contextlib.AbstractContextManager[Code]:
    """The bundled suite does not depend on the project that it is started in."""
    if is_bundled:
        return contextlib.nullcontext(Code())
    return Workspace(root, logs, [store]).running_tests()


class Workspace:
    def __init__(
        self, root: Path, logs: Path | None, stores: Collection[StoreLocation] = ()
    ) -> None:
        """The memory is kept in `logs` if that is given, since the root may be read-only."""
        self._root = root
        local_stores = [open_store(store) for store in stores if is_local(store)]
        self._own_files = [file for store in local_stores for file in store.local_files()]
        # A folder of logs can travel, and another checkout must not take this memory for its own.
        name = f".checkout-{digest(os.fsencode(root), root.stat().st_ino)[:8]}"
        folder = logs or root / FOLDER
        self._path = folder / f"{name}.json"
        self._editing_lock = folder / f"{name}.lock"
        self._running_lock = folder / f"{name}.running"

    def look(self) -> Code:
        """The code as it is now. Nothing is written."""
        return self._refresh(self._load(), tests_ran=system.is_locked(self._running_lock))

    @contextlib.contextmanager
    def running_tests(self) -> Iterator[Code]:
        """The code as it is before the tests. What they write will not count as an edit."""
        with contextlib.suppress(ShardctlError):  # Writing the logs will fail too, and say why.
            make_folder(self._path.parent)
        with contextlib.ExitStack() as running:
            with self._editing() as memory:
                # Shards that run side by side in one checkout see each other's output.
                code = self._refresh(memory, tests_ran=system.is_locked(self._running_lock))
                running.enter_context(system.locked(self._running_lock, shared=True))
            try:
                yield code
            finally:
                with self._editing() as memory:
                    self._refresh(memory, tests_ran=True)

    def _refresh(self, memory: _Memory, *, tests_ran: bool) -> Code:
        snapshot = take_snapshot(self._root, self._own_files)
        memory.update(snapshot, tests_ran=tests_ran)
        is_settled = snapshot.commit is not None and not tests_ran
        contents = digest(snapshot.compared) if is_settled else ""
        return Code(snapshot.commit, memory.version(), contents)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[_Memory]:
        with system.locked(self._editing_lock):
            memory = self._load()
            yield memory
            with contextlib.suppress(ShardctlError):
                write_atomic(self._path, msgspec.json.encode(memory))

    def _load(self) -> _Memory:
        """Without a memory, what tests have written counts as an edit, which is the safe side."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Memory)
        except (OSError, ValueError):
            return _Memory()
