"""Turning collected tests into tasks: what must stay together, and what each needs."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from ...durations.history import History
from ...durations.ids import class_of, file_of, function_of
from ...durations.suite import Suite, suite_of_tests
from ..planning.plan import Keep
from ..results.events import Collected, Needs
from .dispatch import NO_NEEDS, Task

Isolate = Literal["file", "test"]

# A UUID, an address or a time: the next process would hardly come up with the same id.
_VOLATILE = re.compile(r"\[.*?(?:[0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{32}|0x[0-9a-f]{8}|\d{10})")


class TaskMaker:
    def __init__(
        self, suite: Suite, history: History, *, keep: Keep | None, isolate: Isolate | None
    ) -> None:
        self.suite = replace(
            suite, seconds=dict(suite.seconds), guessed=set(suite.guessed), whole=set(suite.whole)
        )
        """Grows with what is collected."""
        self.costs = dict(suite.costs)
        self._history, self._keep, self._isolate = history, keep, isolate
        self._needs: dict[str, Needs] = {}
        self._imports: dict[str, tuple[str, ...]] = {}

    def learn(self, collections: Sequence[Collected]) -> None:
        """Take in what importing some files showed, and estimate their unknown tests."""
        suite = self.suite
        for collected in collections:
            key = f"import:{collected.file}"
            self.costs[key] = collected.seconds
            libraries = [name for name in collected.libraries if name in self.costs]
            self._imports[collected.file] = (key, *libraries)
            self._needs |= collected.needs
            suite.whole.update(collected.unordered)
        unknown = [test for c in collections for test in c.tests if test not in suite.seconds]
        if unknown:
            declared = {test: self._needs.get(test, NO_NEEDS).seconds for test in unknown}
            hints = {test: seconds for test, seconds in declared.items() if seconds is not None}
            found = suite_of_tests(self._history, unknown, hints=hints)
            suite.seconds |= found.seconds
            suite.guessed |= found.guessed
            suite.gpu_memory |= found.gpu_memory
            suite.whole.update(function_of(t) for t in found.guessed if _VOLATILE.search(t))

    def imports_of(self, files: Iterable[str]) -> list[str]:
        return [key for file in files for key in self._imports.get(file, ())]

    def bundle(self, tests: Iterable[str]) -> list[list[str]]:
        """Tests in the same order, those that must stay together at the place of their first."""
        units = {test: self._unit(test) for test in tests}
        ties: dict[str, str] = {}
        for test, unit in units.items():
            if (group := self.group_of(test)) is not None:
                ties[_leader(ties, unit)] = _leader(ties, f"\0{group}")
        bundles: dict[str, list[str]] = {}
        for test, unit in units.items():
            bundles.setdefault(_leader(ties, unit) if ties else unit, []).append(test)
        return list(bundles.values())

    def task(self, tests: Sequence[str], *, retry: int = 0, fresh: bool = False) -> Task:
        """With `fresh`, for a process that has run nothing but other retries of the file."""
        suite = self.suite
        files = tuple(dict.fromkeys(map(file_of, tests)))
        fixtures = dict.fromkeys(key for test in tests for key in suite.uses.get(test, ()))
        declared = [self._needs[test] for test in tests if test in self._needs]
        needs = NO_NEEDS
        if declared:
            needs = Needs(
                gpus=max(each.gpus for each in declared),
                gpu_memory=max(each.gpu_memory for each in declared),
                exclusive=any(each.exclusive for each in declared),
            )
        process: Hashable = {"file": files, "test": tests[0]}.get(self._isolate or "")
        if fresh or needs.gpus > 1:
            process = process, needs.gpus, (retry, files) if fresh else None
        return Task(
            tuple(tests),
            sum(suite.seconds[test] for test in tests),
            files,
            # A task with a process of its own pays the same anywhere, so it is free to move.
            () if self._isolate else (*self.imports_of(files), *fixtures),
            guessed=tests[0] in suite.guessed,
            needs=needs,
            memory=max(needs.gpu_memory, *map(self._memory_of, tests)),
            process=process,
            retry=retry,
        )

    def needs_of(self, test: str) -> Needs:
        return self._needs.get(test, NO_NEEDS)

    def group_of(self, test: str) -> str | None:
        return self.needs_of(test).group

    def depend_on_order(self, tests: Sequence[str]) -> bool:
        """Whether a bundle's later tests may need its earlier ones."""
        return self._keep is not None or any(self.group_of(test) is not None for test in tests)

    def _memory_of(self, test: str) -> int:
        return self.suite.gpu_memory.get(test) or self._history.borrowed_memory.get(test, 0)

    def _unit(self, test: str) -> str:
        file, whole = file_of(test), self.suite.whole
        if "file" in (self._keep, self._isolate) or file in whole:
            return file
        if self._keep == "class" and (owner := class_of(test)):
            return owner
        return function_of(test) if whole and function_of(test) in whole else test


def _leader(ties: Mapping[str, str], name: str) -> str:
    while ties.get(name, name) != name:
        name = ties[name]
    return name
