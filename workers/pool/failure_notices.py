"""The text that shows a failure as soon as it happens. pytest waits until the session ends."""

from __future__ import annotations

from ...scheduler.results.events import TryResult, Uncollected

_MOST_TRACEBACKS = 3
"""After these, a failure gets one line. Many failures mostly have one cause."""
_MOST_LINES = 100


class FailureNotices:
    """It counts the failures of one run, and gives a traceback only to the first few."""

    def __init__(self) -> None:
        self._count = 0

    def text(self, failure: TryResult | Uncollected) -> str:
        name = failure.test if isinstance(failure, TryResult) else failure.name
        line = f"{failure.outcome.upper()} {name}"
        if failure.message:
            line += f" - {failure.message}"
        self._count += 1
        if self._count > _MOST_TRACEBACKS:
            return line
        lines = failure.detail.splitlines()
        if len(lines) > _MOST_LINES:
            omitted = len(lines) - _MOST_LINES
            lines = [*lines[:_MOST_LINES], f"[{omitted:,} more lines at the end]"]
        return "\n    ".join([line, *lines])
