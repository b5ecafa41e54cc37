"""Estimating a test that has no history from its nearest relatives."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

from ..ids import scopes_of, variant_of

DEFAULT_SECONDS = 0.1
"""The guess where nothing at all is known."""

# Timings are a list of slow tests if none is below these seconds, and they cover less than this
# share of the suite.
_SLOW_LIST_SECONDS = 10.0
_SLOW_LIST_SHARE = 0.1

_WHOLE_SUITE = ""
"""The key of the group that all tests are in."""


class Relatives:
    """The known tests of a suite, by what they have in common with an unknown one."""

    def __init__(self, known: Mapping[str, float], suite_size: int) -> None:
        self._seconds_by_group: dict[Hashable, list[float]] = defaultdict(list)
        self._typical: dict[Hashable, float] = {}
        # A list of only the slow tests says that all others are faster, not that they are alike.
        is_slow_list = (
            len(known) < suite_size * _SLOW_LIST_SHARE
            and min(known.values(), default=0) >= _SLOW_LIST_SECONDS
        )
        for test, seconds in known.items():
            scopes = scopes_of(test)
            keys = scopes[:1] if is_slow_list else [*scopes, _WHOLE_SUITE]
            for key in keys:
                self._seconds_by_group[key].append(seconds)
            if variant := variant_of(test):
                self._seconds_by_group[variant].append(seconds)

    def guess(self, test: str, hint: float | None = None) -> float:
        """Estimate by other dtypes and devices, else the hint, function, class, file or suite."""
        variant = variant_of(test)
        if variant in self._seconds_by_group:
            return self._typical_of(variant)
        if hint is not None:
            return hint
        for key in (*scopes_of(test), _WHOLE_SUITE):
            if key in self._seconds_by_group:
                return self._typical_of(key)
        return DEFAULT_SECONDS

    def _typical_of(self, key: Hashable) -> float:
        if key not in self._typical:
            self._typical[key] = typical(self._seconds_by_group[key])
        return self._typical[key]


def typical(values: Collection[float]) -> float:
    """The mean, since means add up to a shard's load. The largest value counts as the second."""
    ordered = sorted(values)
    if len(ordered) > 2:
        ordered[-1] = ordered[-2]
    return statistics.fmean(ordered)
