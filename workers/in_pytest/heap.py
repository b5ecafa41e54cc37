"""Keeping Python's garbage collector from searching, again and again, what imports have made."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import os
import sys
import sysconfig
from collections.abc import Container, Iterator
from typing import Any

import pytest

from .heap_search import having_finalizers, instances_of_the_suites_classes, is_of_library

_RARE_THRESHOLD = 99_991
"""Not a round number, so that a threshold which a conftest.py sets meanwhile is told from ours."""

_FROZEN_AT_START = gc.get_freeze_count()
"""Python 3.12 freezes a few objects of its own."""


@contextlib.contextmanager
def little_garbage_collection() -> Iterator[None]:
    """Collect rarely meanwhile. Imports make many objects and free few, so it is mostly waste."""
    usual = gc.get_threshold()
    # A first threshold of 0 means that the suite has switched collection off.
    youngest = max(usual[0], _RARE_THRESHOLD) if usual[0] else 0
    rare = (youngest, *usual[1:])
    gc.set_threshold(*rare)
    try:
        yield
    finally:
        if gc.get_threshold() == rare:
            gc.set_threshold(*usual)


class HeapFreezer:
    """A pytest plugin that freezes the heap once, before anything exists that a test is to free.

    pytest makes each test's instance while it collects, and lets go only of unittest's. So the
    moment is before the first of those, or else after collection.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._is_wanted = _can_thaw() and config.getini("shardctl_freeze_heap")
        self._is_due = self._is_wanted
        self._has_frozen = False
        self._pid = os.getpid()
        self._library_finalizers: set[int] = set()
        """The ids of the objects with ``__del__`` that libraries had when the heap was frozen."""
        if self._is_due:
            patch = pytest.MonkeyPatch()
            self._real_get_referrers = gc.get_referrers
            patch.setattr(gc, "get_referrers", self._get_referrers)
            config.add_cleanup(patch.undo)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        unittest = sys.modules.get("unittest")
        if not self._is_due or not isinstance(collector, pytest.Class) or unittest is None:
            return
        if issubclass(collector.obj, unittest.TestCase):
            self._freeze()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        self._freeze()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Unfreeze, so that final checks and finalizers get the heap as it really is.

        A template's copy leaves that to the process that it is a copy of.
        """
        if os.getpid() == self._pid:
            self._unfreeze()

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        if self._has_frozen:
            _exit_frozen_if_harmless(self._library_finalizers)
        if self._is_wanted and _collects_at_end(config):
            # Python's exit begins with a collection, which would only repeat pytest's own.
            atexit.register(gc.disable)

    def _freeze(self) -> None:
        if not self._is_due:
            return
        self._is_due = False
        # A suite that manages the collector itself is left to it.
        if not gc.isenabled() or gc.get_freeze_count() > _FROZEN_AT_START:
            return
        gc.collect()  # Frozen garbage would stay.
        visible = instances_of_the_suites_classes()
        with_finalizer = having_finalizers(visible)
        self._library_finalizers = {
            id(instance) for instance in with_finalizer if is_of_library(type(instance))
        }
        gc.freeze()
        self._has_frozen = True
        _thaw(visible)

    def _unfreeze(self) -> None:
        if self._has_frozen:
            self._has_frozen = False
            gc.unfreeze()

    def _get_referrers(self, *objects: object) -> list[Any]:
        """Stands in for ``gc.get_referrers``. What holds a leaked object is often frozen."""
        self._unfreeze()
        return [
            instance for instance in self._real_get_referrers(*objects) if instance is not objects
        ]


def _collects_at_end(config: pytest.Config) -> bool:
    """Whether pytest runs the collector once the session is over.

    Without such a collection, Python's exit can close a file that a test has left open before it
    has written the file's buffer.
    """
    return pytest.version_tuple >= (8, 4) and config.pluginmanager.has_plugin("unraisableexception")


def _can_thaw() -> bool:
    """Whether `_thaw` works in this Python, and a search for referrers can be intercepted."""
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return False
    # If a conftest.py has imported `get_referrers` by name, its search would miss what is frozen.
    # The function then has more references than one of the same module that nobody imports.
    return sys.getrefcount(gc.get_referrers) <= sys.getrefcount(gc.is_finalized)


def freeze_for_good(config: pytest.Config) -> None:
    """Freeze xdist's controller. It runs no test, and its workers free what it has imported."""
    if config.getini("shardctl_freeze_heap"):
        gc.freeze()
        config.add_cleanup(lambda: _exit_frozen_if_harmless(set()))


def _exit_frozen_if_harmless(ignored: Container[int]) -> None:
    """Spare a process the freeing of frozen cycles, where another process frees the same ones.

    With torch that is most of a second. Python still empties every module that is kept alive, which
    frees what its variables hold. A finalizer elsewhere needs the whole exit.
    """
    if any(id(instance) not in ignored for instance in having_finalizers(gc.get_objects())):
        gc.unfreeze()
        return
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(sys.modules.values())))


def _thaw(objects: list[object]) -> None:
    """Unfreeze just these objects, which ``gc`` cannot do. One that is tracked anew is young."""
    takes_address = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    untrack = takes_address(("PyObject_GC_UnTrack", ctypes.pythonapi))
    track = takes_address(("PyObject_GC_Track", ctypes.pythonapi))
    addresses = list(map(id, objects))
    # No Python code runs between an object's two calls, so no other thread can come between them.
    list(zip(map(untrack, addresses), map(track, addresses), strict=True))
