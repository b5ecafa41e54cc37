"""How long each module takes to load, watched without coming between Python and the module."""

from __future__ import annotations

import importlib._bootstrap
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..clock import now


@dataclass
class ImportSpan:
    """The loading of one module. Those of the modules that it loads lie within it."""

    name: str
    start: float
    end: float | None = None
    children: list[ImportSpan] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return 0.0 if self.end is None else self.end - self.start


class SpanWatch:
    """A finder that finds nothing, and only notes when modules begin and end to load.

    Wrapping the loader would show in tracebacks, and in the places that warnings name. But Python
    keeps a lock for just as long as a module loads, so the lock's end is the module's.
    """

    def __init__(self) -> None:
        self.roots: list[ImportSpan] = []
        self._open: list[ImportSpan] = []
        self._locks: list[weakref.ref[object]] = []

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        while self._open and self._open[-1].end is not None:
            self._open.pop()
        span = ImportSpan(name, now())
        if self._open:
            self._open[-1].children.append(span)
        else:
            self.roots.append(span)
        self._open.append(span)

        def note_end(_: object) -> None:
            span.end = now()

        lock = vars(importlib._bootstrap)["_get_module_lock"](name)
        self._locks.append(weakref.ref(lock, note_end))

    def loaded(self, test_module: str) -> Iterator[ImportSpan]:
        """The outermost modules that were loaded. The test module gives way to those within it."""
        for span in self.roots:
            if span.name.rpartition(".")[2] == test_module:
                yield from span.children
            elif span.name in sys.modules:
                yield span
