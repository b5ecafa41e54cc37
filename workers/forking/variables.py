"""Which environment variables a suite uses while it is imported."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from .. import PROCESS_MARK
from .callers import CallerKind, caller_of
from .messages import EVERY_VARIABLE, WORKER_NAME, WORKER_VARIABLES


class VariableUses:
    """Notes which variables the suite has depended on. A copy must have the same values."""

    def __init__(self) -> None:
        self._uses: dict[str, str] = {}
        """By variable, a phrase that says where it was used."""
        self._listings: list[tuple[str, str]] = []
        """For each listing of all variables: the `_new_mark` in it, and who asked for it."""
        self._searched_files: set[str] = set()
        self._read_names: set[str] = set()
        self.read_and_set: str | None = None
        """Where the suite has set a variable after reading it, if it has.

        That is how a conftest.py tells its first import, in xdist's controller, from those in the
        workers.
        """

    def all(self) -> dict[str, str]:
        """Each variable, with a phrase that says where it was used."""
        # Whoever has kept a listing holds its mark, which then has more references than a new mark
        # has. Both marks stay inside tuples here, since a local name would add a reference.
        unheld = (_new_mark(), "")
        for entry in self._listings:
            if sys.getrefcount(entry[0]) > sys.getrefcount(unheld[0]):
                return {EVERY_VARIABLE: f"{entry[1]} keeps a copy of all variables", **self._uses}
        return self._uses

    def note(self, name: str, frame: FrameType) -> None:
        is_part_of_listing = name == PROCESS_MARK or frame.f_code.co_name == "__iter__"
        if name in self._uses or is_part_of_listing:
            return
        caller = caller_of(frame)
        # A library's cache is better off in the common temporary folder, as under xdist.
        if caller.kind is CallerKind.TOOL or (
            caller.kind is CallerKind.LIBRARY and name == "TMPDIR"
        ):
            return
        self._uses[name] = f"{caller.place} uses {name}"

    def note_read(self, name: str, frame: FrameType) -> None:
        callers = {
            caller_frame.f_code.co_name for caller_frame in (frame, frame.f_back) if caller_frame
        }
        if not callers & {"setdefault", "__iter__"}:  # Those have the same result the second time.
            self._read_names.add(name)
        self.note(name, frame)

    def note_change(self, name: str, frame: FrameType) -> None:
        was_read = name in self._read_names and name in self._uses
        if was_read and self.read_and_set is None:
            caller = caller_of(frame)
            if caller.kind is CallerKind.SUITE:
                self.read_and_set = f"{caller.place} sets {name} after reading it"
        self.note(name, frame)

    def note_identity(self, phrase: str) -> None:
        """Note that the suite has done something whose result two workers must not share."""
        self._uses.setdefault(WORKER_NAME, phrase)

    def note_listing(self, names: Iterator[str], frame: FrameType) -> Iterator[str]:
        """Note that some code lists all variables, and return the names that it is to get.

        Many libraries list all variables to find their own, so a listing alone uses none. It counts
        as a use if a copy is kept, or if the code's text names a variable of the workers.
        """
        caller = caller_of(frame)
        if caller.kind is CallerKind.TOOL:
            return names
        for file in set(caller.files) - self._searched_files:
            self._searched_files.add(file)
            for name in _mentioned_in(file):
                self._uses.setdefault(name, f"{caller.place} may use {name}")
        key = _new_mark()
        self._listings.append((key, caller.place))
        return iter([key if name == PROCESS_MARK else name for name in names])


def _new_mark() -> str:
    """The name of a variable that is always set, as a new object whose holders can be counted."""
    return PROCESS_MARK.encode().decode()


def _mentioned_in(file: str) -> Iterator[str]:
    """The variables that tell workers apart, and that a source file seems to be about."""
    with contextlib.suppress(OSError):
        text = Path(file).read_bytes().upper()
        yield from (name for name in WORKER_VARIABLES if name.encode() in text)
        if b"XDIST" in text:
            yield WORKER_NAME
