"""pytest's reports as lines of JSON, for a later process that is to give them to its plugins.

The standard library's JSON is used, since a test's output may hold lone surrogates.
"""

from __future__ import annotations

import json
from typing import Any

from ..scheduler.results.events import TryResult, Uncollected

_encode = json.JSONEncoder(default=repr, skipkeys=True, separators=(",", ":")).encode


def to_line(kind: str, data: Any) -> str:
    return _encode([kind, data])


def from_line(line: str) -> tuple[str, Any] | None:
    """Return a line's kind and data, or None for a line that a dying process has cut off."""
    try:
        kind, data = json.loads(line)
    except (ValueError, TypeError):
        return None
    return kind, data


def crash_line(crash: TryResult | Uncollected, label: str | None) -> str:
    """The line for a test or a file whose process has died before it could report."""
    if isinstance(crash, Uncollected):
        return to_line("import crash", [crash.name, crash.detail])
    return to_line("crash", [crash.test, crash.detail, crash.seconds, label])
