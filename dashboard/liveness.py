"""Telling an attempt that is going on from one that was killed. Their logs look the same."""

from __future__ import annotations

import contextlib
import os
import platform
import time
from collections import defaultdict
from dataclasses import dataclass

import psutil

from ..scheduler.results.runs import Attempt, SuiteRun

_HANDOVER_SECONDS = 3.0
"""While a controller hands the log back to its supervisor, no process has it open."""
_SILENCE_SECONDS = 300.0
"""A writer that cannot be seen may leave its logs unchanged this long, as during one long test."""


@dataclass(frozen=True)
class AttemptLiveness:
    """Whether an attempt whose logs have no end is still running."""

    is_alive: bool
    quiet_seconds: float
    """How long the attempt is known to have run after the last line of its logs."""


class _AttemptWatch:
    """Collects one attempt's signs of life.

    On this machine, the sign is a process that has the lead log open for writing. For another
    machine or user, the only sign is that the logs grow.
    """

    def __init__(self) -> None:
        self._size: int | None = None
        self._last_sign = 0.0
        self._writer: psutil.Process | None = None
        self._is_dead = False

    def check(self, attempt: Attempt) -> AttemptLiveness:
        stats = [log.path.stat() for log in attempt.logs]
        size = sum(stat.st_size for stat in stats)
        last_write = min(max(stat.st_mtime for stat in stats), time.time())
        if self._size is not None and size != self._size:
            self._is_dead = False
            self._last_sign = max(self._last_sign, last_write)
        self._size = size
        is_local = attempt.started.host == platform.node()
        can_see_writer = is_local and os.geteuid() in (0, stats[0].st_uid)
        # Searching all processes is slow, so it waits until a dead attempt's logs grow again.
        if can_see_writer and not self._is_dead:
            self._writer = _find_writer(os.path.realpath(attempt.logs[0].path), self._writer)
            if self._writer is not None:
                self._last_sign = time.time()
        allowed_silence = _HANDOVER_SECONDS if can_see_writer else _SILENCE_SECONDS
        self._is_dead = time.time() - self._last_sign > allowed_silence
        return AttemptLiveness(not self._is_dead, max(self._last_sign - last_write, 0.0))


class Liveness:
    """Watches the attempts of all runs that a served page shows."""

    def __init__(self) -> None:
        self._watches: dict[str, _AttemptWatch] = defaultdict(_AttemptWatch)

    def of_run(self, run: SuiteRun) -> dict[str, AttemptLiveness]:
        """Check each shard's latest attempt, unless it has ended. The keys are attempt ids."""
        by_attempt = {}
        for attempts in run.standing():
            latest = attempts[-1]
            if latest.finished is None or latest.died_at_exit:
                attempt_id = latest.started.attempt
                with contextlib.suppress(OSError):  # The logs have just been pruned.
                    by_attempt[attempt_id] = self._watches[attempt_id].check(latest)
        return by_attempt


def _find_writer(path: str, known: psutil.Process | None) -> psutil.Process | None:
    """Return a process that writes to `path`. Try the `known` one before searching all."""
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
