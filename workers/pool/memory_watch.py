"""Sampling the memory of each worker's processes, their children included, from outside."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..clock import now
from ..memory import count_kills

_SAMPLE_SECONDS = 0.025
"""Shorter than it takes to fill a hundred megabytes."""
_SHARE_OF_A_CORE = 0.01
"""Looking for children, and for what they share, is slow. It may take this much CPU time."""
_WORKERS_AT_FULL_RATE = 16
"""With more workers each is sampled less often, so that the sampling costs no more."""


@dataclass(eq=False)
class MemorySamples:
    """The memory of one worker's processes over time, in bytes."""

    pids: Sequence[int]
    _samples: deque[tuple[float, int]] = field(default_factory=deque)
    """Each has its time and the size. `peak` drops those that it has passed."""
    latest: int = 0
    last_child: float = 0.0
    """When one of the processes was last seen to have a child."""

    def add(self, size: int, *, has_child: bool) -> None:
        self.latest = size
        self._samples.append((now(), size))
        if has_child:
            self.last_child = now()

    def peak(self, start: float, end: float) -> int:
        """The largest size from `start` to `end`. Without a sample there, the nearest later one."""
        sizes = []
        while self._samples and self._samples[0][0] <= end:
            moment, size = self._samples.popleft()
            if moment >= start:
                sizes.append(size)
        if sizes:
            return max(sizes)
        return self._samples[0][1] if self._samples else self.latest


class MemoryWatch:
    """It samples in a thread of its own, until `close`."""

    def __init__(self) -> None:
        self._watched: list[MemorySamples] = []
        """It is replaced, never changed, since the thread may be going through it."""
        self._kills = count_kills()
        self._last_kill = 0.0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def watch(self, pids: Sequence[int]) -> MemorySamples:
        samples = MemorySamples(pids)
        self._watched = [*self._watched, samples]
        return samples

    def forget(self, samples: MemorySamples) -> None:
        self._watched = [other for other in self._watched if other is not samples]

    def has_killed_since(self, moment: float) -> bool:
        """Whether the kernel has killed some process for memory."""
        self._count_kills()
        return self._last_kill >= moment

    def _count_kills(self) -> None:
        kills = count_kills()
        if kills > self._kills:
            self._kills = kills
            self._last_kill = now()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _sample(self) -> None:
        import psutil  # In this thread, so that the import delays no start.

        trees: dict[MemorySamples, _ProcessTree] = {}
        next_search = 0.0
        while not self._closed.wait(self._interval()):
            watched = self._watched
            has_new_worker = any(samples not in trees for samples in watched)
            if has_new_worker or now() >= next_search:
                cpu_before = time.thread_time()
                self._count_kills()
                children = _children_by_parent(psutil)
                trees = {
                    samples: _ProcessTree(psutil, samples.pids, children) for samples in watched
                }
                search_seconds = time.thread_time() - cpu_before
                next_search = now() + search_seconds / _SHARE_OF_A_CORE
            for samples in watched:
                tree = trees[samples]
                samples.add(tree.size(), has_child=tree.has_child)

    def _interval(self) -> float:
        return _SAMPLE_SECONDS * max(1, len(self._watched) / _WORKERS_AT_FULL_RATE)


class _ProcessTree:
    """Some processes and their descendants."""

    def __init__(self, psutil: Any, pids: Sequence[int], children: dict[int, list[int]]) -> None:
        self._psutil_error = psutil.Error
        self._members: list[tuple[Any, int]] = []
        """Each process, with the bytes that it shares with others and that must not count twice."""
        self.has_child = any(pid in children for pid in pids)
        waiting = deque(pids)
        while waiting:
            pid = waiting.popleft()
            waiting += children.pop(pid, [])
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                shared = 0
                if pid not in pids:  # A forked child has its parent's pages until either writes.
                    details = process.memory_full_info()
                    shared = details.rss - details.uss
                self._members.append((process, shared))

    def size(self) -> int:
        total = 0
        for process, shared in self._members:
            with contextlib.suppress(self._psutil_error):
                total += max(process.memory_info().rss - shared, 0)
        return total


def _children_by_parent(psutil: Any) -> dict[int, list[int]]:
    children = defaultdict(list)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            children[process.ppid()].append(process.pid)
    return children
