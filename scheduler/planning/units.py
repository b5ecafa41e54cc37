"""The sets of tests that must stay on one shard."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Literal

from ...durations.ids import class_of, file_of, function_of
from ..ties import Ties

Keep = Literal["class", "file"]


def units_of(
    tests: Iterable[str], *, groups: Mapping[str, str], whole: Container[str], keep: Keep | None
) -> list[list[str]]:
    """Sort tests into *units*, which stay on one shard. Most units are one test.

    `whole` has the functions and files that must not be cut.
    """
    scopes = {test: _scope(test, whole, keep) for test in tests}
    ties = Ties()
    for test, group in groups.items():
        if test in scopes:
            # No test id begins with a null character, so a group cannot be taken for one.
            ties.tie(scopes[test], f"\0{group}")
    units: dict[str, list[str]] = {}
    for test, scope in scopes.items():
        units.setdefault(ties.leader(scope), []).append(test)
    return list(units.values())


def _scope(test: str, whole: Container[str], keep: Keep | None) -> str:
    if keep == "file" or file_of(test) in whole:
        return file_of(test)
    test_class = class_of(test) if keep == "class" else None
    if test_class:
        return test_class
    if function_of(test) in whole:
        return function_of(test)
    return test
