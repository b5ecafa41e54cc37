"""What a process may hold that would be lost in a fork, or shared with it."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import fcntl
import os
import signal
import stat
import sys
from collections.abc import Collection
from pathlib import Path

from ..gpu.calls import has_initialised_cuda

_START_THREAD = _thread.start_new_thread
_GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/dxg")
_STATELESS_FILES = (os.devnull, "/dev/urandom", "/dev/random")
_MONITORING_TOOL_IDS = range(6)


def open_descriptors() -> dict[int, str]:
    """This process's descriptors, each with the file that it is open on."""
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # One of them was the listing's own.
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return found


def find_obstacle(known_files: Collection[str], own_threads: int) -> str | None:
    """Why this process must not be copied. Descriptors on `known_files` are dealt with."""
    descriptors = open_descriptors()
    has_gpu_file = any(file.startswith(_GPU_FILES) for file in descriptors.values())
    if has_initialised_cuda() or has_gpu_file:
        return "it has begun to use a GPU"
    if _is_traced():
        return "it is traced, as for coverage"
    for descriptor, file in descriptors.items():
        if file not in known_files and not _can_be_shared(descriptor, file):
            return f"it holds {file} open"
    if _has_shared_memory():
        return "it has mapped shared memory"
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        return "it has set an alarm"
    if _thread.start_new_thread is not _START_THREAD:
        return "it has replaced Python's threads, as gevent does"
    if len(sys._current_frames()) > own_threads or _has_native_threads(own_threads):
        return "it has started threads"
    return None


def _is_traced() -> bool:
    monitoring = getattr(sys, "monitoring", None)  # From Python 3.12.
    is_monitored = monitoring is not None and any(map(monitoring.get_tool, _MONITORING_TOOL_IDS))
    return bool(sys.gettrace() or sys.getprofile() or is_monitored)


def _can_be_shared(descriptor: int, file: str) -> bool:
    """Copies share a descriptor's position, which does not matter to a log that is appended to."""
    if file in _STATELESS_FILES:
        return True
    is_appended_to = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
    return bool(is_appended_to) and stat.S_ISREG(os.fstat(descriptor).st_mode)


def _has_shared_memory() -> bool:
    mappings = Path("/proc/self/maps").read_bytes()
    return b" rw-s " in mappings or b" rwxs " in mappings


def _has_native_threads(own_threads: int) -> bool:
    """OpenBLAS ends its idle threads before any fork, so only those that outlast one count."""
    if _count_threads() <= own_threads:
        return False
    # The C library's fork, since Python's would run the suite's handlers, and might warn.
    libc = ctypes.PyDLL(None)
    pid = libc.fork()
    if pid == 0:
        libc._exit(0)
    if pid > 0:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)
    return _count_threads() > own_threads


def _count_threads() -> int:
    return len(os.listdir("/proc/self/task"))
