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
    # Each digest is ``<values>:<pairing>``, as `Collected.values` explains.
    distinct_values = {pair.partition(":")[0] for pair in distinct}
    return len(distinct_values) < len(distinct)


def by_function(tests: Iterable[str]) -> dict[str, list[str]]:
    functions = defaultdict(list)
    for test in tests:
        functions[function_of(test)].append(test)
    return functions


def groups_of(collected: Collected) -> dict[str, str]:
    """The group of each of a file's tests that has one."""
    return {test: needs.group for test, needs in collected.needs.items() if needs.group is not None}


def signatures(collected: Collected) -> dict[str, str]:
    """For each parametrized function, a digest of its ids and then of their values."""
    signature_by_function = {}
    for function, tests in by_function(collected.tests).items():
        is_parametrized = tests != [function]
        if is_parametrized:
            ids = digest(sorted(tests))[:12]
            values = collected.values.get(function, "")
            signature_by_function[function] = f"{ids} {values}"
    return signature_by_function


def same_cases(one: str | None, other: str | None) -> bool:
    """Whether two `signatures` of a function have the same ids, and mean the same by them."""
    if one is None or other is None:
        return one == other
    ids, values = one.split(" ", 1)
    other_ids, other_values = other.split(" ", 1)
    return ids == other_ids and not is_reshuffled([values, other_values])
