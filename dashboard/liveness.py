"""Telling an attempt that is going on from one that was killed. Their logs look the same."""

from __future__ import annotations

import contextlib
import os
import platform
import time
from dataclasses import dataclass

import psutil

from ..scheduler.results.runs import Attempt, SuiteRun

_HANDOVER_SECONDS = 3.0
"""For a moment nobody has the log open, as a controller hands it back to its supervisor."""
_SILENCE_SECONDS = 300.0
"""Where the writer cannot be seen, its logs may be still for this long, as in one long test."""


@dataclass(frozen=True)
class Life:
    is_alive: bool
    quiet_seconds: float
    """How long it is known to have gone on after the last line of its logs."""


@dataclass
class _Watch:
    size: int
    last_sign: float = 0.0
    writer: psutil.Process | None = None
    is_dead: bool = False
    """Then the search through all processes is not repeated until the logs grow."""


class Liveness:
    """A writer on this machine has its lead log open. Any other shows only by logs that grow."""

    def __init__(self) -> None:
        self._watches: dict[str, _Watch] = {}

    def of_run(self, run: SuiteRun) -> dict[str, Life]:
        """By attempt, for those that count and have not ended."""
        latest = [chain[-1] for chain in run.standing()]
        lives = {}
        for attempt in latest:
            if attempt.finished is None or attempt.died_at_exit:
                with contextlib.suppress(OSError):  # Its logs have just been pruned.
                    lives[attempt.started.attempt] = self._of_attempt(attempt)
        return lives

    def _of_attempt(self, attempt: Attempt) -> Life:
        states = [log.path.stat() for log in attempt.logs]
        size = sum(state.st_size for state in states)
        last_write = min(max(state.st_mtime for state in states), time.time())
        watch = self._watches.setdefault(attempt.started.attempt, _Watch(size))
        if size != watch.size:
            watch.size, watch.is_dead = size, False
            watch.last_sign = max(watch.last_sign, last_write)
        is_visible = attempt.started.host == platform.node()
        is_visible &= os.geteuid() in (0, states[0].st_uid)
        if is_visible and not watch.is_dead:
            watch.writer = _find_writer(os.path.realpath(attempt.logs[0].path), watch.writer)
            if watch.writer is not None:
                watch.last_sign = time.time()
        patience = _HANDOVER_SECONDS if is_visible else _SILENCE_SECONDS
        watch.is_dead = time.time() - watch.last_sign > patience
        return Life(not watch.is_dead, max(watch.last_sign - last_write, 0.0))


def _find_writer(path: str, known: psutil.Process | None) -> psutil.Process | None:
    if known is not None and _writes(known, path):
        return known
    return next((process for process in psutil.process_iter() if _writes(process, path)), None)


def _writes(process: psutil.Process, path: str) -> bool:
    try:
        files = process.open_files()
    except (psutil.Error, OSError):
        return False
    # Only Linux tells a reader, such as `tail -f`, from a writer.
    return any(file.path == path and getattr(file, "mode", "a") != "r" for file in files)
