"""A pytest plugin that keeps tests with one lock from overlapping anywhere on the machine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator

import pytest

from ...scheduler.digest import digest
from ..system import machine_lock
from .collection import FileImporter

__tracebackhide__ = True  # Its hook wraps the tests, and has no part in their errors.


class LockHolder:
    """Holds a test's locks while it runs.

    The engine keeps its own workers apart. This also holds off other shards and other runs.
    Register it after the `ResultRecorder`, so that the wait is no part of a test's time.
    """

    def __init__(self, importer: FileImporter, on_wait: Callable[[], None] = lambda: None) -> None:
        self._importer = importer
        self._on_wait = on_wait

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        names = self._importer.locks.get(item)
        if not names:
            return (yield)
        self._on_wait()
        with contextlib.ExitStack() as held:
            for name in sorted(names):  # In one order everywhere, or two tests could deadlock.
                held.enter_context(machine_lock(digest(name)))
            return (yield)
