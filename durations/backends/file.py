"""A store in one file, with its trend in another beside it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ShardctlError, Warn
from ..files import exists, read_utf8
from ..project import make_folder
from ..store import store_file
from ..store.contents import StoreContents
from ..writing import cannot_write, remove_leftovers, write_atomic
from .base import Backend, Readable, SharedRun

if TYPE_CHECKING:
    from ..trend.records import Trend
    from ..updates.changes import Edit


@dataclass
class FileStore(Backend):
    location: Path

    @property
    def _trend_path(self) -> Path:
        """The name does not end in ``.json``, so that ``*.json`` still finds only stores."""
        return self.location.parent / f"{self.location.name.removesuffix('.json')}.trend"

    def read(self) -> StoreContents | dict[str, float]:
        return store_file.load_durations(self.location)

    def read_with_trend(self) -> tuple[StoreContents, Trend]:
        return store_file.load_store(self.location), self.read_trend()

    def fetch(self, run: SharedRun | None, warn: Warn) -> Readable:
        """Each job has its own copy of the file, which only ``merge`` changes."""
        return self

    @contextlib.contextmanager
    def editing(self, warn: Warn) -> Iterator[Edit]:
        """The trend is only for reports, so its faults never cost the store a sample."""
        from ..updates.changes import Edit  # A shard only reads.

        def save_trend() -> None:
            try:
                self._save_trend(edit)
            except ShardctlError as error:
                warn(f"the trend was not saved: {error}")

        with store_file.editing(self.location, afterwards=save_trend) as store:
            edit = Edit(store)
            try:
                edit.trend = self.read_trend()
            except ShardctlError as error:
                warn(f"the trend is left as it is: {error}")
            yield edit

    def exists(self) -> bool:
        return exists(self.location)

    def size(self) -> int:
        return self.location.stat().st_size

    def stamp(self) -> str:
        states = []
        for path in self.local_files():
            with contextlib.suppress(OSError):
                state = path.stat()
                states.append((state.st_ino, state.st_mtime_ns, state.st_size))
        return repr(states)

    def local_files(self) -> list[Path]:
        return [self.location, self._trend_path]

    def attachments(self, folder: str) -> list[str]:
        path = self.location.parent / folder
        if not exists(path):
            return []
        return sorted(f"{folder}/{file.name}" for file in path.glob("*.json"))

    def read_attachment(self, name: str) -> bytes | None:
        path = self.location.parent / name
        return read_utf8(path) if exists(path) else None

    def write_attachment(self, name: str, data: bytes) -> None:
        path = self.location.parent / name
        make_folder(path.parent)
        write_atomic(path, data)

    def delete_attachment(self, name: str) -> None:
        path = self.location.parent / name
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise cannot_write(path, error) from error

    def place_of(self, attachment: str) -> str:
        return str(self.location.parent / attachment)

    def read_trend(self) -> Trend:
        from ..trend.records import Trend, parse_trend

        path = self._trend_path
        return parse_trend(read_utf8(path), path) if exists(path) else Trend()

    def _save_trend(self, edit: Edit) -> None:
        from ..secrets import Secrets
        from ..trend.cleaning import mask_trend
        from ..trend.records import dump_trend

        path = self._trend_path
        remove_leftovers(path)
        if edit.trend is None or not edit.changes:
            return
        if edit.trend.is_empty and not exists(path):
            return
        mask_trend(edit.trend, Secrets.of_process())
        write_atomic(path, dump_trend(edit.trend))
