"""The one exception that the command line turns into a message and exit code 2."""

from __future__ import annotations

import json
from collections.abc import Callable

Warn = Callable[[str], None]
"""Shows the user a warning. The command goes on."""


class ShardctlError(Exception):
    """Bad usage or input. The message names the culprit; the hint gives the remedy."""

    exit_code: int = 2

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


def quote(value: object, limit: int = 200) -> str:
    """Show a user's value in a message: quoted, on one line, and of bounded length."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= limit else f"{text[:limit]}..."
