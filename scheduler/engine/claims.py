"""What claims on a GPU and claims on the host's memory have in common: who waits for whom."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar


@dataclass(kw_only=True)
class RoomClaim:
    """A worker's request for room for its next batch."""

    granted: bool = False
    crowded: bool = False
    """Another claim was granted beside it, and may be why its test runs out of memory."""

    def grant_beside(self, rivals: Iterable[RoomClaim]) -> None:
        self.granted = True
        for rival in rivals:
            if rival.granted:
                rival.crowded = True
                self.crowded = True


_Claim = TypeVar("_Claim", bound=RoomClaim)


def rivals_of(worker: str, claims: Mapping[str, _Claim]) -> dict[str, _Claim]:
    """The claims that a worker's must leave room for: those granted, and those made earlier.

    `claims` is in the order of arrival. Counting those that still wait keeps a stream of small
    claims from starving a large one.
    """
    rivals = {}
    is_earlier = True
    for name, claim in claims.items():
        if name == worker:
            is_earlier = False
        elif is_earlier or claim.granted:
            rivals[name] = claim
    return rivals
