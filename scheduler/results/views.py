"""Whether two processes that imported the same file mean the same tests by the same ids."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property

from ...durations.ids import file_of, function_of
from ..digest import digest
from .events import Collected


class View:
    """One file as one process saw it."""

    def __init__(self, collected: Collected, process: Hashable) -> None:
        self.collected, self.process = collected, process

    @cached_property
    def tests(self) -> frozenset[str]:
        return frozenset(self.collected.tests)

    @cached_property
    def signatures(self) -> dict[str, str]:
        return signatures(self.collected)

    def tests_of(self, function: str) -> list[str]:
        return self._functions.get(function, [])

    @cached_property
    def _functions(self) -> dict[str, list[str]]:
        return by_function(self.collected.tests)


class Views:
    """The view of each function that its tasks were made from: the first, unless it is replaced."""

    def __init__(self) -> None:
        self._files: dict[str, View] = {}
        self._functions: dict[str, View] = {}
        self._agreed: set[tuple[View, str]] = set()

    def offer(self, view: View) -> bool:
        """Whether this is the first view of its file."""
        return self._files.setdefault(view.collected.file, view) is view

    def source(self, function: str) -> View:
        return self._functions.get(function) or self._files[file_of(function)]

    def adopt(self, function: str, view: View) -> None:
        self._functions[function] = view
        self._agreed = {pair for pair in self._agreed if pair[1] != function}

    def agrees(self, view: View, function: str) -> bool:
        source = self.source(function)
        if view is source or (view, function) in self._agreed:
            return True
        digests = (each.collected.values.get(function) for each in (view, source))
        if is_reshuffled(digests) or set(view.tests_of(function)) != set(source.tests_of(function)):
            return False
        self._agreed.add((view, function))
        return True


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
        function: f"{ids_digest(tests)} {collected.values.get(function, '')}"
        for function, tests in by_function(collected.tests).items()
        if tests != [function]
    }


def ids_digest(tests: Iterable[str]) -> str:
    return digest(sorted(tests))[:12]
