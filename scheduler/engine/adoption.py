"""Tasks whose ids a process does not have, as when a parameter holds a UUID or a process id."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from ...durations.ids import function_of
from .process_view import ProcessView
from .tasks import IdSource, Task


class Adoptions:
    """The functions that a process has *adopted*: it runs all of their cases, by its own ids.

    Where ids differ between processes, nobody can tell which case is which.
    """

    def __init__(self) -> None:
        self._sources: dict[str, IdSource] = {}
        """For each adopted function, the process whose ids count."""
        self._fatal_cases: dict[str, set[int]] = defaultdict(set)
        """For each function, the positions of the cases that have killed a process."""

    def note_death(self, view: ProcessView, test: str) -> None:
        function = function_of(test)
        if test in view.positions:
            self._fatal_cases[function].add(view.functions[function].index(test))

    def without_adopted(self, task: Task) -> Task:
        """Drop the tests of functions that have since been taken over under other ids."""
        if not self._sources or task.retry:
            return task
        own = task.source
        tests = [test for test in task.tests if self._sources.get(function_of(test), own) is own]
        return task if tests == task.tests else task.with_tests(tests)

    def adopt(self, task: Task, unknown: list[str], view: ProcessView) -> Task:
        """The task with this process's own cases of the `unknown` functions, if it has any."""
        # A repeat is about certain cases, and other cases cannot answer for those.
        is_repeat = task.retry or task.check or task.withdraws
        to_adopt = set() if is_repeat else set(unknown)
        tests: list[str] = []
        for test in task.tests:
            function = function_of(test)
            if function not in unknown:
                tests.append(test)
            elif function in to_adopt and function in view.functions:
                to_adopt.remove(function)
                self._sources[function] = view.source
                tests += self._survivable_cases(view, function)
        sequence = tests if task.sequence else []
        return replace(task.with_tests(tests), source=view.source, sequence=sequence)

    def _survivable_cases(self, view: ProcessView, function: str) -> list[str]:
        """Skip cases that already crashed a process. Their ids differ, so match by position."""
        fatal = self._fatal_cases[function]
        return [
            test for position, test in enumerate(view.functions[function]) if position not in fatal
        ]
