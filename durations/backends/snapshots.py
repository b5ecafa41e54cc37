"""How a store lies in a bucket, and how a reader finds one state of it.

    changes/NUMBER-TOKEN.json.gz    what one command has changed
    heads/NUMBER.json               a generation: its base, and the changes that are in that
    bases/NUMBER-TOKEN.json.gz      a whole store
    trends/NUMBER-TOKEN.json        its trend
    pins/DIGEST.json                the snapshot that one run plans from

No object is ever rewritten. The store is the highest head's base, and then each change that the
head does not name, in the order of their names.
"""

from __future__ import annotations

import gzip
import math
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Final, TypeVar

import msgspec
from msgspec import Meta, Struct

from ..archives import inflate
from ..errors import ShardctlError
from ..jsonio import decode_versioned
from ..store.contents import Count, StoreContents
from ..store.location import StoreUnavailable, StoreUrl
from ..store.store_file import as_store, parse_durations
from ..trend.records import Trend
from ..updates.changes import Change
from .objects import ListedObject, Missing, ObjectClient

T = TypeVar("T")

FORMAT: Final = "shardctl-bucket"
VERSION: Final = 1

_NAME = re.compile(r"[a-z]+/(\d{12})(?:-[0-9a-f]{32})?\.json(?:\.gz)?")
_LISTING_TRIES = 5

Stem = Annotated[str, Meta(pattern=r"^(\d{12}-[0-9a-f]{32})?$")]


class _BucketObject(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION


class Changes(_BucketObject, kw_only=True):
    """The content of an object in ``changes/``."""

    changes: list[Change]


class Head(_BucketObject, kw_only=True):
    """The content of an object in ``heads/``: one generation of the store."""

    number: Count = 0
    """Generation 0 is the empty store, and has no object."""
    stem: Stem = ""
    """The ``NUMBER-TOKEN`` in the names of its base and its trend."""
    holds: dict[str, Count] = {}
    """The changes that are in its base and were not yet deleted, each with the generation that
    first had it."""


class BucketSnapshot(_BucketObject, kw_only=True):
    """One state of the store: a base, and the names of the changes to apply to it."""

    stem: Stem
    changes: list[str]


@dataclass(frozen=True)
class BucketListing:
    """What a reader has found in the bucket."""

    head: Head
    changes: list[ListedObject]
    """All changes in the bucket, including those that the head holds."""

    def snapshot(self, moment: float = math.inf) -> BucketSnapshot:
        """The head's base, and the other changes that were written up to `moment`."""
        written = [change.name for change in self.changes if change.modified <= moment]
        pending = [name for name in written if name not in self.head.holds]
        return BucketSnapshot(stem=self.head.stem, changes=pending)


class Expired(StoreUnavailable):
    """The bucket no longer has the store as it was at some moment."""


@dataclass(frozen=True)
class Download:
    """The objects of one snapshot. It can be pickled, and read without the network."""

    url: StoreUrl
    snapshot: BucketSnapshot
    objects: dict[str, bytes]

    def read(self, trend: Trend | None = None) -> StoreContents:
        """Apply the changes to the base. `trend`, if given, is the base's and takes them too."""
        store = StoreContents()
        try:
            if self.snapshot.stem:
                name = base_name(self.snapshot.stem)
                place = f"{self.url}/{name}"
                store = as_store(parse_durations(self._unpacked(name), place), place)
            for name in self.snapshot.changes:
                for change in decode(self._unpacked(name), self.url, name, Changes).changes:
                    change.apply(store, trend)
        except ShardctlError as error:
            raise StoreUnavailable(error.message, hint=error.hint) from None
        return store

    def _unpacked(self, name: str) -> bytes:
        try:
            return inflate(self.objects[name])
        except ValueError as error:
            raise StoreUnavailable(f"{self.url}/{name}: {error}", hint=_remedy(name)) from None


def list_store(objects: ObjectClient, url: StoreUrl, moment: float = math.inf) -> BucketListing:
    """List the changes, and read the head that was the highest at a moment of the server's clock.

    The order of the requests matters. A head is deleted before the changes that come after it,
    so a head that is still there after the changes were listed shows that none of them was missed.
    """
    for _ in range(_LISTING_TRIES):
        heads = [head for head in numbered(objects, "heads") if head.modified <= moment]
        changes = numbered(objects, "changes")
        if heads:
            try:
                return BucketListing(read_head(objects, url, heads[-1].name), changes)
            except Missing:
                continue
        # No head is that old. Unless the first has been deleted, the store had no base then.
        heads = numbered(objects, "heads")
        if not heads or number_of(heads[0].name) == 1:
            return BucketListing(Head(), changes)
        if moment < math.inf:
            break
    raise Expired(f"{url}: no longer has the store as it was then", hint="try again")


def read_head(objects: ObjectClient, url: StoreUrl, name: str) -> Head:
    return decode(objects.get(name), url, name, Head)


def download(
    objects: ObjectClient, url: StoreUrl, snapshot: BucketSnapshot, earlier: Download | None = None
) -> Download:
    """Fetch the objects of a snapshot, except those that an `earlier` download has."""
    known = earlier.objects if earlier else {}
    names = [base_name(snapshot.stem)] if snapshot.stem else []
    names += snapshot.changes
    return Download(url, snapshot, {name: known.get(name) or objects.get(name) for name in names})


def numbered(objects: ObjectClient, folder: str) -> list[ListedObject]:
    """A folder's objects, the lowest number first. Those with other names are not shardctl's."""
    return [listed for listed in objects.list(folder) if _NAME.fullmatch(listed.name)]


def number_of(name: str) -> int:
    return int(name.partition("/")[2][:12])


def new_stem(number: int) -> str:
    return f"{number:012}-{uuid.uuid4().hex}"


def next_change_name(changes: Iterable[ListedObject]) -> str:
    """A name that sorts after all changes that its writer has seen, whatever any clock says."""
    highest = max((number_of(change.name) for change in changes), default=0)
    return f"changes/{new_stem(highest + 1)}.json.gz"


def head_name(number: int) -> str:
    return f"heads/{number:012}.json"


def base_name(stem: str) -> str:
    return f"bases/{stem}.json.gz"


def trend_name(stem: str) -> str:
    return f"trends/{stem}.json"


def encode(content: object) -> bytes:
    return msgspec.json.encode(content, order="deterministic")


def compress(data: bytes) -> bytes:
    # Higher levels take several times as long, which every merge would wait for, and gain a tenth.
    return gzip.compress(data, compresslevel=3, mtime=0)


def decode(data: bytes, url: StoreUrl, name: str, kind: type[T]) -> T:
    try:
        return decode_versioned(
            data, f"{url}/{name}", kind, name=FORMAT, version=VERSION, remedy=_remedy(name)
        )
    except ShardctlError as error:
        raise StoreUnavailable(error.message, hint=error.hint) from None


def _remedy(name: str) -> str:
    if name.startswith("bases/"):
        name = head_name(number_of(name))
    return f"restore a good copy, or delete {name}"
