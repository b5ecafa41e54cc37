"""How far ``shardctl try`` is: a bar on a terminal, and a line now and then anywhere else."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from rich import progress

from ...workers.clock import now
from ...workers.comparing.comparison import ProgressDisplay
from ..output.terminal import console, note, printable

_SECONDS_BETWEEN_LINES = 10.0
"""Often enough to show that it is alive, and seldom enough for a CI log."""


@contextlib.contextmanager
def showing_progress() -> Iterator[ProgressDisplay]:
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        refresh_per_second=4,  # Drawing takes time from the tests that are being measured.
    )
    with bar:
        yield _ProgressBar(bar)


class _ProgressBar:
    def __init__(self, bar: progress.Progress) -> None:
        self._bar = bar
        self._total: int | None = None

    def begin(self, step: str, total: int | None = None) -> None:
        for finished in self._bar.task_ids:
            self._bar.remove_task(finished)
        self._total = total
        self._task = self._bar.add_task(printable(step), total=total, count="")

    def advance(self, done: int, total: int | None) -> None:
        total = total or self._total
        self._bar.update(self._task, completed=done, total=total, count=_count(done, total))


class _ProgressLines:
    def begin(self, step: str, total: int | None = None) -> None:
        self._step = step
        self._total = total
        self._last_line_at = now()
        note(f"{step} ...")

    def advance(self, done: int, total: int | None) -> None:
        if now() - self._last_line_at >= _SECONDS_BETWEEN_LINES:
            self._last_line_at = now()
            note(f"{self._step}: {_count(done, total or self._total)}")


def _count(done: int, total: int | None) -> str:
    if total is None:
        return "collecting"
    return f"{done:,} of {total:,} tests"
