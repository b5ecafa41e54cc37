"""The files that tests may have left in the project, going by when they were written."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path

from ...scheduler.results.runs import Attempt
from ..runs.checkout import project_files

_MOST_FILES = 100_000
"""The result is only a hint, which is not worth more than a second or two."""
_CLOCK_SLACK = 0.05
"""A file's time comes from a coarser clock than a log's."""


def find_leftovers(root: Path, attempt: Attempt, probes_began: float) -> list[str]:
    """The files written during the attempt or by a probe, as paths from the root."""
    start = attempt.started.time - _CLOCK_SLACK
    end = attempt.started.time + attempt.seconds
    log_folders = {log.path.parent.resolve() for log in attempt.logs}
    found = []
    for path in itertools.islice(project_files(root), _MOST_FILES):
        with contextlib.suppress(OSError):
            written = path.stat().st_mtime
            is_in_time = start <= written <= end or written >= probes_began
            if is_in_time and path.parent.resolve() not in log_folders:
                found.append(str(path.relative_to(root)))
    return sorted(found)
