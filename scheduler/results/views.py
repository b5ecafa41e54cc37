"""Whether two processes that imported the same file mean the same tests by the same ids."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ...durations.ids import function_of
from ..digest import digest
from .events import Collected


def is_reshuffled(digests: Iterable[str | None]) -> bool:
    """Whether processes gave the same values to different ids. Random values are no such thing."""
    distinct = set(filter(None, digests))
    return len({each.partition(":")[0] for each in distinct}) < len(distinct)


def by_function(tests: Iterable[str]) -> dict[str, list[str]]:
    functions = defaultdict(list)
    for test in tests:
        functions[function_of(test)].append(test)
    return functions


def signatures(collected: Collected) -> dict[str, str]:
    """For each parametrized function, a digest of its ids and then of their values."""
    return {
        function: f"{digest(sorted(tests))[:12]} {collected.values.get(function, '')}"
        for function, tests in by_function(collected.tests).items()
        if tests != [function]
    }


def same_cases(one: str | None, other: str | None) -> bool:
    """Whether two `signatures` of a function have the same ids, and mean the same by them."""
    if one is None or other is None:
        return one == other
    ids, values = zip(one.split(" ", 1), other.split(" ", 1), strict=True)
    return ids[0] == ids[1] and not is_reshuffled(values)
