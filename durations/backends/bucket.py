"""A store under a URL. A writer adds an object of its own, and nobody takes a lock."""

from __future__ import annotations

import contextlib
import hashlib
import math
import time
from collections.abc import Iterator

from ..errors import ShardctlError, Warn
from ..secrets import Secrets
from ..store.cleaning import masked_copy
from ..store.contents import StoreContents
from ..store.location import StoreUnavailable, StoreUrl
from ..trend.records import Trend, parse_trend
from ..updates.changes import Edit
from . import compaction
from .base import Backend, CheckedStore, Readable, SharedRun
from .objects import Forbidden, Missing, ObjectClient
from .snapshots import (
    BucketListing,
    BucketSnapshot,
    Changes,
    Download,
    Expired,
    compress,
    decode,
    download,
    encode,
    list_store,
    next_change_name,
    numbered,
    trend_name,
)

SETTLING_SECONDS = 60
"""A snapshot is taken this long before its commit. An object shows a while after the time that it
bears, and the committer's clock may be ahead of the server's."""

# Each further try is needed only if another writer has compacted the store meanwhile.
_READ_TRIES = 5
_COMPACTION_TRIES = 3

_STAMP_SECONDS = 15
"""A dashboard's server asks every other second, and a cloud charges for each request."""


class BucketStore(Backend):
    """A store in S3, in Google Cloud Storage or in a folder. `snapshots` describes its layout."""

    location: StoreUrl

    def __init__(self, url: StoreUrl) -> None:
        self.location = url
        self._objects = ObjectClient(url)
        self._last_download: Download | None = None
        self._last_suites: tuple[BucketSnapshot, dict[str, float]] | None = None
        self._has_warned = False
        self._stamp = ""
        self._stamp_time = -math.inf

    def read(self) -> StoreContents:
        _, downloaded = self._newest()
        return downloaded.read()

    def read_with_trend(self) -> tuple[StoreContents, Trend]:
        _, store, trend = self._newest_with_trend()
        return store, trend

    def read_suites(self) -> dict[str, float]:
        _, downloaded = self._newest()
        if self._last_suites is not None:
            snapshot, suites = self._last_suites
            if snapshot == downloaded.snapshot:  # That spares a large store a second parsing.
                return suites
        return downloaded.read().suites

    def fetch(self, run: SharedRun | None, warn: Warn) -> Readable:
        if run is None:
            _, downloaded = self._newest()
            return self._checked(downloaded)
        self._objects.restart_timeout()
        try:
            if run.id is not None and run.may_write:
                snapshot = self._pinned(run)
            else:
                snapshot = self._at_commit(run, warn)
            return self._checked(self._download(snapshot))
        except (Expired, Missing):
            raise StoreUnavailable(
                f"{self.location}: no longer has the snapshot that this run plans from",
                hint="hand all shards one --plan, which they can follow at any time",
            ) from None

    @contextlib.contextmanager
    def editing(self, warn: Warn) -> Iterator[Edit]:
        listing, downloaded = self._newest()
        edit = Edit(downloaded.read())
        yield edit
        if not edit.changes:
            return
        name = next_change_name(listing.changes)
        changes = masked_copy(Changes(changes=edit.changes), Secrets.of_process())
        self._objects.restart_timeout()
        self._objects.put(name, compress(encode(changes)))
        try:
            self._compact(name)
        except StoreUnavailable as error:
            self.warn_of(error, "the change is saved, but the store was not compacted", warn)

    def exists(self) -> bool:
        self._objects.restart_timeout()
        return bool(numbered(self._objects, "changes") or numbered(self._objects, "heads"))

    def size(self) -> int:
        self._objects.restart_timeout()
        folders = ("heads", "changes", "bases", "trends", "pins")
        size = 0
        for folder in folders:
            size += sum(listed.size for listed in self._objects.list(folder))
        return size

    def stamp(self) -> str:
        if time.monotonic() > self._stamp_time + _STAMP_SECONDS:
            self._objects.restart_timeout()
            # Whoever reads the store says what is wrong with it.
            with contextlib.suppress(StoreUnavailable):
                self._stamp = repr([listed.name for listed in self._objects.list("changes")])
            self._stamp_time = time.monotonic()
        return self._stamp

    def warn_of(self, error: ShardctlError, consequence: str, warn: Warn) -> None:
        if not self._has_warned:
            super().warn_of(error, consequence, warn)
        self._has_warned = True

    def attachments(self, folder: str) -> list[str]:
        self._objects.restart_timeout()
        names = [listed.name for listed in self._objects.list(folder)]
        return [name for name in names if name.endswith(".json")]

    def read_attachment(self, name: str) -> bytes | None:
        self._objects.restart_timeout()
        try:
            return self._objects.get(name)
        except Missing:
            return None

    def write_attachment(self, name: str, data: bytes) -> None:
        self._objects.restart_timeout()
        self._objects.put(name, data)

    def delete_attachment(self, name: str) -> None:
        self._objects.delete(name)

    def place_of(self, attachment: str) -> str:
        return f"{self.location}/{attachment}"

    def _checked(self, downloaded: Download) -> CheckedStore:
        """Parse a download now, so that damage shows before a shard's share is fixed."""
        content = downloaded.read()
        self._last_suites = downloaded.snapshot, dict(content.suites)
        return CheckedStore(downloaded, content)

    def _download(self, snapshot: BucketSnapshot) -> Download:
        self._last_download = download(self._objects, self.location, snapshot, self._last_download)
        return self._last_download

    def _newest(self) -> tuple[BucketListing, Download]:
        """Download the newest snapshot. Start again if a compaction deletes one of its objects."""
        self._objects.restart_timeout()
        for _ in range(_READ_TRIES - 1):
            with contextlib.suppress(Missing):
                return self._try_newest()
        return self._try_newest()

    def _try_newest(self) -> tuple[BucketListing, Download]:
        listing = list_store(self._objects, self.location)
        return listing, self._download(listing.snapshot())

    def _newest_with_trend(self) -> tuple[BucketListing, StoreContents, Trend]:
        stem_without_trend = ""
        while True:
            listing, downloaded = self._newest()
            stem = listing.head.stem
            # The highest head's trend is never deleted, except by a user who wants a new one.
            trend = Trend() if stem in ("", stem_without_trend) else self._trend(stem)
            if trend is not None:
                return listing, downloaded.read(trend), trend
            stem_without_trend = stem

    def _trend(self, stem: str) -> Trend | None:
        name = trend_name(stem)
        try:
            return parse_trend(self._objects.get(name), self.place_of(name))
        except Missing:
            return None
        except ShardctlError as error:
            raise StoreUnavailable(error.message, hint=error.hint) from None

    def _compact(self, change: str) -> None:
        """Compact until a base holds this change, which every reader would otherwise apply."""
        for _ in range(_COMPACTION_TRIES):
            self._objects.restart_timeout()
            pending = list_store(self._objects, self.location).snapshot().changes
            if change not in pending:
                return
            listing, store, trend = self._newest_with_trend()
            self._objects.restart_timeout()
            with contextlib.suppress(Missing):  # Others have gone far ahead meanwhile.
                if compaction.publish(self._objects, self.location, listing, store, trend):
                    return

    def _pinned(self, run: SharedRun) -> BucketSnapshot:
        """The snapshot that the first job of a run, which may be this one, has chosen for all."""
        digest = hashlib.sha256(encode([run.id, run.commit])).hexdigest()
        name = f"pins/{digest[:32]}.json"
        # A listing and not a read, since S3 may answer "access denied" for a missing object.
        pins = [pin.name for pin in self._objects.list("pins")]
        if name not in pins:
            if run.is_retry and len(pins) >= compaction.MAX_PINS:
                raise Expired(f"{self.place_of(name)}: may have made way for newer ones")
            snapshot = list_store(self._objects, self.location).snapshot()
            try:
                self._objects.create(name, encode(snapshot))
            except Forbidden as error:  # A later job may be allowed to, and choose another.
                raise StoreUnavailable(
                    error.message,
                    hint="if this run's jobs may only read, set SHARDCTL_NO_UPDATE=true for all",
                ) from None
        return decode(self._objects.get(name), self.location, name, BucketSnapshot)

    def _at_commit(self, run: SharedRun, warn: Warn) -> BucketSnapshot:
        """The snapshot at the time of the commit, which jobs agree on without any writing."""
        snapshot = BucketSnapshot(stem="", changes=[])
        reason = "there is no commit to choose a snapshot by"
        if run.committed is not None:
            moment = run.committed - SETTLING_SECONDS
            if moment > time.time():  # The store as of that moment can still change.
                raise StoreUnavailable(
                    f"{self.location}: has no snapshot yet for a commit that is dated ahead",
                    hint="hand all shards one --plan, or correct the committer's clock",
                )
            snapshot = list_store(self._objects, self.location, moment).snapshot(moment)
            reason = "the store was empty a minute before this commit"
        if not (snapshot.stem or snapshot.changes):
            warn(
                f"{self.location}: planning without timings, since {reason}\n"
                "hint: hand all shards one --plan, or give them a run id and the right to write"
            )
        return snapshot
