"""The host's memory: how much a run may use, and whether the kernel has killed for lack of it."""

from __future__ import annotations

import contextlib
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_USABLE_SHARE = 0.95
"""The kernel needs some too, and a test's peak varies."""


def usable_memory() -> int:
    """The bytes that this machine has, within the limits of this process's cgroups."""
    import psutil

    amounts = [int(psutil.virtual_memory().total)]
    amounts += [limit for _, limit in _limits()]
    return min(amounts)


def spare_memory() -> int:
    """The bytes that further processes can take now. Files that are only cached count as free."""
    import psutil

    amounts = [int(psutil.virtual_memory().available)]
    for folder, limit in _limits():
        statistics = folder / "memory.stat"
        # Version 2 of cgroups has the first counter, and version 1 the second.
        used = _counter(statistics, "anon") + _counter(statistics, "total_rss")
        amounts.append(limit - used)
    return max(int(min(amounts) * _USABLE_SHARE), 1)


def count_kills() -> int:
    """How many processes the kernel has killed for memory: in this cgroup, or else anywhere."""
    own = next(_cgroup_folders(), _CGROUPS)
    files = (own / "memory.events", own / "memory.oom_control", Path("/proc/vmstat"))
    for file in files:
        if file.exists():
            return _counter(file, "oom_kill")
    return 0


def peak_memory() -> tuple[int, int]:
    """The most bytes that this process has ever held, and the most that one of its children has."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return own.ru_maxrss * bytes_per_unit, children.ru_maxrss * bytes_per_unit


def _limits() -> Iterator[tuple[Path, int]]:
    """Yield the folder and the limit in bytes of each cgroup that limits this process."""
    for folder in _cgroup_folders():
        for name in ("memory.max", "memory.limit_in_bytes"):
            text = _read(folder / name).strip()
            if text.isdecimal():  # Without a limit it reads "max".
                yield folder, int(text)


def _cgroup_folders() -> Iterator[Path]:
    """This process's memory cgroup and those above it, as far as a container shows them."""
    entries = [line.split(":", 2) for line in _read(Path("/proc/self/cgroup")).splitlines()]
    first_version = [path for _, names, path in entries if "memory" in names.split(",")]
    second_version = [path for _, names, path in entries if not names]
    if first_version:
        top = _CGROUPS / "memory"
        path = first_version[0]
    elif second_version:
        top = _CGROUPS
        path = second_version[0]
    else:
        return
    innermost = Path(path.lstrip("/"))
    for cgroup in (innermost, *innermost.parents):
        if (top / cgroup).is_dir():
            yield top / cgroup


def _counter(file: Path, name: str) -> int:
    found = re.search(rf"^{name} (\d+)$", _read(file), re.MULTILINE)
    return int(found[1]) if found else 0


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text()
    return ""
