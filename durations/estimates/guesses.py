"""Estimating a test that has no history from its nearest relatives."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

from ..ids import scopes_of, variant_of

DEFAULT_SECONDS = 0.1
"""The guess where nothing at all is known."""

_SLOW_LIST_SECONDS = 10.0
_SLOW_LIST_SHARE = 0.1


class Relatives:
    """The known tests of a suite, by what they have in common with an unknown one."""

    def __init__(self, known: Mapping[str, float], suite_size: int) -> None:
        self._members: dict[Hashable, list[float]] = defaultdict(list)
        self._typical: dict[Hashable, float] = {}
        # A list of only the slow tests says that all others are faster, not that they are alike.
        slow_list = (
            len(known) < suite_size * _SLOW_LIST_SHARE
            and min(known.values(), default=0) >= _SLOW_LIST_SECONDS
        )
        for test, seconds in known.items():
            scopes = scopes_of(test)
            for key in scopes[:1] if slow_list else [*scopes, ""]:
                self._members[key].append(seconds)
            if variant := variant_of(test):
                self._members[variant].append(seconds)

    def guess(self, test: str, hint: float | None = None) -> float:
        """From its other dtypes and devices, its own hint, its function, class, file, or suite."""
        variant = variant_of(test)
        if variant in self._members:
            return self._typical_of(variant)
        if hint is not None:
            return hint
        for key in (*scopes_of(test), ""):
            if key in self._members:
                return self._typical_of(key)
        return DEFAULT_SECONDS

    def _typical_of(self, key: Hashable) -> float:
        if key not in self._typical:
            self._typical[key] = typical(self._members[key])
        return self._typical[key]


def typical(values: Collection[float]) -> float:
    """The mean, which is what adds up to a shard's load, with the one largest value reined in."""
    ordered = sorted(values)
    if len(ordered) > 2:
        ordered[-1] = ordered[-2]
    return statistics.fmean(ordered)
