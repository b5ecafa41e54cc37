"""What every place for a store can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..errors import ShardctlError, Warn
from ..store.contents import StoreContents

if TYPE_CHECKING:
    from ..trend.records import Trend
    from ..updates.changes import Edit


class Readable(Protocol):
    """Anything that timings can be read from."""

    def read(self) -> StoreContents | dict[str, float]:
        """The store. Plain durations are left as they are, and a missing store is an empty one."""


class NoTimings:
    """An empty store, which stands in for one that cannot be reached."""

    def read(self) -> StoreContents:
        return StoreContents()


class CheckedStore:
    """A download that is known to be readable. It can be pickled."""

    def __init__(self, source: Readable, content: StoreContents) -> None:
        self._source = source
        self._unclaimed: StoreContents | None = content

    def read(self) -> StoreContents | dict[str, float]:
        """Readers change what they get, so only the first is spared the parsing."""
        content = self._unclaimed
        self._unclaimed = None
        return self._source.read() if content is None else content

    def __getstate__(self) -> dict[str, object]:
        # Pickling a large store takes longer than parsing it again.
        return {**vars(self), "_unclaimed": None}


@dataclass(frozen=True)
class SharedRun:
    """What the jobs of a run have in common, to find one snapshot of a store by."""

    id: str | None
    commit: str | None
    committed: float | None
    """When the commit was made."""
    may_write: bool
    """False with ``--no-update``, which all jobs of a run have or lack alike."""
    is_retry: bool = False
    """The CI system has started this job again, so the other jobs may have planned long ago."""


class Backend(ABC):
    """A place where a store lies, with its trend and its attachments."""

    location: object
    """The store's path or URL, for messages."""

    @abstractmethod
    def read(self) -> StoreContents | dict[str, float]:
        """See `Readable`."""

    @abstractmethod
    def read_with_trend(self) -> tuple[StoreContents, Trend]: ...

    def read_trend(self) -> Trend:
        """The trend alone, for a caller that has the store already."""
        return self.read_with_trend()[1]

    def read_suites(self) -> dict[str, float]:
        """The newest `StoreContents.suites`, whichever snapshot was fetched."""
        content = self.read()
        return content.suites if isinstance(content, StoreContents) else {}

    @abstractmethod
    def fetch(self, run: SharedRun | None, warn: Warn) -> Readable:
        """The store, for a process that is not to use the network.

        All jobs that give the same `run` get the same content. A job that cannot be sure of that
        gets `StoreUnavailable`, and never a substitute.
        """

    @abstractmethod
    def editing(self, warn: Warn) -> AbstractContextManager[Edit]:
        """Begin an edit, whose changes are saved when the block ends. An error saves nothing."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def size(self) -> int:
        """The size of the store in bytes."""

    @abstractmethod
    def stamp(self) -> str:
        """A text that differs once the store has changed."""

    def local_files(self) -> list[Path]:
        """The files that saving a run writes. They are no part of the project's code."""
        return []

    def warn_of(self, error: ShardctlError, consequence: str, warn: Warn) -> None:
        """Warn of an error in the store, for a caller that goes on without it."""
        warn(f"{consequence}: {error}")

    # Attachments are files that are kept with the store, and that no plan reads.

    @abstractmethod
    def attachments(self, folder: str) -> list[str]:
        """The sorted names of the attachments in a folder. Each begins with the folder's name."""

    @abstractmethod
    def read_attachment(self, name: str) -> bytes | None:
        """The content of an attachment; None if it has gone."""

    @abstractmethod
    def write_attachment(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def delete_attachment(self, name: str) -> None: ...

    @abstractmethod
    def place_of(self, attachment: str) -> str:
        """An attachment's path or URL, for messages."""
