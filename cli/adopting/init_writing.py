"""Writing several files so that a failure leaves none of them changed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...durations.files import cannot_read, exists
from ...durations.writing import write_atomic


def current_content(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if exists(path) else None
    except OSError as error:
        raise cannot_read(path, error) from error


@contextlib.contextmanager
def written_unless_error(texts: Mapping[Path, str]) -> Iterator[None]:
    """Write the files. If that or the block fails, put everything back as it was."""
    with contextlib.ExitStack() as undo:
        for path, text in texts.items():
            for folder in reversed(path.parents):
                if not exists(folder):
                    undo.callback(_remove_if_empty, folder)
            before = current_content(path)
            write_atomic(path, text.encode())
            if before is None:
                undo.callback(path.unlink)
            else:
                undo.callback(write_atomic, path, before)
        yield
        undo.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
