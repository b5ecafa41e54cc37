"""Finding objects on the heap by their class, without running any code of the suite's classes."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import stat
import sys
from collections.abc import Callable
from itertools import compress
from typing import Any

from ..installed import is_installed

_FROZEN_PACKAGES = {"builtins", "weakref", "_pytest", "pluggy", "shardctl"}
"""The packages whose classes' instances are frozen: functions, classes, dicts, pytest's items."""

_NOTHING_TO_FINALIZE = _FROZEN_PACKAGES | {"_io", "execnet"}
"""Every session leaves generators, streams and channels of these, which have ``__del__``."""


def having_finalizers(objects: list[object]) -> list[object]:
    """The objects whose freeing has an effect: those with ``__del__``, and open files."""
    files = _instances_of(objects, lambda kind: kind is io.FileIO)
    return [*_instances_of(objects, _has_finalizer), *filter(_is_open_file, files)]


def _has_finalizer(kind: type) -> bool:
    # Through `type`'s own descriptors, past any attribute that a metaclass defines.
    bases = vars(type)["__mro__"].__get__(kind)
    is_defined = any("__del__" in vars(type)["__dict__"].__get__(base) for base in bases)
    return is_defined and _package_of(kind) not in _NOTHING_TO_FINALIZE


def _is_open_file(stream: Any) -> bool:
    """Whether a stream is open on a regular file. Its buffer is written only when it is freed."""
    with contextlib.suppress(OSError, ValueError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


def is_of_library(kind: type) -> bool:
    """Whether a class comes from Python or an installed package, and not from the project."""
    if kind is io.FileIO:  # pytest's capture files. A suite's own would have forbidden the fork.
        return True
    package = sys.modules.get(_package_of(kind))
    return package is not None and is_installed(str(vars(package).get("__file__")))


def instances_of_the_suites_classes() -> list[object]:
    """What a leak check looks for in ``gc.get_objects()``: tensors, models, connections."""
    return _instances_of(gc.get_objects(), lambda kind: _package_of(kind) not in _FROZEN_PACKAGES)


def _instances_of(objects: list[object], is_wanted: Callable[[type], bool]) -> list[object]:
    """The objects whose class is wanted. The heap is large, so the loops over it run in C."""
    # By id, since a metaclass may make its classes unhashable.
    kinds = list(map(type, objects))
    class_ids = list(map(id, kinds))
    classes = dict(zip(class_ids, kinds, strict=True))
    wanted = {key for key, kind in classes.items() if is_wanted(kind)}
    return list(compress(objects, map(wanted.__contains__, class_ids)))


def _package_of(kind: type) -> str:
    try:
        module = vars(type)["__module__"].__get__(kind)  # Past any metaclass's own attributes.
    except AttributeError:
        return ""
    return module.partition(".")[0] if type(module) is str else ""
