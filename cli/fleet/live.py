"""Showing a fleet's run as it goes: a live table on a terminal, plain periodic lines elsewhere."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Self

from ...durations.units import show_seconds
from ...scheduler.results.events import TryResult, Uncollected
from ...scheduler.results.progress import Progress
from ...workers.pool.failure_notices import FailureNotices
from ..output.terminal import console, note, printable, warn
from ..verdicts.text import counts_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

# Without a terminal, the pause between two lines grows with the run, so that a CI log stays short.
_SHORTEST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 60.0
_MOST_WORKERS_SHOWN = 24


class FleetDisplay:
    """The `Observer` that shows a fleet's progress and failures on stderr."""

    def __init__(self, *, shows_tracebacks: bool = False) -> None:
        self._notices = FailureNotices() if shows_tracebacks else None
        self._live: Live | None = None
        self._next_line_at = _SHORTEST_PAUSE_SECONDS

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.live import Live

            self._live = Live(console=console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            self._live.stop()

    def progress(self, progress: Progress) -> None:
        if self._live is not None:
            self._live.update(_progress_table(progress), refresh=True)
        elif progress.elapsed >= self._next_line_at:
            pause = min(progress.elapsed / 10, _LONGEST_PAUSE_SECONDS)
            self._next_line_at = progress.elapsed + max(pause, _SHORTEST_PAUSE_SECONDS)
            note(_progress_line(progress))

    def failure(self, event: TryResult | Uncollected) -> None:
        if self._notices is not None:
            self.note(self._notices.text(event))
            return
        name = event.test if isinstance(event, TryResult) else event.name
        self.note(f"{event.outcome.upper()} {name}")

    def note(self, message: str) -> None:
        if self._live is not None:
            self._live.console.print(printable(message))
        else:
            note(message)

    def warn(self, message: str) -> None:
        if self._live is not None:
            self.note(f"warning: {message}")
        else:
            warn(message)


def _progress_line(progress: Progress) -> str:
    line = f"[{show_seconds(progress.elapsed)}] {_summary(progress)}"
    slowest = max(progress.workers, key=lambda worker: worker.seconds, default=None)
    if slowest is None:
        return line
    is_in_test = "::" in slowest.doing
    if is_in_test and slowest.seconds >= _SHORTEST_PAUSE_SECONDS:
        line += f"; {slowest.doing} has run for {show_seconds(slowest.seconds)}"
    return line


def _summary(progress: Progress) -> str:
    text = f"{progress.counts.total():,}/{progress.total:,} tests"
    counts = counts_text(progress.counts)
    if counts:
        text += f": {counts}"
    if progress.seconds_left is not None:
        text += f"; about {show_seconds(progress.seconds_left)} left"
    return text


def _progress_table(progress: Progress) -> RenderableType:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table

    table = Table.grid(
        Column(style="bold", no_wrap=True),
        Column(justify="right", no_wrap=True),
        Column(justify="right", no_wrap=True, min_width=7),
        Column(no_wrap=True, overflow="ellipsis", ratio=1),
        padding=(0, 2),
        expand=True,
    )
    for worker in progress.workers[:_MOST_WORKERS_SHOWN]:
        name = f"worker {worker.name}"
        if worker.device:
            name += f" ({worker.device})"
        doing = printable(worker.doing).replace("\n", " ")
        table.add_row(printable(name), f"{worker.done:,} done", show_seconds(worker.seconds), doing)
    if len(progress.workers) > _MOST_WORKERS_SHOWN:
        table.add_row(f"and {len(progress.workers) - _MOST_WORKERS_SHOWN} more")
    status = Table.grid(Column(width=20), Column(no_wrap=True), padding=(0, 2))
    bar = ProgressBar(max(progress.total, 1), progress.counts.total(), width=20)
    status.add_row(bar, f"{show_seconds(progress.elapsed)}  {_summary(progress)}")
    return Group(table, status)
