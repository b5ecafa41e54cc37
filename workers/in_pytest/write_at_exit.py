"""Appending a line to a file only if this process ends in good order."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path
from types import FrameType

_ENTRY_POINTS = {"console_main", "_console_main"}


def ends_with_pytest() -> bool:
    """Whether Python ends when pytest does. A program that calls ``pytest.main`` may go on."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        is_pytest = frame.f_globals.get("__name__") == "_pytest.config"
        if is_pytest and frame.f_code.co_name in _ENTRY_POINTS:
            return True
        frame = frame.f_back
    return False


def append_at_exit(path: Path, line: bytes) -> bool:
    """Leave the line in a buffer of the C library. Returns whether that has worked.

    An extension can crash after the last of Python's own exit handlers. The C library empties its
    buffers later still, as the last step of ``exit``, and a crash or ``_exit`` skips that step.
    """
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    stream = libc.fopen(os.fsencode(path), b"a")
    return bool(stream) and libc.fputs(line, ctypes.c_void_p(stream)) >= 0
