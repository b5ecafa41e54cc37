"""Merging a bucket's changes into a new base, and deleting what no reader needs.

Only one head of each number can be created, and the highest is never deleted. So the highest
always descends from all that were the highest before it, and holds their changes. A compaction
that loses the race, or is killed, leaves only objects that no head names.
"""

from __future__ import annotations

from collections import Counter

from ..secrets import Secrets
from ..size_limit import MAX_BYTES
from ..store.cleaning import mask_secrets
from ..store.contents import StoreContents
from ..store.location import StoreUnavailable, StoreUrl
from ..trend.cleaning import mask_trend
from ..trend.records import Trend, dump_trend
from .objects import ListedObject, ObjectClient
from .snapshots import (
    BucketListing,
    Head,
    base_name,
    compress,
    encode,
    head_name,
    new_stem,
    number_of,
    numbered,
    read_head,
    trend_name,
)

# Older generations are kept for the runs that plan from them. No bound is an age,
# so a wrong clock deletes nothing.
MAX_GENERATIONS = 200
MAX_KEPT_BYTES = 120_000_000
LEAST_GENERATIONS = 3
MAX_PINS = 900
"""The pins fit into one page of a listing, which takes one request."""


def publish(
    objects: ObjectClient, url: StoreUrl, listing: BucketListing, store: StoreContents, trend: Trend
) -> bool:
    """Save the store that `listing` describes as the next generation. False if another is first."""
    number = listing.head.number + 1
    holds = {change.name: listing.head.holds.get(change.name, number) for change in listing.changes}
    head = Head(number=number, stem=new_stem(number), holds=holds)
    secrets = Secrets.of_process()
    mask_secrets(store, secrets)
    mask_trend(trend, secrets)
    base = encode(store)
    if len(base) > MAX_BYTES:
        raise StoreUnavailable(
            f"{url}: would outgrow what shardctl can read back",
            hint="make room with `shardctl store prune` or `store drop`, or start a new store",
        )
    if _highest_head(objects) >= number:  # Only to spare the upload.
        return False
    objects.put(base_name(head.stem), compress(base))
    objects.put(trend_name(head.stem), dump_trend(trend))
    objects.create(head_name(number), encode(head))
    if read_head(objects, url, head_name(number)).stem != head.stem:
        objects.delete(base_name(head.stem))
        objects.delete(trend_name(head.stem))
        return False
    # A very slow compaction can create a head whose number was used and deleted long ago.
    # No reader takes that head, so it must not decide what is deleted.
    if _highest_head(objects) != number:
        return False
    _delete_unneeded(objects, head, listing)
    return True


def _highest_head(objects: ObjectClient) -> int:
    return max((number_of(head.name) for head in numbered(objects, "heads")), default=0)


def _delete_unneeded(objects: ObjectClient, head: Head, listing: BucketListing) -> None:
    bases = numbered(objects, "bases")
    oldest = _oldest_to_keep(head, bases, listing.changes)
    # The heads go first, and the oldest of them first: `list_store` relies on that.
    heads = numbered(objects, "heads")
    unneeded = [listed.name for listed in heads if number_of(listed.name) < oldest]
    unneeded += [name for name, generation in head.holds.items() if generation < oldest]
    parent = listing.head
    named = {
        base_name(parent.stem),
        trend_name(parent.stem),
        base_name(head.stem),
        trend_name(head.stem),
    }
    for base in bases:
        number = number_of(base.name)
        has_lost_race = number in (parent.number, head.number) and base.name not in named
        if number < oldest or has_lost_race:
            unneeded.append(base.name)
    for trend in numbered(objects, "trends"):
        if number_of(trend.name) <= head.number and trend.name not in named:
            unneeded.append(trend.name)
    pins = sorted(objects.list("pins"), key=lambda pin: pin.modified)
    unneeded += [pin.name for pin in pins[:-MAX_PINS]]
    for name in unneeded:
        objects.delete(name)


def _oldest_to_keep(head: Head, bases: list[ListedObject], changes: list[ListedObject]) -> int:
    """The number of the oldest generation that fits within the bounds."""
    sizes: Counter[int] = Counter()
    for base in bases:  # Of several with one number, only one stays.
        sizes[number_of(base.name)] = base.size
    for change in changes:
        sizes[head.holds[change.name]] += change.size
    oldest = head.number
    total = sizes[head.number]
    for kept in range(1, MAX_GENERATIONS):
        total += sizes[oldest - 1]
        if kept >= LEAST_GENERATIONS and total > MAX_KEPT_BYTES:
            break
        oldest -= 1
    return oldest
