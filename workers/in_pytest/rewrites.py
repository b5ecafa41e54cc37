"""Sharing the rewriting of asserts among the workers of one machine.

Without bytecode, rewriting is most of what collection costs. Workers import the same files at the
same moment, so pytest's own cache comes too late and each would rewrite them all.
"""

from __future__ import annotations

import contextlib
import marshal
import pickle
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from ...scheduler.digest import digest
from .compat import Rewritten

__tracebackhide__ = True  # A test file's syntax error passes through here.


class SharedRewrites:
    """A folder of rewritten test files, to which each worker adds those that it claims first."""

    def __init__(self, folder: Path, files_after: Callable[[Path], Iterable[Path]]) -> None:
        """`folder` is private to the run. `files_after` guesses which files come after one."""
        self._folder = folder
        self._files_after = files_after

    def rewrite(self, file: Path, usual: Callable[[Path], Rewritten]) -> Rewritten:
        """Return a file's rewritten code. `usual` is pytest's own way to make it.

        While another worker rewrites this file, this one rewrites later files. Nobody ever waits.
        """
        with contextlib.suppress(OSError):
            entry = self._entry(file)
            if not self._contribute(file, usual):
                for later in self._files_after(file):
                    if entry.exists():
                        break
                    self._contribute(later, usual)
            stamp, code = pickle.loads(entry.read_bytes())
            return stamp, marshal.loads(code)
        # The entry is not there yet, or never will be.
        return usual(file)

    def _contribute(self, file: Path, usual: Callable[[Path], Rewritten]) -> bool:
        """Rewrite a file for all workers, unless one has claimed it. Says whether this one has."""
        entry = self._entry(file)
        claim = entry.with_suffix(".claim")
        try:
            claim.touch(exist_ok=False)
        except FileExistsError:
            return False
        # A file that warns or fails is not shared: each worker must meet that as it imports it.
        with warnings.catch_warnings(), contextlib.suppress(Exception):
            warnings.simplefilter("error")
            stamp, code = usual(file)
            unfinished = entry.with_suffix(".new")
            unfinished.write_bytes(pickle.dumps((stamp, marshal.dumps(code))))
            unfinished.replace(entry)
        return True

    def _entry(self, file: Path) -> Path:
        return self._folder / digest(ascii(file), file.read_bytes().hex())
