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

_LINE_EVERY = 10.0
_MOST_WORKERS = 24


class Display:
    """An `Observer`."""

    def __init__(self, *, shows_tracebacks: bool = False) -> None:
        self._notices = FailureNotices() if shows_tracebacks else None
        self._live: Live | None = None
        self._next_line = _LINE_EVERY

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
            self._live.update(_table(progress), refresh=True)
        elif progress.elapsed >= self._next_line:
            self._next_line = progress.elapsed + max(_LINE_EVERY, min(progress.elapsed / 10, 60))
            slowest = max(progress.workers, key=lambda worker: worker.seconds, default=None)
            waiting = ""
            if slowest and slowest.seconds >= _LINE_EVERY and "::" in slowest.doing:
                waiting = f"; {slowest.doing} has run for {show_seconds(slowest.seconds)}"
            note(f"[{show_seconds(progress.elapsed)}] {_summary(progress)}{waiting}")

    def failure(self, event: TryResult | Uncollected) -> None:
        if self._notices is not None:
            self.note(self._notices.text(event))
            return
        name = event.test if isinstance(event, TryResult) else event.name
        self.note(f"{event.outcome.upper()} {name}")

    def note(self, message: str) -> None:
        self._live.console.print(printable(message)) if self._live else note(message)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}") if self._live else warn(message)


def _summary(progress: Progress) -> str:
    counts = counts_text(progress.counts)
    text = f"{progress.counts.total():,}/{progress.total:,} tests{f': {counts}' if counts else ''}"
    if progress.seconds_left is None:
        return text
    return f"{text}; about {show_seconds(progress.seconds_left)} left"


def _table(progress: Progress) -> RenderableType:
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
    for worker in progress.workers[:_MOST_WORKERS]:
        name = f"worker {worker.name}{f' ({worker.device})' if worker.device else ''}"
        doing = printable(worker.doing).replace("\n", " ")
        table.add_row(printable(name), f"{worker.done:,} done", show_seconds(worker.seconds), doing)
    if len(progress.workers) > _MOST_WORKERS:
        table.add_row(f"and {len(progress.workers) - _MOST_WORKERS} more")
    status = Table.grid(Column(width=20), Column(no_wrap=True), padding=(0, 2))
    bar = ProgressBar(max(progress.total, 1), progress.counts.total(), width=20)
    status.add_row(bar, f"{show_seconds(progress.elapsed)}  {_summary(progress)}")
    return Group(table, status)
